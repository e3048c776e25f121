# _elementwise.py: written by `mirgen build`. Do not edit.
# Its spec is specs/linear/elementwise.py
"""Gathers inputs, and combines gates and ups that could not share a launch."""

from __future__ import annotations

import functools
import math
from typing import Final, Literal, Self

from mirgen import runtime as rt

from . import enums

rt.require_interface(1, __name__)


class Elementwise(rt.Family):
    """Gathers inputs, and combines gates and ups that could not share a launch."""

    _source = rt.Source.beside(__file__, "_elementwise.cu")
    _fields = ("activation", "alpha", "limit", "up_shift")
    _kernel_names = ("gather", "gate")

    def __init__(
        self,
        *,
        activation: enums.Activation | Literal[
            "silu", "gelu_tanh", "clamped_silu"
        ] = enums.Activation.silu,
        alpha: float = 1.0,
        limit: float = math.inf,
        up_shift: float = 0.0,
    ) -> None:
        self.activation: Final = self._choice("activation", activation, enums.Activation)
        self.alpha: Final = self._float("alpha", alpha, "f32")
        self.limit: Final = self._float("limit", limit, "f32")
        self.up_shift: Final = self._float("up_shift", up_shift, "f32")
        self._seal()

    @functools.cached_property
    def gather(self) -> _Elementwise_gather:
        """Write each slot's input in the order of its expert, or of the only one. -1 gives 0."""
        return _Elementwise_gather(self)

    @functools.cached_property
    def gate(self) -> _Elementwise_gate:
        """The kernel `gate`."""
        return _Elementwise_gate(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "default": cls(
                activation=enums.Activation.silu, alpha=1.0, limit=math.inf, up_shift=0.0
            ),
        }

    def _constants(self) -> rt.Constants:
        return {
            "activation": self.activation,
        }


class _Elementwise_gather(rt.Kernel[Elementwise]):
    """`Elementwise.gather`. Call it, or `bind` it."""

    _name = "gather"
    _buffers = (
        rt.Buffer("input", "in", ("bf16", "f16"), ("inputs", "columns"), strided=1),
        rt.Buffer("order", "in", ("i32",), ("orders", "width")),
        rt.Buffer("selected", "in", ("u32",), ("",), any_shape=True, optional=True),
        rt.Buffer("output", "out", "input", ("", "width")),
    )
    _scalars = (
        rt.Scalar("sharers", "u32", planned=True),
        rt.Scalar("id_words", "u32", planned=True),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        order: rt.ArrayT,
        selected: rt.ArrayT | None = None,
        output: rt.ArrayT | None = None,
        *,
        sharers: int = 1,
        id_words: int = 1,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Write each slot's input in the order of its expert, or of the only one. -1 gives 0.

        Args:
            input: bf16|f16[inputs, columns], any stride on 1 leading axis.
            order: i32[orders, width].
            selected: u32[inputs * sharers * id_words], any shape, optional.
            output: [inputs * sharers, width], with the dtype of input, allocated when omitted.
            sharers: u32. Defaults to 1.
            id_words: u32. Defaults to 1.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run([input, order, selected, output], (sharers, id_words), stream)
        return result

    def bind(
        self,
        input: rt.ArrayT,
        order: rt.ArrayT,
        selected: rt.ArrayT | None = None,
        output: rt.ArrayT | None = None,
        *,
        sharers: int = 1,
        id_words: int = 1,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([input, order, selected, output], (sharers, id_words), stream)

    def _plan(self, spec: Elementwise, call: rt.Call, sharers: int, id_words: int) -> rt.Launch:
        inputs = call.infer("inputs", "input", 0, (None, None))
        columns = call.infer("columns", "input", 1, (inputs, None))
        orders = call.infer("orders", "order", 0, (None, None))
        width = call.infer("width", "order", 1, (orders, None))
        call.expect("input", (inputs, columns))
        call.expect("order", (orders, width))
        call.expect("selected", (inputs * sharers * id_words,))
        call.expect("output", (inputs * sharers, width))
        return rt.Launch(
            grid=(inputs * sharers, rt.ceil_div(width, 4 * 256), 1),
            block=(256, 1, 1),
            overlap=True,
            values=(
                ("inputs", "i64", inputs),
                ("columns", "i64", columns),
                ("orders", "i64", orders),
                ("width", "i64", width),
                ("input_stride0", "i64", call.stride("input", 0)),
                ("alpha", "f32", spec.alpha),
                ("limit", "f32", spec.limit),
                ("up_shift", "f32", spec.up_shift),
            ),
        )

    def _launch_bounds(self, spec: Elementwise) -> rt.Bounds:
        return (256, 1, 1), 0


class _Elementwise_gate(rt.Kernel[Elementwise]):
    """`Elementwise.gate`. Call it, or `bind` it."""

    _name = "gate"
    _buffers = (
        rt.Buffer("gates", "in", ("bf16", "f16"), ("rows", "features")),
        rt.Buffer("ups", "in", "gates", ("rows", "features")),
        rt.Buffer("output", "out", "gates", ("rows", "features")),
    )

    def __call__(
        self,
        gates: rt.ArrayT,
        ups: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Launch `gate`.

        Args:
            gates: bf16|f16[rows, features].
            ups: [rows, features], with the dtype of gates.
            output: [rows, features], with the dtype of gates, allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run([gates, ups, output], (), stream)
        return result

    def bind(
        self,
        gates: rt.ArrayT,
        ups: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([gates, ups, output], (), stream)

    def _plan(self, spec: Elementwise, call: rt.Call) -> rt.Launch:
        rows = call.infer("rows", "gates", 0, (None, None))
        features = call.infer("features", "gates", 1, (rows, None))
        call.expect("gates", (rows, features))
        call.expect("ups", (rows, features))
        call.expect("output", (rows, features))
        return rt.Launch(
            grid=(rt.ceil_div(rows * features, 256), 1, 1),
            block=(256, 1, 1),
            overlap=True,
            values=(
                ("rows", "i64", rows),
                ("features", "i64", features),
                ("alpha", "f32", spec.alpha),
                ("limit", "f32", spec.limit),
                ("up_shift", "f32", spec.up_shift),
            ),
        )

    def _launch_bounds(self, spec: Elementwise) -> rt.Bounds:
        return (256, 1, 1), 0
