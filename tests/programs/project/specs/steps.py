import attrs

from mirgen.dsl import U32, Dim, In, InOut, Kernel, Launch, Out, f32, family, kernel, require


@family(template="steps.cu.j2")
@attrs.frozen(kw_only=True)
class Steps:
    @kernel
    def scale(self, n: Dim, alpha: float = 2.0) -> Kernel:
        return Kernel(
            x=In(f32, n, any_shape=True),
            y=Out(f32, n, any_shape=True, may_alias="x"),
            launch=Launch.for_elements(n, block=32),
        )

    @kernel
    def add(self, n: Dim) -> Kernel:
        """It overlaps the kernel before it."""
        return Kernel(
            x=In(f32, n, any_shape=True),
            other=In(f32, n, any_shape=True, align=16),
            y=Out(f32, n, any_shape=True),
            launch=Launch(grid=(n + 31) // 32, block=32, overlap=True),
        )

    @kernel
    def hasty(self, n: Dim) -> Kernel:
        """It reads before it has waited."""
        return Kernel(x=In(f32, n), y=Out(f32, n), launch=Launch(grid=1, block=32, overlap=True))

    @kernel
    def window(self, n: Dim, start: U32, count: U32) -> Kernel:
        require(start + count <= n, "The window must lie inside x.")
        return Kernel(x=In(f32, n), y=Out(f32, count), launch=Launch.for_elements(count, block=32))

    @kernel
    def total(self, n: Dim) -> Kernel:
        return Kernel(
            x=In(f32, n),
            sum=Out(f32, 1, zeroed=True),
            calls=InOut(f32, 1, optional=True),
            launch=Launch.for_elements(n, block=32),
        )
