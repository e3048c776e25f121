"""Tensor maps: the driver's rules for one, and its encoding just before a launch."""

import math
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mirgen.arithmetic import round_up
from mirgen.errors import ArgumentError
from mirgen.runtime.device.arguments import Arguments, Blob, Packing
from mirgen.runtime.device.arrays import View

ARGUMENT = Blob(128, 64, is_given=False)
SWIZZLES = (0, 32, 64, 128)

_MAX_BOX, _MAX_BOX_BYTES, _MAX_EXTENT, _STRIDE_LIMIT = 256, 227 * 1024, 2**31, 2**40
_WRITE = struct.Struct(f"{ARGUMENT.size}s").pack_into


class TensorMap(NamedTuple):
    """All of a map but the address. Its axes are in the driver's order, the contiguous one first.

    Attributes:
        buffer: The position of its array among the arguments.
        strides: In bytes, of all axes but the first.
    """

    buffer: int
    itemsize: int
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int


def checked(
    what: str, buffer: int, view: View, box: tuple[int, ...], swizzle: int, *, written: bool
) -> TensorMap:
    """Return the map of an array, or refuse it as the driver would."""
    # An axis of length 1 has no stride of its own.
    strides = tuple(
        round_up(stride, 16) if stride % 16 and extent == 1 else stride
        for stride, extent in zip(view.strides[:-1], view.shape, strict=False)
    )
    if fault := _box_fault(view, box, swizzle) or _array_fault(view, strides, written):
        raise ArgumentError(f"{what} {fault}")
    return TensorMap(buffer, view.itemsize, view.shape[::-1], strides[::-1], box[::-1], swizzle)


def _box_fault(view: View, box: tuple[int, ...], swizzle: int) -> str:
    row, size = box[-1] * view.itemsize, math.prod(box) * view.itemsize
    if swizzle not in SWIZZLES:
        return f"has the swizzle {swizzle}, which must be 0, 32, 64 or 128"
    if not all(1 <= extent <= _MAX_BOX for extent in box):
        return f"has the box {box}, but each of its extents must be from 1 to {_MAX_BOX}"
    if row % 16 or swizzle not in (0, row):
        wanted = f"the swizzle's {swizzle}" if swizzle else "a multiple of 16"
        return f"has the box {box}, whose rows of {view.dtype} have {row} bytes, and not {wanted}"
    if size > _MAX_BOX_BYTES:
        return f"has the box {box}, whose {size} bytes are more than shared memory holds"
    return ""


def _array_fault(view: View, strides: tuple[int, ...], written: bool) -> str:
    if any(extent > _MAX_EXTENT for extent in view.shape):
        return f"takes extents up to 2**31, but the array is {view}"
    if any(stride % 16 or stride >= _STRIDE_LIMIT for stride in strides):
        return (
            f"needs strides that are multiples of 16 bytes, below 2**40, but those of {view} are "
            f"{strides}: pad its rows"
        )
    # The driver lets this pass, but a store need not stop within a row's last 16 bytes.
    if written and view.shape[-1] * view.itemsize % 16:
        return f"can store only rows that are a multiple of 16 bytes, but the array is {view}"
    return ""


def after_encoding(
    launch: Callable[[Arguments, int], None],
    maps: Sequence[TensorMap | None],
    packing: Packing,
    encode: Callable[[TensorMap, int], bytes],
) -> Callable[[Arguments, int], None]:
    """Return a launcher that first makes the last arguments from the addresses among the first."""
    places = zip(packing.offsets[-len(maps) :], maps, strict=True)
    present = [(offset, each) for offset, each in places if each]

    def launcher(arguments: Arguments, stream: int) -> None:
        values = arguments.values
        for offset, each in present:
            _WRITE(values, offset, encode(each, values[each.buffer]))
        launch(arguments, stream)

    return launcher
