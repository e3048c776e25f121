import attrs

from mirgen.dsl import U32, Dim, In, Kernel, Launch, Out, f32, family, kernel, u16

DEPTH = 64


@family(template="products.cu.j2", architectures=["sm_90a"])
@attrs.frozen(kw_only=True)
class Products:
    from_ptx: bool = False

    @kernel
    def layouts(self, n: Dim, which: U32) -> Kernel:
        """c = a b^T, in one of the template's ways."""
        return Kernel(
            a=In(u16, 64, DEPTH, align=16),
            b=In(u16, n, DEPTH),
            c=Out(f32, 64, n),
            launch=Launch(grid=1, block=128, shared=2 * 256 * DEPTH),
        )

    @kernel
    def pipeline(self, steps: Dim) -> Kernel:
        """c = the sum of each step's a b^T, by a producer and two consumers."""
        return Kernel(
            a=In(u16, steps, 128, 16, align=16),
            b=In(u16, steps, 2, 32, 8, align=16),
            c=Out(f32, 128, 32),
            launch=Launch(grid=2, block=384, resident=1),
        )
