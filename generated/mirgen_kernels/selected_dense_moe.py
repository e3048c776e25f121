# selected_dense_moe.py: written by `mirgen build`. Do not edit.
# Its spec is specs/moe/selected_dense_moe.py
"""Run each token through the experts that it selected."""

from __future__ import annotations

import functools
import math
from typing import Final, Literal, Self

from mirgen import runtime as rt

from . import enums

rt.require_interface(1, __name__)


class SelectedDenseMoe(rt.Family):
    """Run each token through the experts that it selected.

    In a fused layout, `gate_weight` and `gate_biases` hold the up rows too. `alpha`, `limit` and
    `up_shift` belong to the clamped SiLU. An id outside the experts contributes zero.
    """

    _source = rt.Source.beside(__file__, "selected_dense_moe.cu")
    _fields = (
        "input_features",
        "output_features",
        "expert_count",
        "selected_count",
        "gate_up_layout",
        "gate_transposed",
        "up_transposed",
        "down_transposed",
        "gate_bias",
        "up_bias",
        "down_bias",
        "activation",
        "alpha",
        "limit",
        "up_shift",
    )
    _kernel_names = ("gated", "reduce", "project", "finalize")

    def __init__(
        self,
        *,
        input_features: int,
        output_features: int,
        expert_count: int,
        selected_count: int,
        gate_up_layout: enums.GateUpLayout | Literal[
            "separate", "fused_contiguous", "fused_interleaved"
        ] = enums.GateUpLayout.separate,
        gate_transposed: bool = False,
        up_transposed: bool = False,
        down_transposed: bool = False,
        gate_bias: bool = False,
        up_bias: bool = False,
        down_bias: bool = False,
        activation: enums.Activation | Literal[
            "silu", "gelu_tanh", "clamped_silu"
        ] = enums.Activation.silu,
        alpha: float = 1.0,
        limit: float = math.inf,
        up_shift: float = 0.0,
    ) -> None:
        self.input_features: Final = self._integer("input_features", input_features, "dim")
        self.output_features: Final = self._integer("output_features", output_features, "dim")
        self.expert_count: Final = self._integer("expert_count", expert_count, "dim")
        self.selected_count: Final = self._integer("selected_count", selected_count, "dim")
        self.gate_up_layout: Final = self._choice(
            "gate_up_layout", gate_up_layout, enums.GateUpLayout
        )
        self.gate_transposed: Final = self._bool("gate_transposed", gate_transposed)
        self.up_transposed: Final = self._bool("up_transposed", up_transposed)
        self.down_transposed: Final = self._bool("down_transposed", down_transposed)
        self.gate_bias: Final = self._bool("gate_bias", gate_bias)
        self.up_bias: Final = self._bool("up_bias", up_bias)
        self.down_bias: Final = self._bool("down_bias", down_bias)
        self.activation: Final = self._choice("activation", activation, enums.Activation)
        self.alpha: Final = self._float("alpha", alpha, "f32")
        self.limit: Final = self._float("limit", limit, "f32")
        self.up_shift: Final = self._float("up_shift", up_shift, "f32")
        self._seal()

    @functools.cached_property
    def _fused(self) -> bool:
        return self.gate_up_layout != enums.GateUpLayout.separate

    @functools.cached_property
    def _gate_rows(self) -> int:
        return 2 * self.output_features if self._fused else self.output_features

    @functools.cached_property
    def _paired(self) -> bool:
        """A feature's gate and up weights are neighbours in memory."""
        return self.gate_transposed and self.gate_up_layout == enums.GateUpLayout.fused_interleaved

    @functools.cached_property
    def _lane_columns(self) -> int:
        """The columns of a transposed down matrix that a lane of `project` takes."""
        return 2 if self.input_features % 2 == 0 else 1

    @functools.cached_property
    def gated(self) -> _SelectedDenseMoe_gated:
        """Project to gate and up, round each to bf16 after its bias, and combine them."""
        return _SelectedDenseMoe_gated(self)

    @functools.cached_property
    def reduce(self) -> _SelectedDenseMoe_reduce:
        """Project down, round to bf16 after the bias, and sum with the routing weights."""
        return _SelectedDenseMoe_reduce(self)

    @functools.cached_property
    def project(self) -> _SelectedDenseMoe_project:
        """Write the terms that `reduce` sums, routing weights included."""
        return _SelectedDenseMoe_project(self)

    @functools.cached_property
    def finalize(self) -> _SelectedDenseMoe_finalize:
        """Sum each token's partials."""
        return _SelectedDenseMoe_finalize(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "separate": cls(
                input_features=37,
                output_features=43,
                expert_count=5,
                selected_count=2,
                gate_up_layout=enums.GateUpLayout.separate,
                gate_transposed=False,
                up_transposed=True,
                down_transposed=True,
                gate_bias=False,
                up_bias=True,
                down_bias=False,
                activation=enums.Activation.gelu_tanh,
                alpha=1.0,
                limit=math.inf,
                up_shift=0.0,
            ),
            "contiguous": cls(
                input_features=259,
                output_features=10,
                expert_count=3,
                selected_count=3,
                gate_up_layout=enums.GateUpLayout.fused_contiguous,
                gate_transposed=False,
                up_transposed=False,
                down_transposed=False,
                gate_bias=True,
                up_bias=False,
                down_bias=False,
                activation=enums.Activation.silu,
                alpha=1.0,
                limit=math.inf,
                up_shift=0.0,
            ),
            "interleaved": cls(
                input_features=70,
                output_features=35,
                expert_count=4,
                selected_count=2,
                gate_up_layout=enums.GateUpLayout.fused_interleaved,
                gate_transposed=True,
                up_transposed=True,
                down_transposed=True,
                gate_bias=True,
                up_bias=True,
                down_bias=True,
                activation=enums.Activation.clamped_silu,
                alpha=1.702,
                limit=1.0,
                up_shift=1.0,
            ),
        }

    def _check_rules(self) -> None:
        self._rule(
            self.selected_count <= self.expert_count,
            "enough_experts",
            "A token cannot select more experts than there are.",
            "selected_count <= expert_count",
            selected_count=self.selected_count,
            expert_count=self.expert_count,
        )
        self._rule(
            not self._fused or self.gate_transposed == self.up_transposed,
            "fused_alike",
            "In a fused layout, gate and up are one matrix, so they are transposed alike.",
            "not _fused or gate_transposed == up_transposed",
            _fused=self._fused,
            gate_transposed=self.gate_transposed,
            up_transposed=self.up_transposed,
        )
        self._rule(
            math.isfinite(self.alpha) and math.isfinite(self.up_shift) and (self.limit > 0),
            "sound_clamp",
            "The clamped SiLU needs a finite alpha and shift, and a positive limit.",
            "isfinite(alpha) and isfinite(up_shift) and (limit > 0)",
            alpha=self.alpha,
            up_shift=self.up_shift,
            limit=self.limit,
        )
        self._rule(
            self.input_features <= 2 ** 29 and self.output_features <= 2 ** 29,
            "indexable",
            "Features are counted in 32 bits.",
            "input_features <= 2 ** 29 and output_features <= 2 ** 29",
            input_features=self.input_features,
            output_features=self.output_features,
        )

    def _constants(self) -> rt.Constants:
        return {
            "input_features": self.input_features,
            "output_features": self.output_features,
            "expert_count": self.expert_count,
            "selected_count": self.selected_count,
            "gate_up_layout": self.gate_up_layout,
            "gate_transposed": self.gate_transposed,
            "up_transposed": self.up_transposed,
            "down_transposed": self.down_transposed,
            "gate_bias": self.gate_bias,
            "up_bias": self.up_bias,
            "down_bias": self.down_bias,
            "activation": self.activation,
            "fused": self._fused,
            "gate_rows": self._gate_rows,
            "paired": self._paired,
            "lane_columns": self._lane_columns,
        }


class _SelectedDenseMoe_gated(rt.Kernel[SelectedDenseMoe]):
    """`SelectedDenseMoe.gated`. Call it, or `bind` it."""

    _name = "gated"
    _buffers = (
        rt.Buffer("input", "in", ("bf16",), ("tokens", "input_features"), strided=1),
        rt.Buffer("selected", "in", ("u32", "i32", "i64"), ("tokens", "selected_count")),
        rt.Buffer("gate_weight", "in", ("bf16",), ("expert_count", "", ""), align=4),
        rt.Buffer(
            "up_weight", "in", ("bf16",), ("expert_count", "", ""), align=4, conditional=True
        ),
        rt.Buffer("gate_biases", "in", ("bf16",), ("expert_count", "gate_rows"), conditional=True),
        rt.Buffer(
            "up_biases", "in", ("bf16",), ("expert_count", "output_features"), conditional=True
        ),
        rt.Buffer("output", "out", ("bf16",), ("tokens", "selected_count", "output_features")),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        selected: rt.ArrayT,
        gate_weight: rt.ArrayT,
        up_weight: rt.ArrayT | None = None,
        gate_biases: rt.ArrayT | None = None,
        up_biases: rt.ArrayT | None = None,
        output: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Project to gate and up, round each to bf16 after its bias, and combine them.

        Args:
            input: bf16[tokens, input_features], any stride on 1 leading axis.
            selected: u32|i32|i64[tokens, selected_count].
            gate_weight: bf16[expert_count, input_features if gate_transposed else _gate_rows,
                _gate_rows if gate_transposed else input_features], aligned to 4 bytes.
            up_weight: bf16[expert_count, input_features if up_transposed else output_features,
                output_features if up_transposed else input_features], aligned to 4 bytes, only
                when not _fused.
            gate_biases: bf16[expert_count, _gate_rows], only when gate_bias or (_fused and
                up_bias).
            up_biases: bf16[expert_count, output_features], only when up_bias and (not _fused).
            output: bf16[tokens, selected_count, output_features], allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run(
            [input, selected, gate_weight, up_weight, gate_biases, up_biases, output], (), stream
        )
        return result

    def bind(
        self,
        input: rt.ArrayT,
        selected: rt.ArrayT,
        gate_weight: rt.ArrayT,
        up_weight: rt.ArrayT | None = None,
        gate_biases: rt.ArrayT | None = None,
        up_biases: rt.ArrayT | None = None,
        output: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [input, selected, gate_weight, up_weight, gate_biases, up_biases, output], (), stream
        )

    def _plan(self, spec: SelectedDenseMoe, call: rt.Call) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.input_features))
        call.expect("input", (tokens, spec.input_features))
        call.expect("selected", (tokens, spec.selected_count))
        call.expect(
            "gate_weight",
            (
                spec.expert_count,
                spec.input_features if spec.gate_transposed else spec._gate_rows,
                spec._gate_rows if spec.gate_transposed else spec.input_features,
            ),
        )
        if call.has("up_weight", not spec._fused, "not _fused"):
            call.expect(
                "up_weight",
                (
                    spec.expert_count,
                    spec.input_features if spec.up_transposed else spec.output_features,
                    spec.output_features if spec.up_transposed else spec.input_features,
                ),
                needed="not _fused",
            )
        if call.has(
            "gate_biases",
            spec.gate_bias or (spec._fused and spec.up_bias),
            "gate_bias or (_fused and up_bias)",
        ):
            call.expect(
                "gate_biases",
                (spec.expert_count, spec._gate_rows),
                needed="gate_bias or (_fused and up_bias)",
            )
        if call.has("up_biases", spec.up_bias and (not spec._fused), "up_bias and (not _fused)"):
            call.expect(
                "up_biases",
                (spec.expert_count, spec.output_features),
                needed="up_bias and (not _fused)",
            )
        call.expect("output", (tokens, spec.selected_count, spec.output_features))
        return rt.Launch(
            grid=(
                rt.ceil_div(spec.output_features, 32)
                if spec._paired
                else rt.ceil_div(spec.output_features, 8),
                spec.selected_count,
                tokens,
            ),
            block=(32, 2 if spec._paired else 8, 1),
            shared=512 if spec._paired else 0,
            values=(
                ("tokens", "i64", tokens),
                ("input_stride0", "i64", call.stride("input", 0)),
                ("alpha", "f32", spec.alpha),
                ("limit", "f32", spec.limit),
                ("up_shift", "f32", spec.up_shift),
            ),
        )

    def _launch_bounds(self, spec: SelectedDenseMoe) -> rt.Bounds:
        return (32, 2 if spec._paired else 8, 1), 0


class _SelectedDenseMoe_reduce(rt.Kernel[SelectedDenseMoe]):
    """`SelectedDenseMoe.reduce`. Call it, or `bind` it."""

    _name = "reduce"
    _buffers = (
        rt.Buffer("input", "in", ("bf16",), ("tokens", "selected_count", "output_features")),
        rt.Buffer("selected", "in", ("u32", "i32", "i64"), ("tokens", "selected_count")),
        rt.Buffer("routing", "in", ("bf16", "f32"), ("tokens", "selected_count")),
        rt.Buffer("down_weight", "in", ("bf16",), ("expert_count", "", ""), align=4),
        rt.Buffer(
            "down_biases", "in", ("bf16",), ("expert_count", "input_features"), conditional=True
        ),
        rt.Buffer("output", "out", ("bf16",), ("tokens", "input_features")),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        selected: rt.ArrayT,
        routing: rt.ArrayT,
        down_weight: rt.ArrayT,
        down_biases: rt.ArrayT | None = None,
        output: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Project down, round to bf16 after the bias, and sum with the routing weights.

        Args:
            input: bf16[tokens, selected_count, output_features].
            selected: u32|i32|i64[tokens, selected_count].
            routing: bf16|f32[tokens, selected_count].
            down_weight: bf16[expert_count, output_features if down_transposed else
                input_features, input_features if down_transposed else output_features], aligned
                to 4 bytes.
            down_biases: bf16[expert_count, input_features], only when down_bias.
            output: bf16[tokens, input_features], allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run(
            [input, selected, routing, down_weight, down_biases, output], (), stream
        )
        return result

    def bind(
        self,
        input: rt.ArrayT,
        selected: rt.ArrayT,
        routing: rt.ArrayT,
        down_weight: rt.ArrayT,
        down_biases: rt.ArrayT | None = None,
        output: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([input, selected, routing, down_weight, down_biases, output], (), stream)

    def _plan(self, spec: SelectedDenseMoe, call: rt.Call) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.selected_count, spec.output_features))
        call.expect("input", (tokens, spec.selected_count, spec.output_features))
        call.expect("selected", (tokens, spec.selected_count))
        call.expect("routing", (tokens, spec.selected_count))
        call.expect(
            "down_weight",
            (
                spec.expert_count,
                spec.output_features if spec.down_transposed else spec.input_features,
                spec.input_features if spec.down_transposed else spec.output_features,
            ),
        )
        if call.has("down_biases", spec.down_bias, "down_bias"):
            call.expect("down_biases", (spec.expert_count, spec.input_features), needed="down_bias")
        call.expect("output", (tokens, spec.input_features))
        return rt.Launch(
            grid=(
                rt.ceil_div(spec.input_features, 32)
                if spec.down_transposed
                else rt.ceil_div(spec.input_features, 8),
                tokens,
                1,
            ),
            block=(32, 8, 1),
            shared=1024 if spec.down_transposed else 0,
            values=(
                ("tokens", "i64", tokens),
                ("alpha", "f32", spec.alpha),
                ("limit", "f32", spec.limit),
                ("up_shift", "f32", spec.up_shift),
            ),
        )

    def _launch_bounds(self, spec: SelectedDenseMoe) -> rt.Bounds:
        return (32, 8, 1), 0


class _SelectedDenseMoe_project(rt.Kernel[SelectedDenseMoe]):
    """`SelectedDenseMoe.project`. Call it, or `bind` it."""

    _name = "project"
    _buffers = (
        rt.Buffer("input", "in", ("bf16",), ("tokens", "selected_count", "output_features")),
        rt.Buffer("selected", "in", ("u32", "i32", "i64"), ("tokens", "selected_count")),
        rt.Buffer("routing", "in", ("bf16", "f32"), ("tokens", "selected_count")),
        rt.Buffer("down_weight", "in", ("bf16",), ("expert_count", "", ""), align=4),
        rt.Buffer(
            "down_biases", "in", ("bf16",), ("expert_count", "input_features"), conditional=True
        ),
        rt.Buffer("partials", "out", ("f32",), ("tokens", "selected_count", "input_features")),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        selected: rt.ArrayT,
        routing: rt.ArrayT,
        down_weight: rt.ArrayT,
        down_biases: rt.ArrayT | None = None,
        partials: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Write the terms that `reduce` sums, routing weights included.

        Args:
            input: bf16[tokens, selected_count, output_features].
            selected: u32|i32|i64[tokens, selected_count].
            routing: bf16|f32[tokens, selected_count].
            down_weight: bf16[expert_count, output_features if down_transposed else
                input_features, input_features if down_transposed else output_features], aligned
                to 4 bytes.
            down_biases: bf16[expert_count, input_features], only when down_bias.
            partials: f32[tokens, selected_count, input_features], allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            partials
        """
        result: rt.ArrayT = self._run(
            [input, selected, routing, down_weight, down_biases, partials], (), stream
        )
        return result

    def bind(
        self,
        input: rt.ArrayT,
        selected: rt.ArrayT,
        routing: rt.ArrayT,
        down_weight: rt.ArrayT,
        down_biases: rt.ArrayT | None = None,
        partials: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [input, selected, routing, down_weight, down_biases, partials], (), stream
        )

    def _plan(self, spec: SelectedDenseMoe, call: rt.Call) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.selected_count, spec.output_features))
        call.expect("input", (tokens, spec.selected_count, spec.output_features))
        call.expect("selected", (tokens, spec.selected_count))
        call.expect("routing", (tokens, spec.selected_count))
        call.expect(
            "down_weight",
            (
                spec.expert_count,
                spec.output_features if spec.down_transposed else spec.input_features,
                spec.input_features if spec.down_transposed else spec.output_features,
            ),
        )
        if call.has("down_biases", spec.down_bias, "down_bias"):
            call.expect("down_biases", (spec.expert_count, spec.input_features), needed="down_bias")
        call.expect("partials", (tokens, spec.selected_count, spec.input_features))
        return rt.Launch(
            grid=(
                rt.ceil_div(
                    spec.input_features, 32 * spec._lane_columns if spec.down_transposed else 8
                ),
                spec.selected_count,
                tokens,
            ),
            block=(32, 8, 1),
            shared=32 * (32 * spec._lane_columns if spec.down_transposed else 8)
            if spec.down_transposed
            else 0,
            values=(
                ("tokens", "i64", tokens),
                ("alpha", "f32", spec.alpha),
                ("limit", "f32", spec.limit),
                ("up_shift", "f32", spec.up_shift),
            ),
        )

    def _launch_bounds(self, spec: SelectedDenseMoe) -> rt.Bounds:
        return (32, 8, 1), 0


class _SelectedDenseMoe_finalize(rt.Kernel[SelectedDenseMoe]):
    """`SelectedDenseMoe.finalize`. Call it, or `bind` it."""

    _name = "finalize"
    _buffers = (
        rt.Buffer("partials", "in", ("f32",), ("tokens", "selected_count", "input_features")),
        rt.Buffer("output", "out", ("bf16",), ("tokens", "input_features")),
    )

    def __call__(
        self,
        partials: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Sum each token's partials.

        Args:
            partials: f32[tokens, selected_count, input_features].
            output: bf16[tokens, input_features], allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run([partials, output], (), stream)
        return result

    def bind(
        self,
        partials: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([partials, output], (), stream)

    def _plan(self, spec: SelectedDenseMoe, call: rt.Call) -> rt.Launch:
        tokens = call.infer(
            "tokens", "partials", 0, (None, spec.selected_count, spec.input_features)
        )
        call.expect("partials", (tokens, spec.selected_count, spec.input_features))
        call.expect("output", (tokens, spec.input_features))
        return rt.Launch(
            grid=(rt.ceil_div(spec.input_features, 256), tokens, 1),
            block=(256, 1, 1),
            values=(
                ("tokens", "i64", tokens),
                ("alpha", "f32", spec.alpha),
                ("limit", "f32", spec.limit),
                ("up_shift", "f32", spec.up_shift),
            ),
        )

    def _launch_bounds(self, spec: SelectedDenseMoe) -> rt.Bounds:
        return (256, 1, 1), 0
