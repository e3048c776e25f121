# _medium_linear.py: written by `mirgen build`. Do not edit.
# Its spec is specs/linear/medium_linear.py
"""Multiplies tokens by up to three matrices, or by a pair. A block fills a multiprocessor."""

from __future__ import annotations

import functools
import math
from typing import Final, Literal, Self

from mirgen import runtime as rt

from . import enums

rt.require_interface(2, __name__)


class MediumLinear(rt.Family):
    """Multiplies tokens by up to three matrices, or by a pair. A block fills a multiprocessor."""

    _source = rt.Source.beside(__file__, "_medium_linear.cu", architectures=("sm_90a",))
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
        "second_features",
        "third_features",
        "tile_rows",
        "tile_tokens",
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
        second_features: int = 0,
        third_features: int = 0,
        tile_rows: int = 64,
        tile_tokens: int = 64,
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
        self.second_features: Final = self._integer("second_features", second_features, "u32")
        self.third_features: Final = self._integer("third_features", third_features, "u32")
        self.tile_rows: Final = self._integer("tile_rows", tile_rows, "dim")
        self.tile_tokens: Final = self._integer("tile_tokens", tile_tokens, "dim")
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
        return self.output_features + self.second_features + self.third_features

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
    def result_features(self) -> int:
        return self._all_rows // (1 if self.pairing == enums.Pairing.none else 2)

    @functools.cached_property
    def _is_light(self) -> bool:
        """The weights are small enough for deep stages."""
        return self.weight_bits <= 8 and (not self._is_packed)

    @functools.cached_property
    def _split_warps(self) -> int:
        """Warpgroups that the rows leave over share the columns."""
        return max(
            1, 64 * (4 if self._is_light and self.tile_tokens <= 32 else 2) // self.tile_rows
        )

    @functools.cached_property
    def _step_units(self) -> int:
        return 4 if self._is_light and self._split_warps == 1 else 2

    @functools.cached_property
    def _reads_once(self) -> bool:
        return self.token_bucket <= self.tile_tokens

    @functools.cached_property
    def _stage_bytes(self) -> int:
        return (
            rt.round_up(
                self.tile_rows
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
                1024,
            )
            + 2 * self.tile_tokens * (64 * self._step_units * self._split_warps)
        )

    @functools.cached_property
    def _other_bytes(self) -> int:
        """Factors and biases."""
        return 4 * (2 * self.tile_rows + self.tile_tokens)

    @functools.cached_property
    def _stage_count(self) -> int:
        """Each stage has two barriers."""
        return min(8, (232448 - self._other_bytes) // (self._stage_bytes + 16))

    @functools.cached_property
    def _shared_bytes(self) -> int:
        return self._stage_count * (self._stage_bytes + 16) + self._other_bytes

    @functools.cached_property
    def multiply(self) -> _MediumLinear_multiply:
        """The kernel `multiply`."""
        return _MediumLinear_multiply(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "gated": cls(
                input_features=328,
                weight_format=enums.WeightFormat.integers,
                format_variant=0,
                weight_bits=4,
                record_columns=128,
                record_bytes=32,
                factor_bytes=0,
                output_features=104,
                token_bucket=64,
                pairing=enums.Pairing.separate,
                activation=enums.Activation.silu,
                alpha=1.0,
                limit=math.inf,
                up_shift=0.0,
                second_features=104,
                third_features=0,
                tile_rows=192,
                tile_tokens=64,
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
                (self.tile_rows == 64 or self.tile_rows == 128 or self.tile_rows == 192)
                and (self.tile_tokens == 16 or self.tile_tokens == 32 or self.tile_tokens == 64)
            )
            and self._stage_count >= 2,
            "known_tile",
            "A tile has 64, 128 or 192 rows and 16, 32 or 64 tokens, and two stages must fit.",
            "((tile_rows == 64 or tile_rows == 128 or tile_rows == 192) and (tile_tokens == 16 or "
            "tile_tokens == 32 or tile_tokens == 64)) and _stage_count >= 2",
            tile_rows=self.tile_rows,
            tile_tokens=self.tile_tokens,
            _stage_count=self._stage_count,
        )
        self._rule(
            self.weight_format != enums.WeightFormat.column_major and (not self._is_ragged),
            "aligned_rows",
            "A matrix in place must have aligned rows.",
            "weight_format != column_major and (not _is_ragged)",
            weight_format=self.weight_format,
            _is_ragged=self._is_ragged,
        )

    def _constants(self) -> rt.Constants:
        return {
            "weight_format": self.weight_format,
            "format_variant": self.format_variant,
            "weight_bits": self.weight_bits,
            "record_columns": self.record_columns,
            "pairing": self.pairing,
            "activation": self.activation,
            "tile_rows": self.tile_rows,
            "tile_tokens": self.tile_tokens,
            "split_warps": self._split_warps,
            "step_units": self._step_units,
            "reads_once": self._reads_once,
            "stage_count": self._stage_count,
            "shared_bytes": self._shared_bytes,
        }


class _MediumLinear_multiply(rt.Kernel[MediumLinear]):
    """`MediumLinear.multiply`. Call it, or `bind` it."""

    _name = "multiply"
    _buffers = (
        rt.Buffer("input", "in", ("bf16", "f16"), ("tokens", "input_features"), strided=1),
        rt.Buffer("output", "out", "input", ("tokens", "result_features"), strided=1),
        rt.Buffer("weight", "in", ("u16",), ("", ""), strided=1),
        rt.Buffer("bias", "in", ("u16",), ("",), optional=True),
        rt.Buffer("second", "in", ("u16",), ("", ""), strided=1, conditional=True),
        rt.Buffer("second_bias", "in", ("u16",), ("",), optional=True, conditional=True),
        rt.Buffer("third", "in", ("u16",), ("", ""), strided=1, conditional=True),
        rt.Buffer("third_bias", "in", ("u16",), ("",), optional=True, conditional=True),
    )
    _scalars = (
        rt.Scalar("bias_kind", "u32", planned=True),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        weight: rt.ArrayT,
        output: rt.ArrayT | None = None,
        bias: rt.ArrayT | None = None,
        second: rt.ArrayT | None = None,
        second_bias: rt.ArrayT | None = None,
        third: rt.ArrayT | None = None,
        third_bias: rt.ArrayT | None = None,
        *,
        bias_kind: int = 0,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Launch `multiply`.

        Args:
            input: bf16|f16[tokens, input_features], any stride on 1 leading axis.
            weight: u16[output_features if weight_format == row_major else input_features if
                weight_format == column_major else ceil_div(output_features, 16), input_features
                if weight_format == row_major else output_features if weight_format ==
                column_major else line_words], any stride on 1 leading axis.
            output: [tokens, result_features], with the dtype of input, any stride on 1 leading
                axis, allocated when omitted.
            bias: u16[2 * output_features if bias_kind == 2 else output_features], optional.
            second: u16[second_features if weight_format == row_major else input_features if
                weight_format == column_major else ceil_div(second_features, 16), input_features
                if weight_format == row_major else second_features if weight_format ==
                column_major else line_words], any stride on 1 leading axis, only when
                second_features > 0.
            second_bias: u16[2 * second_features if bias_kind == 2 else second_features], only
                when second_features > 0, optional.
            third: u16[third_features if weight_format == row_major else input_features if
                weight_format == column_major else ceil_div(third_features, 16), input_features
                if weight_format == row_major else third_features if weight_format ==
                column_major else line_words], any stride on 1 leading axis, only when
                third_features > 0.
            third_bias: u16[2 * third_features if bias_kind == 2 else third_features], only when
                third_features > 0, optional.
            bias_kind: u32. Defaults to 0.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run(
            [input, output, weight, bias, second, second_bias, third, third_bias],
            (bias_kind,),
            stream,
        )
        return result

    def bind(
        self,
        input: rt.ArrayT,
        weight: rt.ArrayT,
        output: rt.ArrayT | None = None,
        bias: rt.ArrayT | None = None,
        second: rt.ArrayT | None = None,
        second_bias: rt.ArrayT | None = None,
        third: rt.ArrayT | None = None,
        third_bias: rt.ArrayT | None = None,
        *,
        bias_kind: int = 0,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [input, output, weight, bias, second, second_bias, third, third_bias],
            (bias_kind,),
            stream,
        )

    def _plan(self, spec: MediumLinear, call: rt.Call, bias_kind: int) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.input_features))
        call.expect("input", (tokens, spec.input_features))
        call.expect("output", (tokens, spec.result_features))
        call.expect(
            "weight",
            (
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
        call.expect("bias", (2 * spec.output_features if bias_kind == 2 else spec.output_features,))
        if call.has("second", spec.second_features > 0, "second_features > 0"):
            call.expect(
                "second",
                (
                    spec.second_features
                    if spec.weight_format == enums.WeightFormat.row_major
                    else spec.input_features
                    if spec.weight_format == enums.WeightFormat.column_major
                    else rt.ceil_div(spec.second_features, 16),
                    spec.input_features
                    if spec.weight_format == enums.WeightFormat.row_major
                    else spec.second_features
                    if spec.weight_format == enums.WeightFormat.column_major
                    else spec.line_words,
                ),
                needed="second_features > 0",
            )
        if call.has("second_bias", spec.second_features > 0, "second_features > 0"):
            call.expect(
                "second_bias",
                (2 * spec.second_features if bias_kind == 2 else spec.second_features,),
            )
        if call.has("third", spec.third_features > 0, "third_features > 0"):
            call.expect(
                "third",
                (
                    spec.third_features
                    if spec.weight_format == enums.WeightFormat.row_major
                    else spec.input_features
                    if spec.weight_format == enums.WeightFormat.column_major
                    else rt.ceil_div(spec.third_features, 16),
                    spec.input_features
                    if spec.weight_format == enums.WeightFormat.row_major
                    else spec.third_features
                    if spec.weight_format == enums.WeightFormat.column_major
                    else spec.line_words,
                ),
                needed="third_features > 0",
            )
        if call.has("third_bias", spec.third_features > 0, "third_features > 0"):
            call.expect(
                "third_bias", (2 * spec.third_features if bias_kind == 2 else spec.third_features,)
            )
        return rt.Launch(
            grid=(
                rt.ceil_div(tokens, spec.tile_tokens),
                rt.ceil_div(
                    spec.output_features,
                    spec.tile_rows // (2 if spec.pairing == enums.Pairing.separate else 1),
                )
                + (
                    rt.ceil_div(spec.second_features, spec.tile_rows)
                    + rt.ceil_div(spec.third_features, spec.tile_rows)
                    if spec.pairing == enums.Pairing.none
                    else 0
                ),
                1,
            ),
            block=(128 + 2 * spec.tile_rows * spec._split_warps, 1, 1),
            shared=spec._shared_bytes,
            overlap=True,
            values=(
                ("columns", "i32", spec.input_features),
                ("rows", "i32", spec.output_features),
                ("second_rows", "i32", spec.second_features),
                ("third_rows", "i32", spec.third_features),
                ("tokens", "i64", tokens),
                ("input_stride0", "i64", call.stride("input", 0)),
                ("output_stride0", "i64", call.stride("output", 0)),
                ("weight_stride0", "i64", call.stride("weight", 0)),
                ("second_stride0", "i64", call.stride("second", 0)),
                ("third_stride0", "i64", call.stride("third", 0)),
                ("alpha", "f32", spec.alpha),
                ("limit", "f32", spec.limit),
                ("up_shift", "f32", spec.up_shift),
            ),
        )

    def _launch_bounds(self, spec: MediumLinear) -> rt.Bounds:
        return (128 + 2 * spec.tile_rows * spec._split_warps, 1, 1), 1
