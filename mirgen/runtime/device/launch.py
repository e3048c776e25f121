"""The one record that describes a launch, and the limits that it must keep."""

import math
from typing import NamedTuple

from mirgen.errors import ArgumentError
from mirgen.runtime.device.tensor_maps import TensorMap

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024
_MAX_CLUSTER = 8
NO_CLUSTER = (1, 1, 1)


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
    cluster: tuple[int, int, int] = NO_CLUSTER
    maps: tuple[TensorMap | None, ...] = ()
    """The last arguments. A buffer that the call does not have has None."""

    def check_geometry(self, owner: str) -> None:
        """Refuse a grid or block that no GPU can launch."""
        _check_extents(owner, "grid", self.grid, _MAX_GRID)
        _check_extents(owner, "block", self.block, _MAX_BLOCK)
        if math.prod(self.block) > _MAX_THREADS:
            raise ArgumentError(
                f"{owner}: the block would be {self.block}, but it can have at most "
                f"{_MAX_THREADS} threads"
            )
        if self.cluster != NO_CLUSTER:
            self._check_cluster(owner)

    def _check_cluster(self, owner: str) -> None:
        if min(self.cluster) < 1 or math.prod(self.cluster) > _MAX_CLUSTER:
            raise ArgumentError(
                f"{owner}: the cluster would be {self.cluster}, but it must have 1 to "
                f"{_MAX_CLUSTER} blocks"
            )
        if any(blocks % each for blocks, each in zip(self.grid, self.cluster, strict=True)):
            raise ArgumentError(
                f"{owner}: the grid would be {self.grid}, which clusters of {self.cluster} do not "
                "divide: round it up"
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
