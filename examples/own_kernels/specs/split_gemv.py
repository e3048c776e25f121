from typing import Annotated

import attrs

from mirgen.dsl import (
    Dim,
    In,
    Kernel,
    Launch,
    Multiprocessors,
    Out,
    SameAs,
    Scalar,
    SizeOf,
    Workspace,
    bf16,
    ceil_div,
    f16,
    f32,
    family,
    i32,
    kernel,
    require,
    round_up,
    u32,
)

WARPS = 8


@family(template="split_gemv.cu.j2")
@attrs.frozen(kw_only=True)
class SplitGemv:
    """A matrix of few, long rows times a vector. The columns are split to fill the GPU."""

    @kernel
    def execute(
        self,
        rows: Dim,
        columns: Dim,
        multiprocessors: Multiprocessors,
        itemsize: Annotated[int, SizeOf("matrix")],
        splits: Dim | None = None,
    ) -> Kernel:
        """Return `matrix @ x`, with the same bits on every run."""
        if splits is None:
            splits = min(ceil_div(4 * multiprocessors * WARPS, rows), ceil_div(columns, 1024))
        require(columns * itemsize % 16 == 0, "A row is read 16 bytes at a time.")
        blocks = ceil_div(rows, WARPS)
        return Kernel(
            matrix=In(bf16 | f16 | f32, rows, columns, align=16),
            x=In(SameAs("matrix"), columns, align=16),
            y=Out(SameAs("matrix"), rows),
            partials=Workspace(f32, splits, rows),
            arrivals=Workspace(u32, blocks, zeroed=True),
            share=Scalar(i32, round_up(ceil_div(columns, splits), 16 // itemsize)),
            launch=Launch(grid=(blocks, splits), block=32 * WARPS),
        )
