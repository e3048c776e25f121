# _grouped_moe.py: written by `mirgen build`. Do not edit.
# Its spec is specs/moe/grouped_moe.py
"""Multiplies each expert's weights by a batch of the assignments, or slots, that select it."""

from __future__ import annotations

import functools
import math
from typing import Final, Literal, Self

from mirgen import runtime as rt

from . import enums

rt.require_interface(1, __name__)


class GroupedMoe(rt.Family):
    """Multiplies each expert's weights by a batch of the assignments, or slots, that select it.

    `group` writes the schedule: four words for each batch (its expert, where its slots start,
    how
    many it has, and padding), then the slots in order of expert. With `batch_slots` 1 there is
    no
    schedule, and each slot is a batch.

    The kernels overlap, so they must run in the order `group`, `gated`, `project`, `combine`,
    with
    nothing between them.
    """

    _source = rt.Source.beside(__file__, "_grouped_moe.cu")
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
        "batch_slots",
        "tile_rows",
        "tile_depth",
        "stages",
    )
    _kernel_names = ("group", "gated", "project", "combine")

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
        batch_slots: Literal[1, 16, 64, 128],
        tile_rows: Literal[64, 128],
        tile_depth: Literal[64, 128],
        stages: int,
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
        self.batch_slots: Final = self._choice("batch_slots", batch_slots, (1, 16, 64, 128))
        self.tile_rows: Final = self._choice("tile_rows", tile_rows, (64, 128))
        self.tile_depth: Final = self._choice("tile_depth", tile_depth, (64, 128))
        self.stages: Final = self._integer("stages", stages, "dim")
        self._seal()

    @property
    def _fused(self) -> bool:
        return self.gate_up_layout != enums.GateUpLayout.separate

    @property
    def _gate_rows(self) -> int:
        return 2 * self.output_features if self._fused else self.output_features

    @property
    def _grouped(self) -> bool:
        return self.batch_slots > 1

    @functools.cached_property
    def group(self) -> _GroupedMoe_group:
        """Sort the slots by expert, and cut them into batches."""
        return _GroupedMoe_group(self)

    @functools.cached_property
    def gated(self) -> _GroupedMoe_gated:
        """As `SelectedDenseMoe.gated`, but a slot with no expert is not written."""
        return _GroupedMoe_gated(self)

    @functools.cached_property
    def project(self) -> _GroupedMoe_project:
        """Write each slot's down projection plus bias. A slot with no expert is not written."""
        return _GroupedMoe_project(self)

    @functools.cached_property
    def combine(self) -> _GroupedMoe_combine:
        """Sum each token's projections with its routing weights."""
        return _GroupedMoe_combine(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "direct": cls(
                input_features=136,
                output_features=40,
                expert_count=5,
                selected_count=2,
                gate_up_layout=enums.GateUpLayout.separate,
                gate_transposed=False,
                up_transposed=False,
                down_transposed=False,
                gate_bias=False,
                up_bias=True,
                down_bias=False,
                activation=enums.Activation.gelu_tanh,
                alpha=1.0,
                limit=math.inf,
                up_shift=0.0,
                batch_slots=1,
                tile_rows=64,
                tile_depth=128,
                stages=4,
            ),
            "few": cls(
                input_features=328,
                output_features=72,
                expert_count=3,
                selected_count=2,
                gate_up_layout=enums.GateUpLayout.fused_contiguous,
                gate_transposed=True,
                up_transposed=True,
                down_transposed=False,
                gate_bias=False,
                up_bias=False,
                down_bias=False,
                activation=enums.Activation.silu,
                alpha=1.0,
                limit=math.inf,
                up_shift=0.0,
                batch_slots=16,
                tile_rows=128,
                tile_depth=64,
                stages=3,
            ),
            "more": cls(
                input_features=64,
                output_features=128,
                expert_count=600,
                selected_count=3,
                gate_up_layout=enums.GateUpLayout.fused_interleaved,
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
                batch_slots=64,
                tile_rows=128,
                tile_depth=64,
                stages=2,
            ),
            "many": cls(
                input_features=200,
                output_features=88,
                expert_count=2,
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
                batch_slots=128,
                tile_rows=128,
                tile_depth=64,
                stages=3,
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
        self._rule(
            (self.input_features % 8 == 0 and self.output_features % 8 == 0)
            and self.gate_transposed == self.up_transposed
            and (self.expert_count <= 4096)
            and (self.stages > 1),
            "fits",
            "Rows are read 16 bytes at a time, gate and up alike, and counted in shared memory.",
            "(input_features % 8 == 0 and output_features % 8 == 0) and gate_transposed == "
            "up_transposed and (expert_count <= 4096) and (stages > 1)",
            input_features=self.input_features,
            output_features=self.output_features,
            gate_transposed=self.gate_transposed,
            up_transposed=self.up_transposed,
            expert_count=self.expert_count,
            stages=self.stages,
        )

    def _constants(self) -> rt.Constants:
        return {
            "input_features": self.input_features,
            "output_features": self.output_features,
            "expert_count": self.expert_count,
            "selected_count": self.selected_count,
            "gate_up_layout": self.gate_up_layout,
            "gate_transposed": self.gate_transposed,
            "down_transposed": self.down_transposed,
            "gate_bias": self.gate_bias,
            "up_bias": self.up_bias,
            "down_bias": self.down_bias,
            "activation": self.activation,
            "batch_slots": self.batch_slots,
            "tile_rows": self.tile_rows,
            "tile_depth": self.tile_depth,
            "stages": self.stages,
            "fused": self._fused,
            "gate_rows": self._gate_rows,
            "grouped": self._grouped,
        }


class _GroupedMoe_group(rt.Kernel[GroupedMoe]):
    """`GroupedMoe.group`. Call it, or `bind` it."""

    _name = "group"
    _buffers = (
        rt.Buffer("selected", "in", ("u32", "i32", "i64"), ("tokens", "selected_count")),
        rt.Buffer("schedule", "out", ("u32",), ("",), align=16, at_least=True),
    )

    def __call__(
        self,
        selected: rt.ArrayT,
        schedule: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Sort the slots by expert, and cut them into batches.

        Args:
            selected: u32|i32|i64[tokens, selected_count].
            schedule: u32[4 * (min(expert_count, tokens * selected_count) + (tokens *
                selected_count - min(expert_count, tokens * selected_count)) // batch_slots) +
                tokens * selected_count], or longer, aligned to 16 bytes, allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            schedule
        """
        result: rt.ArrayT = self._run([selected, schedule], (), stream)
        return result

    def bind(
        self,
        selected: rt.ArrayT,
        schedule: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([selected, schedule], (), stream)

    def _plan(self, spec: GroupedMoe, call: rt.Call) -> rt.Launch:
        tokens = call.infer("tokens", "selected", 0, (None, spec.selected_count))
        call.expect("selected", (tokens, spec.selected_count))
        call.expect(
            "schedule",
            (
                4
                * (
                    min(spec.expert_count, tokens * spec.selected_count)
                    + (
                        tokens * spec.selected_count
                        - min(spec.expert_count, tokens * spec.selected_count)
                    )
                    // spec.batch_slots
                )
                + tokens * spec.selected_count,
            ),
        )
        return rt.Launch(
            grid=(1, 1, 1),
            block=(512, 1, 1),
            overlap=True,
            values=(
                ("tokens", "i64", tokens),
                ("alpha", "f32", spec.alpha),
                ("limit", "f32", spec.limit),
                ("up_shift", "f32", spec.up_shift),
            ),
        )

    def _launch_bounds(self, spec: GroupedMoe) -> rt.Bounds:
        return (512, 1, 1), 0


class _GroupedMoe_gated(rt.Kernel[GroupedMoe]):
    """`GroupedMoe.gated`. Call it, or `bind` it."""

    _name = "gated"
    _buffers = (
        rt.Buffer("input", "in", ("bf16",), ("tokens", "input_features"), strided=1),
        rt.Buffer("selected", "in", ("u32", "i32", "i64"), ("tokens", "selected_count")),
        rt.Buffer("gate_weight", "in", ("bf16",), ("expert_count", "", ""), align=16),
        rt.Buffer("schedule", "in", ("u32",), ("",), align=16, at_least=True, conditional=True),
        rt.Buffer(
            "up_weight", "in", ("bf16",), ("expert_count", "", ""), align=16, conditional=True
        ),
        rt.Buffer("gate_biases", "in", ("bf16",), ("expert_count", "gate_rows"), conditional=True),
        rt.Buffer(
            "up_biases", "in", ("bf16",), ("expert_count", "output_features"), conditional=True
        ),
        rt.Buffer(
            "output", "out", ("bf16",), ("tokens", "selected_count", "output_features"), align=16
        ),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        selected: rt.ArrayT,
        gate_weight: rt.ArrayT,
        schedule: rt.ArrayT | None = None,
        up_weight: rt.ArrayT | None = None,
        gate_biases: rt.ArrayT | None = None,
        up_biases: rt.ArrayT | None = None,
        output: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """As `SelectedDenseMoe.gated`, but a slot with no expert is not written.

        Args:
            input: bf16[tokens, input_features], any stride on 1 leading axis.
            selected: u32|i32|i64[tokens, selected_count].
            gate_weight: bf16[expert_count, input_features if gate_transposed else _gate_rows,
                _gate_rows if gate_transposed else input_features], aligned to 16 bytes.
            schedule: u32[4 * (min(expert_count, tokens * selected_count) + (tokens *
                selected_count - min(expert_count, tokens * selected_count)) // batch_slots) +
                tokens * selected_count], or longer, aligned to 16 bytes, only when _grouped.
            up_weight: bf16[expert_count, input_features if up_transposed else output_features,
                output_features if up_transposed else input_features], aligned to 16 bytes, only
                when not _fused.
            gate_biases: bf16[expert_count, _gate_rows], only when gate_bias or (_fused and
                up_bias).
            up_biases: bf16[expert_count, output_features], only when up_bias and (not _fused).
            output: bf16[tokens, selected_count, output_features], aligned to 16 bytes, allocated
                when omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run(
            [input, selected, gate_weight, schedule, up_weight, gate_biases, up_biases, output],
            (),
            stream,
        )
        return result

    def bind(
        self,
        input: rt.ArrayT,
        selected: rt.ArrayT,
        gate_weight: rt.ArrayT,
        schedule: rt.ArrayT | None = None,
        up_weight: rt.ArrayT | None = None,
        gate_biases: rt.ArrayT | None = None,
        up_biases: rt.ArrayT | None = None,
        output: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [input, selected, gate_weight, schedule, up_weight, gate_biases, up_biases, output],
            (),
            stream,
        )

    def _plan(self, spec: GroupedMoe, call: rt.Call) -> rt.Launch:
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
        if call.has("schedule", spec._grouped, "_grouped"):
            call.expect(
                "schedule",
                (
                    4
                    * (
                        min(spec.expert_count, tokens * spec.selected_count)
                        + (
                            tokens * spec.selected_count
                            - min(spec.expert_count, tokens * spec.selected_count)
                        )
                        // spec.batch_slots
                    )
                    + tokens * spec.selected_count,
                ),
                needed="_grouped",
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
                rt.ceil_div(2 * spec.output_features, spec.tile_rows)
                * (
                    min(spec.expert_count, tokens * spec.selected_count)
                    + (
                        tokens * spec.selected_count
                        - min(spec.expert_count, tokens * spec.selected_count)
                    )
                    // spec.batch_slots
                ),
                1,
                1,
            ),
            block=(2 * spec.tile_rows, 1, 1),
            shared=spec.stages
            * (2 * (spec.tile_rows + max(8, spec.batch_slots)) * spec.tile_depth),
            overlap=True,
            values=(
                ("tokens", "i64", tokens),
                ("input_stride0", "i64", call.stride("input", 0)),
                ("alpha", "f32", spec.alpha),
                ("limit", "f32", spec.limit),
                ("up_shift", "f32", spec.up_shift),
            ),
        )

    def _launch_bounds(self, spec: GroupedMoe) -> rt.Bounds:
        return (2 * spec.tile_rows, 1, 1), 256 // spec.tile_rows


class _GroupedMoe_project(rt.Kernel[GroupedMoe]):
    """`GroupedMoe.project`. Call it, or `bind` it."""

    _name = "project"
    _buffers = (
        rt.Buffer(
            "input", "in", ("bf16",), ("tokens", "selected_count", "output_features"), align=16
        ),
        rt.Buffer("selected", "in", ("u32", "i32", "i64"), ("tokens", "selected_count")),
        rt.Buffer("down_weight", "in", ("bf16",), ("expert_count", "", ""), align=16),
        rt.Buffer("schedule", "in", ("u32",), ("",), align=16, at_least=True, conditional=True),
        rt.Buffer(
            "down_biases", "in", ("bf16",), ("expert_count", "input_features"), conditional=True
        ),
        rt.Buffer(
            "output", "out", ("bf16",), ("tokens", "selected_count", "input_features"), align=16
        ),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        selected: rt.ArrayT,
        down_weight: rt.ArrayT,
        schedule: rt.ArrayT | None = None,
        down_biases: rt.ArrayT | None = None,
        output: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Write each slot's down projection plus bias. A slot with no expert is not written.

        Args:
            input: bf16[tokens, selected_count, output_features], aligned to 16 bytes.
            selected: u32|i32|i64[tokens, selected_count].
            down_weight: bf16[expert_count, output_features if down_transposed else
                input_features, input_features if down_transposed else output_features], aligned
                to 16 bytes.
            schedule: u32[4 * (min(expert_count, tokens * selected_count) + (tokens *
                selected_count - min(expert_count, tokens * selected_count)) // batch_slots) +
                tokens * selected_count], or longer, aligned to 16 bytes, only when _grouped.
            down_biases: bf16[expert_count, input_features], only when down_bias.
            output: bf16[tokens, selected_count, input_features], aligned to 16 bytes, allocated
                when omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run(
            [input, selected, down_weight, schedule, down_biases, output], (), stream
        )
        return result

    def bind(
        self,
        input: rt.ArrayT,
        selected: rt.ArrayT,
        down_weight: rt.ArrayT,
        schedule: rt.ArrayT | None = None,
        down_biases: rt.ArrayT | None = None,
        output: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([input, selected, down_weight, schedule, down_biases, output], (), stream)

    def _plan(self, spec: GroupedMoe, call: rt.Call) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.selected_count, spec.output_features))
        call.expect("input", (tokens, spec.selected_count, spec.output_features))
        call.expect("selected", (tokens, spec.selected_count))
        call.expect(
            "down_weight",
            (
                spec.expert_count,
                spec.output_features if spec.down_transposed else spec.input_features,
                spec.input_features if spec.down_transposed else spec.output_features,
            ),
        )
        if call.has("schedule", spec._grouped, "_grouped"):
            call.expect(
                "schedule",
                (
                    4
                    * (
                        min(spec.expert_count, tokens * spec.selected_count)
                        + (
                            tokens * spec.selected_count
                            - min(spec.expert_count, tokens * spec.selected_count)
                        )
                        // spec.batch_slots
                    )
                    + tokens * spec.selected_count,
                ),
                needed="_grouped",
            )
        if call.has("down_biases", spec.down_bias, "down_bias"):
            call.expect("down_biases", (spec.expert_count, spec.input_features), needed="down_bias")
        call.expect("output", (tokens, spec.selected_count, spec.input_features))
        return rt.Launch(
            grid=(
                rt.ceil_div(spec.input_features, spec.tile_rows)
                * (
                    min(spec.expert_count, tokens * spec.selected_count)
                    + (
                        tokens * spec.selected_count
                        - min(spec.expert_count, tokens * spec.selected_count)
                    )
                    // spec.batch_slots
                ),
                1,
                1,
            ),
            block=(2 * spec.tile_rows, 1, 1),
            shared=spec.stages
            * (2 * (spec.tile_rows + max(8, spec.batch_slots)) * spec.tile_depth),
            overlap=True,
            values=(
                ("tokens", "i64", tokens),
                ("alpha", "f32", spec.alpha),
                ("limit", "f32", spec.limit),
                ("up_shift", "f32", spec.up_shift),
            ),
        )

    def _launch_bounds(self, spec: GroupedMoe) -> rt.Bounds:
        return (2 * spec.tile_rows, 1, 1), 256 // spec.tile_rows


class _GroupedMoe_combine(rt.Kernel[GroupedMoe]):
    """`GroupedMoe.combine`. Call it, or `bind` it."""

    _name = "combine"
    _buffers = (
        rt.Buffer(
            "input", "in", ("bf16",), ("tokens", "selected_count", "input_features"), align=16
        ),
        rt.Buffer("selected", "in", ("u32", "i32", "i64"), ("tokens", "selected_count")),
        rt.Buffer("routing", "in", ("bf16", "f32"), ("tokens", "selected_count")),
        rt.Buffer("output", "out", ("bf16",), ("tokens", "input_features")),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        selected: rt.ArrayT,
        routing: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Sum each token's projections with its routing weights.

        Args:
            input: bf16[tokens, selected_count, input_features], aligned to 16 bytes.
            selected: u32|i32|i64[tokens, selected_count].
            routing: bf16|f32[tokens, selected_count].
            output: bf16[tokens, input_features], allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run([input, selected, routing, output], (), stream)
        return result

    def bind(
        self,
        input: rt.ArrayT,
        selected: rt.ArrayT,
        routing: rt.ArrayT,
        output: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([input, selected, routing, output], (), stream)

    def _plan(self, spec: GroupedMoe, call: rt.Call) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.selected_count, spec.input_features))
        call.expect("input", (tokens, spec.selected_count, spec.input_features))
        call.expect("selected", (tokens, spec.selected_count))
        call.expect("routing", (tokens, spec.selected_count))
        call.expect("output", (tokens, spec.input_features))
        return rt.Launch(
            grid=(rt.ceil_div(tokens * spec.input_features // 8, 128), 1, 1),
            block=(128, 1, 1),
            overlap=True,
            values=(
                ("tokens", "i64", tokens),
                ("alpha", "f32", spec.alpha),
                ("limit", "f32", spec.limit),
                ("up_shift", "f32", spec.up_shift),
            ),
        )

    def _launch_bounds(self, spec: GroupedMoe) -> rt.Bounds:
        return (128, 1, 1), 0
