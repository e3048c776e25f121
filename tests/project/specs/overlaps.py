"""Kernels that follow each other. The scalar `way` picks what each does before its wait."""

import attrs

from mirgen.dsl import U32, In, Kernel, Launch, Out, f32, family, kernel


@family(template="overlaps.cu.j2")
@attrs.frozen(kw_only=True)
class Overlaps:
    def _step(self, overlap: bool) -> Kernel:
        return Kernel(
            x=In(f32, 2, 64, strided=1, align=16),
            y=Out(f32, 2, 64, strided=1, align=16, may_alias="x"),
            launch=Launch(grid=2, block=64, overlap=overlap),
        )

    @kernel
    def first(self) -> Kernel:
        return self._step(False)

    @kernel
    def next(self, way: U32) -> Kernel:
        return self._step(True)
