"""The one record that describes a launch, and the limits that it must keep."""

import math
from typing import NamedTuple

from mirgen.errors import ArgumentError

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024


class Launch(NamedTuple):
    """How one call is launched, and the kernel arguments that were worked out with it."""

    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared: int = 0
    overlap: bool = False
    values: tuple[tuple[str, str, float], ...] = ()
    """Name, kind and value."""
    cooperative: bool = False
    """All blocks run at once, so that they can wait for each other."""

    def check_geometry(self, owner: str) -> None:
        """Refuse a grid or block that no GPU can launch."""
        _check_extents(owner, "grid", self.grid, _MAX_GRID)
        _check_extents(owner, "block", self.block, _MAX_BLOCK)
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


def _check_extents(
    owner: str, name: str, extents: tuple[int, int, int], limits: tuple[int, int, int]
) -> None:
    for axis in range(3):
        if not 1 <= extents[axis] <= limits[axis]:
            raise ArgumentError(
                f"{owner}: the {name} would be {extents}, but its {'xyz'[axis]} must be from 1 "
                f"to {limits[axis]}"
            )
