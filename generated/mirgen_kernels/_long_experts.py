# _long_experts.py: written by `mirgen build`. Do not edit.
# Its spec is specs/moe/long_experts.py
"""Multiplies each expert's matrix, or pair of them, by what `ExpertRoutes.group` gave it."""

from __future__ import annotations

import functools
import math
from typing import Final, Literal, Self

from mirgen import runtime as rt

from . import enums

rt.require_interface(2, __name__)


class LongExperts(rt.Family):
    """Multiplies each expert's matrix, or pair of them, by what `ExpertRoutes.group` gave it."""

    _source = rt.Source.beside(__file__, "_long_experts.cu", architectures=("sm_90a",))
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
        "expert_count",
        "selected_count",
    )
    _kernel_names = ("multiply",)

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
        expert_count: int,
        selected_count: int,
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
        self.expert_count: Final = self._integer("expert_count", expert_count, "dim")
        self.selected_count: Final = self._integer("selected_count", selected_count, "dim")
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
        """A little more than a power of two, so that even routing leaves no stragglers."""
        return (
            48
            if self._slots // self.expert_count <= 32
            else 96
            if self._slots // self.expert_count <= 64
            else 144
        )

    @functools.cached_property
    def _tile_rows(self) -> int:
        """Where memory is the limit, smaller tiles keep it busy to the end."""
        return 128 if self.weight_bits > 4 and self.batch_slots < 144 else 256

    @functools.cached_property
    def _reads_once(self) -> bool:
        return self._slots <= self.batch_slots * self.expert_count

    @functools.cached_property
    def _uses_engine(self) -> bool:
        """Where memory is the limit, the threads' own copies are 3% faster."""
        return self.batch_slots == 144

    @functools.cached_property
    def _maps_weights(self) -> bool:
        return self._uses_engine and self.weight_format == enums.WeightFormat.row_major

    @functools.cached_property
    def _copies_units(self) -> bool:
        """The copy engine would gain nothing on small records."""
        return (
            self._uses_engine
            and (self._is_packed or (not self._in_place and self.record_bytes == 0))
        )

    @functools.cached_property
    def _stage_bytes(self) -> int:
        return rt.round_up(
            128 * self.batch_slots
            + self._tile_rows
            // 16
            * (
                2 * 64 * self.weight_bits
                + 64
                // (
                    64
                    if self.record_columns % 64 == 0
                    else 32
                    if self.record_columns % 32 == 0
                    else 16
                )
                * self.record_bytes
            ),
            1024,
        )

    @functools.cached_property
    def _other_bytes(self) -> int:
        """Results, factors, biases and barriers."""
        return 2 * self._tile_rows * (self.batch_slots + 4) + 16 * (8 + 1)

    @functools.cached_property
    def _stage_count(self) -> int:
        return min(8, (232448 - self._other_bytes) // self._stage_bytes)

    @functools.cached_property
    def _shared_bytes(self) -> int:
        return self._stage_count * self._stage_bytes + self._other_bytes

    @functools.cached_property
    def result_features(self) -> int:
        return self.output_features // (2 if self.pairing == enums.Pairing.interleaved else 1)

    @functools.cached_property
    def pays(self) -> bool:
        """With fewer slots for each expert, the weights' bytes are all that counts."""
        return (
            (self._slots > 128 and self.expert_count <= 4096)
            and self._slots >= 32 * self.expert_count
        )

    @functools.cached_property
    def multiply(self) -> _LongExperts_multiply:
        """Each row of the input serves `sharers` slots. A slot with no expert is not written."""
        return _LongExperts_multiply(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "interleaved": cls(
                input_features=200,
                weight_format=enums.WeightFormat.mxfp4,
                format_variant=0,
                weight_bits=4,
                record_columns=64,
                record_bytes=32,
                factor_bytes=0,
                output_features=304,
                token_bucket=256,
                pairing=enums.Pairing.interleaved,
                activation=enums.Activation.silu,
                alpha=1.0,
                limit=math.inf,
                up_shift=0.0,
                expert_count=2,
                selected_count=2,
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
            not self._is_ragged and self._stage_count >= 3,
            "aligned_lines",
            "The lines of a matrix in place must be aligned, and three stages must fit.",
            "not _is_ragged and _stage_count >= 3",
            _is_ragged=self._is_ragged,
            _stage_count=self._stage_count,
        )

    def _constants(self) -> rt.Constants:
        return {
            "weight_format": self.weight_format,
            "format_variant": self.format_variant,
            "weight_bits": self.weight_bits,
            "record_columns": self.record_columns,
            "pairing": self.pairing,
            "activation": self.activation,
            "batch_slots": self.batch_slots,
            "tile_rows": self._tile_rows,
            "reads_once": self._reads_once,
            "maps_weights": self._maps_weights,
            "copies_units": self._copies_units,
            "stage_count": self._stage_count,
            "shared_bytes": self._shared_bytes,
        }


class _LongExperts_multiply(rt.Kernel[LongExperts]):
    """`LongExperts.multiply`. Call it, or `bind` it."""

    _name = "multiply"
    _buffers = (
        rt.Buffer("input", "in", ("bf16", "f16"), ("inputs", "input_features"), strided=1),
        rt.Buffer("output", "out", "input", ("", "result_features")),
        rt.Buffer("schedule", "in", ("u32",), ("",), align=16, at_least=True),
        rt.Buffer("weight", "in", ("u16",), ("expert_count", "", ""), align=16, strided=2),
        rt.Buffer("bias", "in", ("u16",), ("expert_count", ""), strided=1, optional=True),
        rt.Buffer(
            "second",
            "in",
            ("u16",),
            ("expert_count", "", ""),
            align=16,
            strided=2,
            conditional=True,
        ),
        rt.Buffer(
            "second_bias",
            "in",
            ("u16",),
            ("expert_count", ""),
            strided=1,
            optional=True,
            conditional=True,
        ),
    )
    _scalars = (
        rt.Scalar("sharers", "u32", planned=True),
        rt.Scalar("bias_kind", "u32", planned=True),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        schedule: rt.ArrayT,
        weight: rt.ArrayT,
        output: rt.ArrayT | None = None,
        bias: rt.ArrayT | None = None,
        second: rt.ArrayT | None = None,
        second_bias: rt.ArrayT | None = None,
        *,
        sharers: int,
        bias_kind: int = 0,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Each row of the input serves `sharers` slots. A slot with no expert is not written.

        Args:
            input: bf16|f16[inputs, input_features], any stride on 1 leading axis.
            schedule: u32[4 * (min(expert_count, inputs * sharers) + (inputs * sharers -
                min(expert_count, inputs * sharers)) // batch_slots) + inputs * sharers], or
                longer, aligned to 16 bytes.
            weight: u16[expert_count, output_features if weight_format == row_major else
                input_features if weight_format == column_major else ceil_div(output_features,
                16), input_features if weight_format == row_major else output_features if
                weight_format == column_major else line_words], aligned to 16 bytes, any stride
                on 2 leading axes.
            output: [inputs * sharers, result_features], with the dtype of input, allocated when
                omitted.
            bias: u16[expert_count, 2 * output_features if bias_kind == 2 else output_features],
                any stride on 1 leading axis, optional.
            second: u16[expert_count, output_features if weight_format == row_major else
                input_features if weight_format == column_major else ceil_div(output_features,
                16), input_features if weight_format == row_major else output_features if
                weight_format == column_major else line_words], aligned to 16 bytes, any stride
                on 2 leading axes, only when pairing == separate.
            second_bias: u16[expert_count, 2 * output_features if bias_kind == 2 else
                output_features], any stride on 1 leading axis, only when pairing == separate,
                optional.
            sharers: u32.
            bias_kind: u32. Defaults to 0.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run(
            [input, output, schedule, weight, bias, second, second_bias],
            (sharers, bias_kind),
            stream,
        )
        return result

    def bind(
        self,
        input: rt.ArrayT,
        schedule: rt.ArrayT,
        weight: rt.ArrayT,
        output: rt.ArrayT | None = None,
        bias: rt.ArrayT | None = None,
        second: rt.ArrayT | None = None,
        second_bias: rt.ArrayT | None = None,
        *,
        sharers: int,
        bias_kind: int = 0,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [input, output, schedule, weight, bias, second, second_bias],
            (sharers, bias_kind),
            stream,
        )

    def _plan(self, spec: LongExperts, call: rt.Call, sharers: int, bias_kind: int) -> rt.Launch:
        multiprocessors = call.multiprocessors
        inputs = call.infer("inputs", "input", 0, (None, spec.input_features))
        call.expect("input", (inputs, spec.input_features))
        call.expect("output", (inputs * sharers, spec.result_features))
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
        return rt.Launch(
            grid=(
                min(
                    rt.ceil_div(
                        spec.output_features,
                        spec._tile_rows // (2 if spec.pairing == enums.Pairing.separate else 1),
                    )
                    * (
                        min(spec.expert_count, inputs * sharers)
                        + (inputs * sharers - min(spec.expert_count, inputs * sharers))
                        // spec.batch_slots
                    ),
                    multiprocessors,
                ),
                1,
                1,
            ),
            block=(512, 1, 1),
            shared=spec._shared_bytes,
            overlap=True,
            values=(
                ("columns", "i32", spec.input_features),
                ("rows", "i32", spec.output_features),
                ("features", "i32", spec.result_features),
                (
                    "row_tiles",
                    "i32",
                    rt.ceil_div(
                        spec.output_features,
                        spec._tile_rows // (2 if spec.pairing == enums.Pairing.separate else 1),
                    ),
                ),
                (
                    "batches",
                    "i32",
                    min(spec.expert_count, inputs * sharers)
                    + (inputs * sharers - min(spec.expert_count, inputs * sharers))
                    // spec.batch_slots,
                ),
                ("inputs", "i64", inputs),
                ("multiprocessors", "i64", multiprocessors),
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
            maps=(
                call.tensor_map(
                    "weight_map",
                    "weight",
                    (
                        1,
                        spec._tile_rows // (2 if spec.pairing == enums.Pairing.separate else 1),
                        64,
                    ),
                    128,
                )
                if spec._maps_weights
                else None,
                call.tensor_map(
                    "second_map",
                    "second",
                    (
                        1,
                        spec._tile_rows // (2 if spec.pairing == enums.Pairing.separate else 1),
                        64,
                    ),
                    128,
                )
                if spec._maps_weights
                else None,
            ),
        )

    def _launch_bounds(self, spec: LongExperts) -> rt.Bounds:
        return (512, 1, 1), 1
