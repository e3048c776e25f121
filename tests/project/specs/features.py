"""Kernels that use the parts of the language which mirgen's own kernels do not."""

import attrs

from mirgen.dsl import (
    BF16,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    Dim,
    In,
    InOut,
    Kernel,
    Launch,
    Multiprocessors,
    Out,
    Scalar,
    Stride,
    Workspace,
    f32,
    f64,
    family,
    i16,
    i32,
    kernel,
    require,
    u32,
)


@family(template="features.cu.j2")
@attrs.frozen(kw_only=True)
class Features:
    width: Dim = 4
    biased: bool = False

    @property
    def gain(self) -> float:
        return self.width**-0.5

    @kernel
    def add(self, rows: Dim) -> Kernel:
        """total = x * gain + other + bias, with a block for each row along the grid's y."""
        return Kernel(
            x=In(f32, rows, self.width, strided=1),
            other=In(f32, rows, self.width, optional=True),
            bias=In(f32, self.width, when=self.biased),
            total=Out(f32, rows, self.width, strided=1, may_alias="x"),
            launch=Launch(grid=(1, rows), block=self.width),
        )

    @kernel
    def scalars(
        self, a: I32 = 0, b: U32 = 0, c: I64 = 0, d: U64 = 0, *, e: F32, f: F64 = 0, g: bool = False
    ) -> Kernel:
        return Kernel(seen=Out(f64, 7, at_least=True), launch=Launch(grid=1, block=1))

    @kernel
    def narrow(
        self, a: I8 = 0, b: U8 = 0, c: I16 = 0, d: U16 = 0, e: F16 = 0, f: BF16 = 0
    ) -> Kernel:
        return Kernel(
            seen=Out(f64, 8, strided=1),
            g=Scalar(i16, 2 * d),
            h=Stride(i32, "seen"),
            launch=Launch(grid=1, block=1),
        )

    @kernel
    def select(self, segments: Dim, length: Dim) -> Kernel:
        """Gather the first value of each segment that has one. The data decides how many."""
        return Kernel(
            offsets=In(i32, segments + 1),
            values=In(f32, length),
            firsts=Out(f32, segments),
            found=Out(i32, 1, zeroed=True),
            launch=Launch(grid=1, block=1),
        )

    @kernel
    def count(self, pairs: Dim, multiprocessors: Multiprocessors) -> Kernel:
        """Count the positive values and double every value. The last block reports."""
        return Kernel(
            values=InOut(i32, 2 * pairs),
            positive=Out(u32, 1),
            counters=Workspace(u32, 2, zeroed=True),
            launch=Launch(grid=multiprocessors, block=32),
        )

    @kernel
    def reverse(self, length: Dim, threads: U32 = 64) -> Kernel:
        """Reverse an array through dynamic shared memory."""
        if length > 4:
            require(threads >= 32, "A long array needs a whole warp")
        return Kernel(
            x=In(f32, length),
            y=Out(f32, length),
            launch=Launch(grid=1, block=threads, shared=4 * length),
        )
