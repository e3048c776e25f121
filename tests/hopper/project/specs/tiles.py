from typing import Annotated

import attrs

from mirgen.dsl import (
    I32,
    Dim,
    In,
    InOut,
    Kernel,
    Launch,
    Out,
    SameAs,
    SizeOf,
    TensorMap,
    family,
    i32,
    kernel,
    round_up,
    u8,
    u16,
)


@family(template="tiles.cu.j2", architectures=["sm_90"])
@attrs.frozen(kw_only=True)
class Tiles:
    from_ptx: bool = False

    @kernel
    def move(
        self,
        rows: Dim,
        columns: Dim,
        y_columns: Dim,
        height: I32,
        width: I32,
        swizzle: I32,
        row: I32,
        column: I32,
        each: Annotated[int, SizeOf("x")],
    ) -> Kernel:
        """Loads a tile, shows its bytes as they lie, and stores it, at no negative index."""
        return Kernel(
            x=In(u16 | u8 | i32, rows, columns, strided=1),
            y=InOut(SameAs("x"), rows, y_columns, strided=1),
            seen=Out(u8, height * width * each),
            x_map=TensorMap("x", box=(height, width), swizzle=swizzle),
            y_map=TensorMap("y", box=(height, width), swizzle=swizzle),
            launch=Launch(grid=1, block=32, shared=8192),
        )

    @kernel
    def ranks(self) -> Kernel:
        """Takes a tile of five axes from x, and stores it as tiles of one axis and of three."""
        return Kernel(
            x=In(i32, 3, 4, 5, 6, 8),
            flat=Out(i32, 96),
            cube=Out(i32, 2, 3, 16, optional=True),
            x_map=TensorMap("x", box=(2, 1, 3, 4, 4)),
            flat_map=TensorMap("flat", box=(96,)),
            cube_map=TensorMap("cube", box=(2, 3, 16)),
            launch=Launch(grid=1, block=1),
        )

    @kernel
    def doubled(self, rows: Dim) -> Kernel:
        """y = 2x. Each block of a pair loads one row of two for both, and writes the other."""
        return Kernel(
            x=In(i32, rows, 32),
            y=Out(i32, rows, 32),
            x_map=TensorMap("x", box=(1, 32)),
            y_map=TensorMap("y", box=(1, 32)),
            launch=Launch(grid=round_up(rows, 2), block=32, cluster=2),
        )

    @kernel
    def neighbours(self) -> Kernel:
        """Each block's row of y tells what it learnt of its cluster."""
        return Kernel(
            x=In(i32, 4, align=16),
            y=Out(i32, 4, 4, 8),
            launch=Launch(grid=(4, 4), block=64, cluster=(2, 2), shared=16),
        )
