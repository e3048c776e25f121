"""Kernels with a bug that the scalar `planted` switches on. Each reverses 64 numbers."""

import attrs

from mirgen.dsl import U32, In, Kernel, Launch, Out, f32, family, kernel


@family(template="bugs.cu.j2")
@attrs.frozen(kw_only=True)
class Bugs:
    def _reversal(self) -> Kernel:
        return Kernel(
            x=In(f32, 2, 64, strided=1, align=16),
            absent=In(f32, 64, optional=True),
            y=Out(f32, 2, 64),
            launch=Launch(grid=2, block=(16, 4), shared=256),
        )

    @kernel
    def memory(self, planted: U32) -> Kernel:
        return self._reversal()

    @kernel
    def barriers(self, planted: U32) -> Kernel:
        return self._reversal()
