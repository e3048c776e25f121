"""Kernels that call CUDA's built-in functions, one row of results for each."""

import attrs

from mirgen.dsl import Dim, In, InOut, Kernel, Launch, Out, bf16, f32, family, i32, kernel, u32


@family(template="intrinsics.cu.j2")
@attrs.frozen(kw_only=True)
class Intrinsics:
    @kernel
    def integers(self, rows: Dim) -> Kernel:
        return Kernel(
            x=In(u32, 3, 64), results=InOut(u32, rows, 64), launch=Launch(grid=1, block=(8, 4, 2))
        )

    @kernel
    def floats(self, rows: Dim) -> Kernel:
        return Kernel(
            x=In(f32, 3, 64), results=InOut(f32, rows, 64), launch=Launch(grid=1, block=64)
        )

    @kernel
    def atomics(self) -> Kernel:
        return Kernel(
            x=In(i32, 192),
            cells=InOut(i32, 10),
            total=InOut(f32, 1),
            launch=Launch(grid=3, block=64),
        )

    @kernel
    def matrix(self) -> Kernel:
        return Kernel(
            a=In(bf16, 16, 16),
            b=In(bf16, 8, 16),
            c=Out(f32, 16, 8),
            launch=Launch(grid=1, block=32),
        )
