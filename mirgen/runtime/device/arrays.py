"""What the runtime knows of an array, whichever library made it."""

import math
import operator
from typing import NamedTuple, Protocol, TypeVar

HOST = -1
"""The device index of an array in host memory."""


class Array(Protocol):
    """A CuPy array, a PyTorch tensor, a NumPy array, or anything else that speaks DLPack."""

    def __dlpack_device__(self) -> tuple[int, int]: ...


ArrayT = TypeVar("ArrayT", bound=Array)


def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Return the byte strides of a row-major array."""
    strides: tuple[int, ...] = ()
    for extent in shape[::-1]:
        strides = (itemsize, *strides)
        itemsize *= extent
    return strides


class View(NamedTuple):
    """An array's layout: everything about it but its address. Strides are in bytes."""

    dtype: str
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: int
    writable: bool = True

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """The bytes from the first element to the end of the last."""
        strides = self.strides
        return self.itemsize + sum(map(operator.mul, self.shape, strides)) - sum(strides)

    def dense_from(self, axis: int) -> bool:
        """Tell whether the axes from `axis` on are laid out row-major with no gaps."""
        dense = dense_strides(self.shape, self.itemsize)
        return self.strides == dense or all(
            self.shape[i] == 1 or self.strides[i] == dense[i] for i in range(axis, len(self.shape))
        )

    def steps(self) -> list[tuple[int, int]]:
        """Return (stride, extent) of the axes longer than 1, smallest stride first."""
        return sorted((s, n) for s, n in zip(self.strides, self.shape, strict=True) if n > 1)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def overlaps_itself(view: View) -> bool:
    """Tell whether two indices may reach one element, as in a broadcast view."""
    reach = view.itemsize
    for stride, extent in view.steps():
        if stride < reach:
            return True
        reach += (extent - 1) * stride
    return False


class _Addresses:
    """Lets NumPy reason about a view's addresses. Nothing is ever read from them."""

    def __init__(self, pointer: int, view: View) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (operator.index(pointer), True),
            "typestr": f"|V{view.itemsize}",
            "shape": tuple(map(operator.index, view.shape)),
            "strides": tuple(map(operator.index, view.strides)),
        }


def share_memory(first: int, first_view: View, second: int, second_view: View) -> bool:
    """Tell whether two arrays have a byte in common. Interleaved views have none."""
    import numpy as np

    return np.shares_memory(
        np.asarray(_Addresses(first, first_view)), np.asarray(_Addresses(second, second_view))
    )
