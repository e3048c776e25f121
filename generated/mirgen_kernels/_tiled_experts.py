# _tiled_experts.py: written by `mirgen build`. Do not edit.
# Its spec is specs/moe/tiled_experts.py
"""Multiplies each expert's matrix, or pair of them, by the slots that select it."""

from __future__ import annotations

import functools
import math
from typing import Final, Literal, Self

from mirgen import runtime as rt

from . import enums

rt.require_interface(1, __name__)


class TiledExperts(rt.Family):
    """Multiplies each expert's matrix, or pair of them, by the slots that select it.

    With `routes_ready`, the kernel just ahead of it did not write the ids or the schedule. With
    `scaled_inputs`, each token's input counts as if multiplied by its one of `factors`.
    """

    _source = rt.Source.beside(__file__, "_tiled_experts.cu")
    _fields = (
        "input_features",
        "weight_format",
        "format_variant",
        "weight_bits",
        "record_columns",
        "record_bytes",
        "factor_bytes",
        "output_features",
        "token_bucket",
        "pairing",
        "activation",
        "alpha",
        "limit",
        "up_shift",
        "in_order",
        "_more_rows",
        "_more_depth",
        "_more_stages",
        "expert_count",
        "selected_count",
        "routes_ready",
        "scaled_inputs",
    )
    _kernel_names = ("multiply",)
    _tunables = (
        ("_more_rows", (0, -1, 1)),
        ("_more_depth", (0, -1, 1)),
        ("_more_stages", (0, -1, 1)),
    )
    _trials = "mirgen.ops.moe.trials:experts"

    def __init__(
        self,
        *,
        input_features: int,
        weight_format: enums.WeightFormat | Literal[
            "row_major", "column_major", "mxfp4", "nvfp4", "fp8", "integers", "packed"
        ] = enums.WeightFormat.row_major,
        format_variant: int = 0,
        weight_bits: int = 16,
        record_columns: int = 64,
        record_bytes: int = 0,
        factor_bytes: int = 0,
        output_features: int,
        token_bucket: int,
        pairing: enums.Pairing | Literal["none", "separate", "interleaved"] = enums.Pairing.none,
        activation: enums.Activation | Literal[
            "silu", "gelu_tanh", "clamped_silu"
        ] = enums.Activation.silu,
        alpha: float = 1.0,
        limit: float = math.inf,
        up_shift: float = 0.0,
        in_order: bool = False,
        expert_count: int,
        selected_count: int,
        routes_ready: bool = False,
        scaled_inputs: bool = False,
    ) -> None:
        self.input_features: Final = self._integer("input_features", input_features, "dim")
        self.weight_format: Final = self._choice("weight_format", weight_format, enums.WeightFormat)
        self.format_variant: Final = self._integer("format_variant", format_variant, "u32")
        self.weight_bits: Final = self._integer("weight_bits", weight_bits, "dim")
        self.record_columns: Final = self._integer("record_columns", record_columns, "dim")
        self.record_bytes: Final = self._integer("record_bytes", record_bytes, "u32")
        self.factor_bytes: Final = self._integer("factor_bytes", factor_bytes, "u32")
        self.output_features: Final = self._integer("output_features", output_features, "dim")
        self.token_bucket: Final = self._integer("token_bucket", token_bucket, "dim")
        self.pairing: Final = self._choice("pairing", pairing, enums.Pairing)
        self.activation: Final = self._choice("activation", activation, enums.Activation)
        self.alpha: Final = self._float("alpha", alpha, "f32")
        self.limit: Final = self._float("limit", limit, "f32")
        self.up_shift: Final = self._float("up_shift", up_shift, "f32")
        self.in_order: Final = self._bool("in_order", in_order)
        self._more_rows: Final = self._tunable("_more_rows")
        self._more_depth: Final = self._tunable("_more_depth")
        self._more_stages: Final = self._tunable("_more_stages")
        self.expert_count: Final = self._integer("expert_count", expert_count, "dim")
        self.selected_count: Final = self._integer("selected_count", selected_count, "dim")
        self.routes_ready: Final = self._bool("routes_ready", routes_ready)
        self.scaled_inputs: Final = self._bool("scaled_inputs", scaled_inputs)
        self._seal()

    @functools.cached_property
    def _in_place(self) -> bool:
        return (
            self.weight_format == enums.WeightFormat.row_major
            or self.weight_format == enums.WeightFormat.column_major
        )

    @functools.cached_property
    def line_words(self) -> int:
        """The length of a prepared line."""
        return (
            rt.round_up(
                2 * rt.round_up(self.input_features, 64) * self.weight_bits
                + rt.ceil_div(rt.round_up(self.input_features, 64), self.record_columns)
                * self.record_bytes
                + (
                    max(64, self.input_features * 320 // 1000 // 64 * 64)
                    if self.weight_format == enums.WeightFormat.packed
                    else self.factor_bytes
                ),
                64,
            )
            // 2
        )

    @functools.cached_property
    def _all_rows(self) -> int:
        return self.output_features

    @functools.cached_property
    def _is_packed(self) -> bool:
        return self.weight_format == enums.WeightFormat.packed

    @functools.cached_property
    def _is_ragged(self) -> bool:
        """The lines of a matrix in place are not aligned."""
        return (
            self._in_place
            and (
                self.format_variant >= 4
                or (
                    self.input_features
                    if self.weight_format == enums.WeightFormat.row_major
                    else self.output_features
                    if self.weight_format == enums.WeightFormat.column_major
                    else self.line_words
                )
                % 8
                > 0
            )
        )

    @functools.cached_property
    def _slots(self) -> int:
        return self.token_bucket * self.selected_count

    @functools.cached_property
    def batch_slots(self) -> int:
        """The slots that a block takes: enough for nearly every expert, if the routing is even."""
        return (
            1
            if self.token_bucket == 1 or (self._slots > 128 and self.expert_count > 4096)
            else 8
            if self._slots / self.expert_count <= 2
            else 16
            if self._slots / self.expert_count <= 8
            else 32
            if self._slots / self.expert_count <= 16
            else 64
            if self._slots / self.expert_count <= 32
            else 128
        )

    @functools.cached_property
    def _least_rows(self) -> int:
        return (
            64
            if self.weight_format == enums.WeightFormat.column_major or self.in_order
            else 32
            if self.pairing == enums.Pairing.separate
            else 16
        )

    @functools.cached_property
    def _takes_whole_rows(self) -> bool:
        """Many small blocks, with two deep stages, read long runs of each row of a plain matrix."""
        return False

    @functools.cached_property
    def _is_short(self) -> bool:
        """Its rows are too short for warps to share."""
        return self.input_features < 1024

    @functools.cached_property
    def _usual_rows(self) -> int:
        return (
            (64 if self.batch_slots == 1 and self.output_features <= 2048 else 128)
            if self.weight_format == enums.WeightFormat.column_major
            else (64 if self._in_place or self._is_short else 32)
            if self.batch_slots == 1
            else (128 if self._is_short and self.weight_bits == 4 else 64)
            if self.batch_slots <= 16
            else 64
            if self.batch_slots == 64 and self._in_place
            else 128
        )

    @functools.cached_property
    def _tile_rows(self) -> int:
        return (
            max(self._least_rows, self._usual_rows) << self._more_rows
            if self._more_rows >= 0
            else max(self._least_rows, self._usual_rows) >> -self._more_rows
        )

    @functools.cached_property
    def _slot_warps(self) -> int:
        return 2 if self.batch_slots == 64 and self._in_place else 1

    @functools.cached_property
    def _is_thin(self) -> bool:
        """One token's short rows of bytes are over so soon that more warps pay."""
        return (
            (self.weight_bits == 8 and (not self._is_packed))
            and self._is_short
            and (self.batch_slots == 1)
            and (not self.in_order)
        )

    @functools.cached_property
    def _warp_tiles(self) -> int:
        return (
            (4 if self._tile_rows >= 128 else 2)
            if self._slot_warps == 2
            else 1
            if self._tile_rows == (64 if self.in_order else 16) or self._is_thin
            else 2
        )

    @functools.cached_property
    def _warps(self) -> int:
        return 16 if self._is_thin else 4

    @functools.cached_property
    def _split_warps(self) -> int:
        """The warps that rows and tokens leave over share the columns."""
        return (
            1
            if self.in_order
            else max(
                1,
                self._warps // max(1, self._tile_rows // 16 // self._warp_tiles * self._slot_warps),
            )
        )

    @functools.cached_property
    def _other_bytes(self) -> int:
        """Factors and biases."""
        return 4 * (2 * self._tile_rows + self.batch_slots)

    @functools.cached_property
    def _room(self) -> int:
        return 101376 - self._other_bytes

    @functools.cached_property
    def _usual_units(self) -> int:
        return (
            (4 if self.batch_slots == 1 and self._tile_rows == 64 else 2)
            if self.in_order and self.batch_slots <= 16
            else (2 if self.batch_slots == 64 and self._tile_rows == 64 else 1)
            if self._in_place
            else (2 if self.batch_slots > 1 and self.batch_slots <= 16 else 1)
            if self._is_packed
            else 1
            if self.weight_bits == 8 and self._is_short
            else 4
            if self.batch_slots == 1
            and self.weight_bits == 4
            and self.routes_ready
            and (not self._is_short)
            else 1
            if self.batch_slots >= 64
            else 2
        )

    @functools.cached_property
    def _step_units(self) -> int:
        return (
            self._usual_units << self._more_depth
            if self._more_depth >= 0
            else self._usual_units >> -self._more_depth
        )

    @functools.cached_property
    def _stage_bytes(self) -> int:
        return (
            rt.round_up(
                self._tile_rows
                // 16
                * (
                    2 * (64 * self._step_units * self._split_warps) * self.weight_bits
                    + 64
                    * self._step_units
                    * self._split_warps
                    // (
                        64
                        if self.record_columns % 64 == 0
                        else 32
                        if self.record_columns % 32 == 0
                        else 16
                    )
                    * self.record_bytes
                ),
                128,
            )
            + 2 * self.batch_slots * (64 * self._step_units * self._split_warps)
        )

    @functools.cached_property
    def _usual_stages(self) -> int:
        """Three, or four where a stage is small."""
        return max(
            2,
            min(
                6
                if self.batch_slots == 1 and (self._in_place or self._is_packed)
                else 4
                if (self.batch_slots > 1 and self.batch_slots < 128)
                and max(1, self._stage_bytes) < (21000 if self._in_place else 14000)
                else 3,
                self._room // max(1, self._stage_bytes),
            ),
        )

    @functools.cached_property
    def _stage_count(self) -> int:
        return self._usual_stages + self._more_stages

    @functools.cached_property
    def _allows_early(self) -> bool:
        return self.batch_slots <= 16

    @functools.cached_property
    def _reads_once(self) -> bool:
        return self.batch_slots < 128

    @functools.cached_property
    def _threads(self) -> int:
        return 2 * self._tile_rows // self._warp_tiles * self._slot_warps * self._split_warps

    @functools.cached_property
    def _shared_bytes(self) -> int:
        return (
            max(
                self._stage_count * self._stage_bytes,
                4 * self._split_warps * self.batch_slots * (self._tile_rows + 4),
            )
            + self._other_bytes
        )

    @functools.cached_property
    def _resident(self) -> int:
        """Sets the registers: the sums, the operands and the addresses need about this many."""
        return max(
            1,
            min(
                4,
                65536
                // rt.round_up(
                    self._warp_tiles * max(8, self.batch_slots) // 2 // self._slot_warps
                    + (8 if self._in_place else 16) * self._warp_tiles
                    + 48,
                    32,
                )
                // self._threads,
            ),
        )

    @functools.cached_property
    def result_features(self) -> int:
        return self.output_features // (2 if self.pairing == enums.Pairing.interleaved else 1)

    @functools.cached_property
    def scheduled(self) -> bool:
        """It needs `ExpertRoutes.group`. With few slots, each block finds its own."""
        return self.batch_slots > 1 and self._slots > 128

    @functools.cached_property
    def _most_slots(self) -> int:
        return 32 if self.batch_slots == 1 or self.scheduled or self._slots <= 32 else 128

    @functools.cached_property
    def multiply(self) -> _TiledExperts_multiply:
        """Each row of the input serves `sharers` slots. A slot with no expert is not written."""
        return _TiledExperts_multiply(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "direct": cls(
                input_features=136,
                weight_format=enums.WeightFormat.mxfp4,
                format_variant=0,
                weight_bits=4,
                record_columns=64,
                record_bytes=32,
                factor_bytes=0,
                output_features=40,
                token_bucket=1,
                pairing=enums.Pairing.separate,
                activation=enums.Activation.silu,
                alpha=1.0,
                limit=math.inf,
                up_shift=0.0,
                in_order=False,
                expert_count=5,
                selected_count=2,
                routes_ready=False,
                scaled_inputs=True,
            ),
            "found": cls(
                input_features=72,
                weight_format=enums.WeightFormat.row_major,
                format_variant=0,
                weight_bits=16,
                record_columns=64,
                record_bytes=0,
                factor_bytes=0,
                output_features=24,
                token_bucket=8,
                pairing=enums.Pairing.none,
                activation=enums.Activation.silu,
                alpha=1.0,
                limit=math.inf,
                up_shift=0.0,
                in_order=False,
                expert_count=5,
                selected_count=2,
                routes_ready=False,
                scaled_inputs=False,
            ),
            "scheduled": cls(
                input_features=200,
                weight_format=enums.WeightFormat.column_major,
                format_variant=0,
                weight_bits=16,
                record_columns=64,
                record_bytes=0,
                factor_bytes=0,
                output_features=176,
                token_bucket=256,
                pairing=enums.Pairing.interleaved,
                activation=enums.Activation.clamped_silu,
                alpha=1.0,
                limit=1.0,
                up_shift=0.0,
                in_order=True,
                expert_count=2,
                selected_count=2,
                routes_ready=True,
                scaled_inputs=False,
            ),
        }

    def _check_rules(self) -> None:
        self._rule(
            self.record_columns % 16 == 0 and self.input_features <= 2 ** 26,
            "whole_operands",
            "A record covers whole operands, and a line's bytes are counted in 32 bits.",
            "record_columns % 16 == 0 and input_features <= 2 ** 26",
            record_columns=self.record_columns,
            input_features=self.input_features,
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
            self.pairing != enums.Pairing.interleaved or self.output_features % 2 == 0,
            "whole_pairs",
            "Interleaved rows come in pairs.",
            "pairing != interleaved or output_features % 2 == 0",
            pairing=self.pairing,
            output_features=self.output_features,
        )
        self._rule(
            self.token_bucket & self.token_bucket - 1 == 0
            and (self.token_bucket == 1 or self.token_bucket >= 8),
            "known_bucket",
            "A bucket is 1, or a power of two from 8 on.",
            "token_bucket & token_bucket - 1 == 0 and (token_bucket == 1 or token_bucket >= 8)",
            token_bucket=self.token_bucket,
        )
        self._rule(
            (
                self._tile_rows >= self._least_rows
                and self._step_units > 0
                and (self._stage_count > 1)
            )
            and self._threads <= 512
            and (self._shared_bytes <= 101376),
            "sound_tiles",
            "A tile must suit the format, and fit the shared memory of every card.",
            "(_tile_rows >= _least_rows and _step_units > 0 and (_stage_count > 1)) and _threads "
            "<= 512 and (_shared_bytes <= 101376)",
            _tile_rows=self._tile_rows,
            _least_rows=self._least_rows,
            _step_units=self._step_units,
            _stage_count=self._stage_count,
            _threads=self._threads,
            _shared_bytes=self._shared_bytes,
        )

    def _constants(self) -> rt.Constants:
        return {
            "weight_format": self.weight_format,
            "format_variant": self.format_variant,
            "weight_bits": self.weight_bits,
            "record_columns": self.record_columns,
            "pairing": self.pairing,
            "activation": self.activation,
            "selected_count": self.selected_count,
            "routes_ready": self.routes_ready,
            "scaled_inputs": self.scaled_inputs,
            "slots": self._slots,
            "batch_slots": self.batch_slots,
            "tile_rows": self._tile_rows,
            "slot_warps": self._slot_warps,
            "warp_tiles": self._warp_tiles,
            "split_warps": self._split_warps,
            "room": self._room,
            "step_units": self._step_units,
            "stage_count": self._stage_count,
            "allows_early": self._allows_early,
            "reads_once": self._reads_once,
            "shared_bytes": self._shared_bytes,
            "scheduled": self.scheduled,
            "most_slots": self._most_slots,
        }


class _TiledExperts_multiply(rt.Kernel[TiledExperts]):
    """`TiledExperts.multiply`. Call it, or `bind` it."""

    _name = "multiply"
    _buffers = (
        rt.Buffer("input", "in", ("bf16", "f16"), ("inputs", "input_features"), strided=1),
        rt.Buffer("selected", "in", ("u32",), ("",), any_shape=True),
        rt.Buffer("output", "out", "input", ("", "result_features")),
        rt.Buffer("schedule", "in", ("u32",), ("",), align=16, at_least=True, conditional=True),
        rt.Buffer("weight", "in", ("u16",), ("expert_count", "", ""), strided=2),
        rt.Buffer("bias", "in", ("u16",), ("expert_count", ""), strided=1, optional=True),
        rt.Buffer("second", "in", ("u16",), ("expert_count", "", ""), strided=2, conditional=True),
        rt.Buffer(
            "second_bias",
            "in",
            ("u16",),
            ("expert_count", ""),
            strided=1,
            optional=True,
            conditional=True,
        ),
        rt.Buffer("factors", "in", ("f32",), ("",), conditional=True),
    )
    _scalars = (
        rt.Scalar("sharers", "u32", planned=True),
        rt.Scalar("id_words", "u32", planned=True),
        rt.Scalar("bias_kind", "u32", planned=True),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        selected: rt.ArrayT,
        weight: rt.ArrayT,
        output: rt.ArrayT | None = None,
        schedule: rt.ArrayT | None = None,
        bias: rt.ArrayT | None = None,
        second: rt.ArrayT | None = None,
        second_bias: rt.ArrayT | None = None,
        factors: rt.ArrayT | None = None,
        *,
        sharers: int,
        id_words: int,
        bias_kind: int = 0,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Each row of the input serves `sharers` slots. A slot with no expert is not written.

        Args:
            input: bf16|f16[inputs, input_features], any stride on 1 leading axis.
            selected: u32[inputs * sharers * id_words], any shape.
            weight: u16[expert_count, output_features if weight_format == row_major else
                input_features if weight_format == column_major else ceil_div(output_features,
                16), input_features if weight_format == row_major else output_features if
                weight_format == column_major else line_words], any stride on 2 leading axes.
            output: [inputs * sharers, result_features], with the dtype of input, allocated when
                omitted.
            schedule: u32[4 * (min(expert_count, inputs * sharers) + (inputs * sharers -
                min(expert_count, inputs * sharers)) // batch_slots) + inputs * sharers], or
                longer, aligned to 16 bytes, only when scheduled.
            bias: u16[expert_count, 2 * output_features if bias_kind == 2 else output_features],
                any stride on 1 leading axis, optional.
            second: u16[expert_count, output_features if weight_format == row_major else
                input_features if weight_format == column_major else ceil_div(output_features,
                16), input_features if weight_format == row_major else output_features if
                weight_format == column_major else line_words], any stride on 2 leading axes,
                only when pairing == separate.
            second_bias: u16[expert_count, 2 * output_features if bias_kind == 2 else
                output_features], any stride on 1 leading axis, only when pairing == separate,
                optional.
            factors: f32[ceil_div(inputs * sharers, selected_count)], only when scaled_inputs.
            sharers: u32.
            id_words: u32.
            bias_kind: u32. Defaults to 0.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run(
            [input, selected, output, schedule, weight, bias, second, second_bias, factors],
            (sharers, id_words, bias_kind),
            stream,
        )
        return result

    def bind(
        self,
        input: rt.ArrayT,
        selected: rt.ArrayT,
        weight: rt.ArrayT,
        output: rt.ArrayT | None = None,
        schedule: rt.ArrayT | None = None,
        bias: rt.ArrayT | None = None,
        second: rt.ArrayT | None = None,
        second_bias: rt.ArrayT | None = None,
        factors: rt.ArrayT | None = None,
        *,
        sharers: int,
        id_words: int,
        bias_kind: int = 0,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [input, selected, output, schedule, weight, bias, second, second_bias, factors],
            (sharers, id_words, bias_kind),
            stream,
        )

    def _plan(
        self, spec: TiledExperts, call: rt.Call, sharers: int, id_words: int, bias_kind: int
    ) -> rt.Launch:
        inputs = call.infer("inputs", "input", 0, (None, spec.input_features))
        call.require(
            spec.scheduled or inputs * sharers <= spec._slots,
            "The slots must fit the bucket.",
            "scheduled or inputs * sharers <= _slots",
            scheduled=spec.scheduled,
            inputs=inputs,
            sharers=sharers,
            _slots=spec._slots,
        )
        call.expect("input", (inputs, spec.input_features))
        call.expect("selected", (inputs * sharers * id_words,))
        call.expect("output", (inputs * sharers, spec.result_features))
        if call.has("schedule", spec.scheduled, "scheduled"):
            call.expect(
                "schedule",
                (
                    4
                    * (
                        min(spec.expert_count, inputs * sharers)
                        + (inputs * sharers - min(spec.expert_count, inputs * sharers))
                        // spec.batch_slots
                    )
                    + inputs * sharers,
                ),
                needed="scheduled",
            )
        call.expect(
            "weight",
            (
                spec.expert_count,
                spec.output_features
                if spec.weight_format == enums.WeightFormat.row_major
                else spec.input_features
                if spec.weight_format == enums.WeightFormat.column_major
                else rt.ceil_div(spec.output_features, 16),
                spec.input_features
                if spec.weight_format == enums.WeightFormat.row_major
                else spec.output_features
                if spec.weight_format == enums.WeightFormat.column_major
                else spec.line_words,
            ),
        )
        call.expect(
            "bias",
            (
                spec.expert_count,
                2 * spec.output_features if bias_kind == 2 else spec.output_features,
            ),
        )
        if call.has("second", spec.pairing == enums.Pairing.separate, "pairing == separate"):
            call.expect(
                "second",
                (
                    spec.expert_count,
                    spec.output_features
                    if spec.weight_format == enums.WeightFormat.row_major
                    else spec.input_features
                    if spec.weight_format == enums.WeightFormat.column_major
                    else rt.ceil_div(spec.output_features, 16),
                    spec.input_features
                    if spec.weight_format == enums.WeightFormat.row_major
                    else spec.output_features
                    if spec.weight_format == enums.WeightFormat.column_major
                    else spec.line_words,
                ),
                needed="pairing == separate",
            )
        if call.has("second_bias", spec.pairing == enums.Pairing.separate, "pairing == separate"):
            call.expect(
                "second_bias",
                (
                    spec.expert_count,
                    2 * spec.output_features if bias_kind == 2 else spec.output_features,
                ),
            )
        if call.has("factors", spec.scaled_inputs, "scaled_inputs"):
            call.expect(
                "factors",
                (rt.ceil_div(inputs * sharers, spec.selected_count),),
                needed="scaled_inputs",
            )
        return rt.Launch(
            grid=(
                rt.ceil_div(
                    spec.output_features,
                    spec._tile_rows // (2 if spec.pairing == enums.Pairing.separate else 1),
                ),
                min(spec.expert_count, inputs * sharers)
                + (inputs * sharers - min(spec.expert_count, inputs * sharers)) // spec.batch_slots
                if spec.scheduled
                else inputs * sharers,
                1,
            ),
            block=(spec._threads, 1, 1),
            shared=spec._shared_bytes,
            overlap=True,
            values=(
                ("columns", "i32", spec.input_features),
                ("rows", "i32", spec.output_features),
                ("features", "i32", spec.result_features),
                ("experts", "i32", spec.expert_count),
                ("inputs", "i64", inputs),
                ("input_stride0", "i64", call.stride("input", 0)),
                ("weight_stride0", "i64", call.stride("weight", 0)),
                ("weight_stride1", "i64", call.stride("weight", 1)),
                ("bias_stride0", "i64", call.stride("bias", 0)),
                ("second_stride0", "i64", call.stride("second", 0)),
                ("second_stride1", "i64", call.stride("second", 1)),
                ("second_bias_stride0", "i64", call.stride("second_bias", 0)),
                ("alpha", "f32", spec.alpha),
                ("limit", "f32", spec.limit),
                ("up_shift", "f32", spec.up_shift),
            ),
        )

    def _launch_bounds(self, spec: TiledExperts) -> rt.Bounds:
        return (spec._threads, 1, 1), spec._resident
