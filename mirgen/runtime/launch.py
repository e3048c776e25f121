"""A launch: its geometry, the limits that it must keep, and its packed arguments."""

import ctypes
import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from mirgen.errors import ArgumentError

MAX_ARGUMENTS = 512
_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024


@attrs.frozen(kw_only=True)
class Launch:
    """The geometry of one call, and the kernel arguments that were worked out with it."""

    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared: int = 0
    overlap: bool = False
    values: tuple[tuple[str, str, float], ...] = ()
    """Name, kind and value."""

    def check_geometry(self, owner: str) -> None:
        """Refuse a grid or block that no GPU can launch."""
        for name, extents, limits in (
            ("grid", self.grid, _MAX_GRID),
            ("block", self.block, _MAX_BLOCK),
        ):
            for axis, extent, limit in zip("xyz", extents, limits, strict=True):
                if not 1 <= extent <= limit:
                    raise ArgumentError(
                        f"{owner}: the {name} would be {extents}, but its {axis} must be from 1 "
                        f"to {limit}"
                    )
        if math.prod(self.block) > _MAX_THREADS:
            raise ArgumentError(
                f"{owner}: the block would be {self.block}, but it can have at most "
                f"{_MAX_THREADS} threads"
            )

    def check_resources(self, owner: str, static: int, max_shared: int, max_threads: int) -> None:
        """Refuse a launch that needs more shared memory or registers than the device has."""
        if self.shared < 0 or self.shared + static > max_shared:
            raise ArgumentError(
                f"{owner}: a block would need {self.shared} bytes of dynamic shared memory and "
                f"{static} of static, but the device has {max_shared}"
            )
        if math.prod(self.block) > max_threads:
            raise ArgumentError(
                f"{owner}: the block would be {self.block}, but the kernel's registers allow only "
                f"{max_threads} threads"
            )


class Arguments:
    """Eight bytes for each kernel argument, and the table of pointers to them that CUDA takes."""

    def __init__(self, count: int) -> None:
        self.values = (ctypes.c_uint64 * count)()
        first = ctypes.addressof(self.values)
        self._table = (ctypes.c_void_p * count)(*range(first, first + 8 * count, 8))
        self.table = ctypes.addressof(self._table)


class _ThreadArguments(threading.local):
    """The driver reads the arguments with the GIL released, so each thread has its own."""

    def __init__(self) -> None:
        self._own = Arguments(MAX_ARGUMENTS)
        self.arguments = self._own.values, self._own.table


THREAD_ARGUMENTS = _ThreadArguments()


def reordered(
    launch: Callable[[int, int], None], order: Sequence[int]
) -> Callable[[int, int], None]:
    """Wrap a launcher, for a function that takes some of the packed arguments in another order."""

    @functools.lru_cache(64)
    def table_for(first: int) -> Any:
        return (ctypes.c_void_p * len(order))(*(first + 8 * index for index in order))

    def launcher(table: int, stream: int) -> None:
        own = table_for(ctypes.c_void_p.from_address(table).value)
        launch(ctypes.addressof(own), stream)

    return launcher


def pointer_argument(table: int, index: int) -> int:
    """Read an array's address back from a table of arguments."""
    return int(ctypes.cast(table, ctypes.POINTER(ctypes.POINTER(ctypes.c_uint64)))[index][0])
