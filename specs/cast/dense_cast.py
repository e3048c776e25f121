"""Casts to bf16."""

import attrs

from mirgen.dsl import Dim, In, Kernel, Launch, Out, bf16, ceil_div, f16, f32, family, kernel

THREADS = 256
THREAD_ELEMENTS = 8


@family(template="cast/dense_cast.cu.j2")
@attrs.frozen(kw_only=True)
class DenseCast:
    """Convert arrays of any shape to bf16, rounding to nearest even. A NaN stays a NaN."""

    def _launch(self, elements: int) -> Launch:
        return Launch.for_elements(ceil_div(elements, THREAD_ELEMENTS), block=THREADS)

    @kernel
    def f32_to_bf16(self, elements: Dim) -> Kernel:
        """Convert f32 to bf16."""
        return Kernel(
            input=In(f32, elements, any_shape=True),
            output=Out(bf16, elements, any_shape=True),
            launch=self._launch(elements),
        )

    @kernel
    def f16_to_bf16(self, elements: Dim) -> Kernel:
        """Convert f16 to bf16."""
        return Kernel(
            input=In(f16, elements, any_shape=True),
            output=Out(bf16, elements, any_shape=True),
            launch=self._launch(elements),
        )
