"""The memory that a model is loaded into: that of CuPy's current GPU, or the emulator's host."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from mirgen.errors import DeviceError
from mirgen.runtime.cuda import cupy, device_info, driver_errors
from mirgen.runtime.device.backend import EMULATOR


def free_bytes() -> int:
    """Count what CuPy's pool holds unused, and heed its limit."""
    if EMULATOR.get():
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    device_info()  # It explains why there is no GPU.
    pool = cupy().get_default_memory_pool()
    pool.free_all_blocks()
    with driver_errors("asking for the free memory"):
        free = int(cupy().cuda.runtime.memGetInfo()[0])
    return min(free, max(pool.get_limit() - pool.total_bytes(), 0)) if pool.get_limit() else free


def require(what: str, needed: int, at_least: bool = False) -> None:
    """Refuse weights that do not fit."""
    if needed > (free := free_bytes()):
        raise DeviceError(
            f"the weights of {what} do not fit: they need {'at least ' * at_least}"
            f"{_shown(needed)}, and {_shown(free)} are free"
        )


@contextlib.contextmanager
def running_out(what: str, needed: int) -> Iterator[None]:
    """Another process may take the memory after `require` has seen it."""
    try:
        yield
    except MemoryError as error:
        raise DeviceError(
            f"the weights of {what} need {_shown(needed)}, and the memory ran out: {error}"
        ) from None


def _shown(size: int) -> str:
    return f"{size:,} bytes ({size / 2**30:.1f} GiB)"


class Spare:
    """Memory for arrays that are soon dropped.

    In CuPy's own pool, an array that stays would take part of their block and pin the rest.
    """

    def __init__(self) -> None:
        self._pool: Any = None

    def allocating(self) -> contextlib.AbstractContextManager[Any]:
        if EMULATOR.get():
            return contextlib.nullcontext()
        if self._pool is None:
            self._pool = cupy().cuda.MemoryPool()
        using: contextlib.AbstractContextManager[Any] = cupy().cuda.using_allocator(
            self._pool.malloc
        )
        return using

    def release(self) -> None:
        if self._pool is not None:
            self._pool.free_all_blocks()
