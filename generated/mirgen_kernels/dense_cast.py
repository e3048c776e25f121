# dense_cast.py: written by `mirgen build`. Do not edit.
# Its spec is specs/cast/dense_cast.py
"""Convert arrays of any shape to bf16, rounding to nearest even. A NaN stays a NaN."""

from __future__ import annotations

import functools
from typing import Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class DenseCast(rt.Family):
    """Convert arrays of any shape to bf16, rounding to nearest even. A NaN stays a NaN."""

    _source = rt.Source.beside(__file__, "dense_cast.cu")
    _fields = ()
    _kernel_names = ("f32_to_bf16", "f16_to_bf16")

    def __init__(self) -> None:
        self._seal()

    @functools.cached_property
    def f32_to_bf16(self) -> _DenseCast_f32_to_bf16:
        """Convert f32 to bf16."""
        return _DenseCast_f32_to_bf16(self)

    @functools.cached_property
    def f16_to_bf16(self) -> _DenseCast_f16_to_bf16:
        """Convert f16 to bf16."""
        return _DenseCast_f16_to_bf16(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "default": cls(),
        }


class _DenseCast_f32_to_bf16(rt.Kernel[DenseCast]):
    """`DenseCast.f32_to_bf16`. Call it, or `bind` it."""

    _name = "f32_to_bf16"
    _buffers = (
        rt.Buffer("input", "in", ("f32",), ("elements",), any_shape=True),
        rt.Buffer("output", "out", ("bf16",), ("elements",), any_shape=True),
    )

    def __call__(
        self, input: rt.ArrayT, output: rt.ArrayT | None = None, *, stream: rt.Stream | None = None
    ) -> rt.ArrayT:
        """Convert f32 to bf16.

        Args:
            input: f32[elements], any shape.
            output: bf16[elements], any shape, allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run([input, output], (), stream)
        return result

    def bind(
        self, input: rt.ArrayT, output: rt.ArrayT | None = None, *, stream: rt.Stream | None = None
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([input, output], (), stream)

    def _plan(self, spec: DenseCast, call: rt.Call) -> rt.Launch:
        elements = call.infer("elements", "input", 0, (None,))
        call.expect("input", (elements,))
        call.expect("output", (elements,))
        return rt.Launch(
            grid=(rt.ceil_div(rt.ceil_div(elements, 8), 256), 1, 1),
            block=(256, 1, 1),
            values=(("elements", "i64", elements),),
        )

    def _launch_bounds(self, spec: DenseCast) -> rt.Bounds:
        return (256, 1, 1), 0


class _DenseCast_f16_to_bf16(rt.Kernel[DenseCast]):
    """`DenseCast.f16_to_bf16`. Call it, or `bind` it."""

    _name = "f16_to_bf16"
    _buffers = (
        rt.Buffer("input", "in", ("f16",), ("elements",), any_shape=True),
        rt.Buffer("output", "out", ("bf16",), ("elements",), any_shape=True),
    )

    def __call__(
        self, input: rt.ArrayT, output: rt.ArrayT | None = None, *, stream: rt.Stream | None = None
    ) -> rt.ArrayT:
        """Convert f16 to bf16.

        Args:
            input: f16[elements], any shape.
            output: bf16[elements], any shape, allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run([input, output], (), stream)
        return result

    def bind(
        self, input: rt.ArrayT, output: rt.ArrayT | None = None, *, stream: rt.Stream | None = None
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([input, output], (), stream)

    def _plan(self, spec: DenseCast, call: rt.Call) -> rt.Launch:
        elements = call.infer("elements", "input", 0, (None,))
        call.expect("input", (elements,))
        call.expect("output", (elements,))
        return rt.Launch(
            grid=(rt.ceil_div(rt.ceil_div(elements, 8), 256), 1, 1),
            block=(256, 1, 1),
            values=(("elements", "i64", elements),),
        )

    def _launch_bounds(self, spec: DenseCast) -> rt.Bounds:
        return (256, 1, 1), 0
