"""What a `@kernel` method returns."""

from __future__ import annotations

from typing import TypeAlias

import attrs

from mirgen.arithmetic import ceil_div
from mirgen.dsl.aggregates import Constant, Part
from mirgen.dsl.buffers import Buffer
from mirgen.dsl.tensor_maps import TensorMap

Extent: TypeAlias = int | tuple[int] | tuple[int, int] | tuple[int, int, int]


def _three_axes(extent: Extent) -> tuple[int, ...]:
    axes = extent if isinstance(extent, tuple) else (extent,)
    return (*axes, 1, 1)[:3]


@attrs.frozen(kw_only=True)
class Launch:
    """A launch geometry.

    Attributes:
        grid: Blocks along x, y and z. Axes left out are 1.
        block: Threads along x, y and z. Axes left out are 1.
        shared: Bytes of dynamic shared memory.
        resident: Blocks that should fit on one multiprocessor, which caps a thread's registers.
            0 leaves the choice to the CUDA compiler.
        overlap: From sm_90 on, it may start before the previous kernel on its stream has ended.
            Its body must then call `mirgen::wait_for_previous_kernel()`.
        cooperative: All of its blocks run at once, so it may synchronize the grid. A call whose
            grid the device cannot hold is refused.
        cluster: Blocks along x, y and z that run at once and can reach each other's shared memory:
            at most 8 in all. It divides the grid, and needs sm_90.
    """

    grid: tuple[int, ...] = attrs.field(converter=_three_axes)
    block: tuple[int, ...] = attrs.field(converter=_three_axes)
    shared: int = 0
    resident: int = 0
    overlap: bool = False
    cooperative: bool = False
    cluster: tuple[int, ...] = attrs.field(default=1, converter=_three_axes)

    @staticmethod
    def for_elements(count: int, *, block: int) -> Launch:
        """One thread for each of `count` items, in blocks of `block` threads."""
        return Launch(grid=ceil_div(count, block), block=block)


@attrs.frozen(init=False)
class Kernel:
    """A kernel's buffers and any further numbers, in the order of CUDA's, and its launch."""

    launch: Launch
    buffers: dict[str, Buffer]

    def __init__(self, *, launch: Launch, **parameters: Part | Constant | TensorMap) -> None:
        buffers = {name: each for name, each in parameters.items() if isinstance(each, Buffer)}
        object.__setattr__(self, "launch", launch)
        object.__setattr__(self, "buffers", buffers)
