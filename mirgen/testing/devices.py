"""Arrays for a test, on the emulator or on a GPU, with guard bands around them."""

import contextlib
import math
from types import TracebackType
from typing import Any, Literal, Self

import numpy as np
import numpy.typing as npt

from mirgen import dtypes
from mirgen.emulator import emulate
from mirgen.errors import ArgumentError
from mirgen.runtime.cuda import cupy
from mirgen.runtime.device.libraries import numpy_dtype
from mirgen.testing.compare import to_numpy

# NaN as any float, -1 as a signed integer, and the largest value as an unsigned one.
_POISON = 0xFF
# Another pattern, so that poison copied one element too far is noticed too.
_GUARD = 0xFE
_GUARD_BYTES = 1024


class Device:
    """Where a test runs. Inside `with`, kernels take its arrays. On leaving, it checks them."""

    def __init__(self, name: Literal["emulator", "gpu"]) -> None:
        if name not in ("emulator", "gpu"):
            raise ArgumentError(f"Device: name must be 'emulator' or 'gpu', got {name!r}")
        self.name = name
        self._xp: Any = cupy() if name == "gpu" else np
        self._guarded: list[tuple[str, Any, Any]] = []
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if self.name == "emulator":
            self._stack.enter_context(emulate())
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        with self._stack:
            if kind is None:
                self.check_guards()
        self._guarded.clear()

    def array(
        self, values: npt.ArrayLike, dtype: npt.DTypeLike | None = None, *, offset: int = 0
    ) -> Any:
        """Copy values here. `dtype` may be a name such as "bf16". For `offset`, see `poisoned`."""
        host = np.asarray(values)
        host = np.array(host, dtype=host.dtype if dtype is None else _dtype(dtype), order="C")
        array = self.poisoned(host.shape, host.dtype, offset=offset)
        if self.name == "gpu":
            array.set(host)
        else:
            array[...] = host
        return array

    def poisoned(
        self, shape: int | tuple[int, ...], dtype: npt.DTypeLike, *, offset: int = 0
    ) -> Any:
        """Return an output whose bytes are all 0xFF, so that an element left unwritten shows.

        It starts `offset` elements past a 256-byte boundary.
        """
        extents, element = (shape,) if isinstance(shape, int) else shape, _dtype(dtype)
        size, skipped = math.prod(extents) * element.itemsize, offset * element.itemsize
        whole = self._xp.full(size + skipped + 2 * _GUARD_BYTES + 256, _GUARD, np.uint8)
        address = whole.data.ptr if self.name == "gpu" else whole.ctypes.data
        start = _GUARD_BYTES + -address % 256 + skipped
        whole[start : start + size] = _POISON
        label = f"{element}{list(extents)} (array {len(self._guarded) + 1} of the test)"
        self._guarded.append((label, whole[:start], whole[start + size :]))
        return whole[start : start + size].view(element).reshape(extents)

    def numpy(self, array: Any) -> npt.NDArray[Any]:
        """Return a copy of an array on the host."""
        return to_numpy(array).copy()

    def check_guards(self) -> None:
        """Fail if anything wrote just before or just after one of this device's arrays."""
        __tracebackhide__ = True
        if self.name == "gpu":
            self._xp.cuda.runtime.deviceSynchronize()
        for label, before, after in self._guarded:
            for side, band in (("before the start", before), ("past the end", after)):
                if count := np.count_nonzero(to_numpy(band) != _GUARD):
                    raise AssertionError(f"{count} bytes were written {side} of {label}")

    def _mend_guards(self) -> None:
        for _, before, after in self._guarded:
            before[...] = after[...] = _GUARD

    def __repr__(self) -> str:
        return f"Device({self.name!r})"


def _dtype(dtype: npt.DTypeLike) -> np.dtype[Any]:
    """Mirgen's names come first: "u8" is one byte here, where NumPy would read it as eight."""
    if isinstance(dtype, str) and dtype in dtypes.BY_NAME:
        return numpy_dtype(dtype)
    return np.dtype(dtype)
