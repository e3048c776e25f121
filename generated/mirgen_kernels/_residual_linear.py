# _residual_linear.py: written by `mirgen build`. Do not edit.
# Its spec is specs/linear/residual_linear.py
"""No kernel just ahead of it writes any of its arrays but the input."""

from __future__ import annotations

import functools
import math
from typing import Final, Literal, Self

from mirgen import runtime as rt

from . import enums

rt.require_interface(1, __name__)


class ResidualLinear(rt.Family):
    """No kernel just ahead of it writes any of its arrays but the input."""

    _source = rt.Source.beside(__file__, "_residual_linear.cu")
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
    )
    _kernel_names = ("add",)
    _tunables = (
        ("_more_rows", (0, -1, 1)),
        ("_more_depth", (0, -1, 1)),
        ("_more_stages", (0, -1, 1)),
    )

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
    def batch_slots(self) -> int:
        """The tokens that a block takes: fewer than there are, if that is what fills the card."""
        return (
            (128 if self._all_rows * self.token_bucket >= 128 * 128 * 200 else 64)
            if self.token_bucket > 64
            else self.token_bucket // 2
            if self.token_bucket > 16 and self._all_rows < 64 * 100
            else self.token_bucket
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
    def _usual_rows(self) -> int:
        """Each block reads all its tokens, so more tokens want more rows to share them."""
        return (
            (128 if self._all_rows * self.token_bucket >= 128 * 64 * 200 else 64)
            if self.token_bucket > 64
            else 32
            if self._takes_whole_rows
            else (32 if self._all_rows <= 32 * 132 else 64)
            if self.token_bucket > 16
            else 64
            if self._all_rows >= 12000
            else 32
            if self.weight_bits == 4 and (self._all_rows > 4096 or self.token_bucket > 8)
            else 16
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
        """Warps that share rows each decode them, so they do that only where it is free."""
        return (
            2
            if (self._tile_rows >= 128 and self.batch_slots == 64)
            or (self._in_place and self.batch_slots >= 64)
            else 1
        )

    @functools.cached_property
    def _warp_tiles(self) -> int:
        return (
            4
            if self._tile_rows >= 128 and self._slot_warps == 2
            else 4
            if self.batch_slots == 32
            and self._tile_rows == 64
            and (not (self._in_place or self._is_packed))
            else 1
            if self._tile_rows == (64 if self.in_order else 16) * self._slot_warps
            else 2
        )

    @functools.cached_property
    def _warps(self) -> int:
        return 4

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
        """The shared memory for stages, so that all blocks run at once and evenly if they can."""
        return (
            (
                76800
                if rt.ceil_div(self._all_rows, max(1, self._tile_rows)) > 2 * 132
                and self.token_bucket <= 64
                else 101376
            )
            - self._other_bytes
        )

    @functools.cached_property
    def _usual_units(self) -> int:
        return (
            2
            if self._takes_whole_rows
            else 4
            if 8
            * self._tile_rows
            * (12 if self._is_packed else self.weight_bits)
            * 4
            * self._split_warps
            <= 16384
            and (4 if self.weight_bits == 4 and self.token_bucket <= 16 else 3)
            * (
                rt.round_up(
                    self._tile_rows
                    // 16
                    * (
                        2 * (64 * 4 * self._split_warps) * self.weight_bits
                        + 64
                        * 4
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
                + 2 * self.batch_slots * (64 * 4 * self._split_warps)
            )
            <= self._room
            else 2
            if 8
            * self._tile_rows
            * (12 if self._is_packed else self.weight_bits)
            * 2
            * self._split_warps
            <= 16384
            and (4 if self.weight_bits == 4 and self.token_bucket <= 16 else 3)
            * (
                rt.round_up(
                    self._tile_rows
                    // 16
                    * (
                        2 * (64 * 2 * self._split_warps) * self.weight_bits
                        + 64
                        * 2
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
                + 2 * self.batch_slots * (64 * 2 * self._split_warps)
            )
            <= self._room
            else 1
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
        return (
            2
            if (self.token_bucket == self.batch_slots and self.batch_slots == 64)
            and self.weight_bits == 4
            else max(
                2,
                min(
                    8 if self.token_bucket <= 16 else 4 if self.batch_slots < 128 else 3,
                    max(
                        3,
                        rt.ceil_div(
                            self.input_features, max(1, 64 * self._step_units * self._split_warps)
                        )
                        + 1,
                    ),
                    self._room // max(1, self._stage_bytes),
                ),
            )
        )

    @functools.cached_property
    def _stage_count(self) -> int:
        return self._usual_stages + self._more_stages

    @functools.cached_property
    def _allows_early(self) -> bool:
        """The next kernel may start at once, and not just at this one's last loads."""
        return False

    @functools.cached_property
    def _reads_once(self) -> bool:
        """No other block wants a block's weights."""
        return self.token_bucket <= self.batch_slots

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
    def add(self) -> _ResidualLinear_add:
        """`scaled` is the new residual times `norm + offset`."""
        return _ResidualLinear_add(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "plain": cls(
                input_features=200,
                weight_format=enums.WeightFormat.row_major,
                format_variant=0,
                weight_bits=16,
                record_columns=64,
                record_bytes=0,
                factor_bytes=0,
                output_features=64,
                token_bucket=1,
                pairing=enums.Pairing.none,
                activation=enums.Activation.silu,
                alpha=1.0,
                limit=math.inf,
                up_shift=0.0,
                in_order=False,
            ),
            "integers": cls(
                input_features=256,
                weight_format=enums.WeightFormat.integers,
                format_variant=0,
                weight_bits=4,
                record_columns=128,
                record_bytes=32,
                factor_bytes=0,
                output_features=192,
                token_bucket=16,
                pairing=enums.Pairing.none,
                activation=enums.Activation.silu,
                alpha=1.0,
                limit=math.inf,
                up_shift=0.0,
                in_order=False,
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
        self._rule(
            self.output_features % (4 * 16) == 0,
            "whole_spans",
            "The sums of squares are read four at a time.",
            "output_features % (4 * 16) == 0",
            output_features=self.output_features,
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
            "slot_warps": self._slot_warps,
            "warp_tiles": self._warp_tiles,
            "split_warps": self._split_warps,
            "room": self._room,
            "step_units": self._step_units,
            "stage_count": self._stage_count,
            "allows_early": self._allows_early,
            "reads_once": self._reads_once,
            "shared_bytes": self._shared_bytes,
        }


class _ResidualLinear_add(rt.Kernel[ResidualLinear]):
    """`ResidualLinear.add`. Call it, or `bind` it."""

    _name = "add"
    _buffers = (
        rt.Buffer("input", "in", ("bf16", "f16"), ("tokens", "input_features"), strided=1),
        rt.Buffer("weight", "in", ("u16",), ("", ""), strided=1),
        rt.Buffer("residual", "inout", ("f32",), ("tokens", "output_features")),
        rt.Buffer("norm", "in", ("u16",), ("",)),
        rt.Buffer("bias", "in", ("u16",), ("",), optional=True),
        rt.Buffer("scaled", "out", "input", ("tokens", "output_features")),
        rt.Buffer("squares", "out", ("f32",), ("tokens", ""), align=16),
    )
    _scalars = (
        rt.Scalar("bias_kind", "u32", planned=True),
        rt.Scalar("kind", "u32", planned=True),
        rt.Scalar("offset", "f32"),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        weight: rt.ArrayT,
        residual: rt.ArrayT,
        norm: rt.ArrayT,
        bias: rt.ArrayT | None = None,
        scaled: rt.ArrayT | None = None,
        squares: rt.ArrayT | None = None,
        *,
        bias_kind: int,
        kind: int,
        offset: float,
        stream: rt.Stream | None = None,
    ) -> tuple[rt.ArrayT, rt.ArrayT]:
        """`scaled` is the new residual times `norm + offset`.

        Args:
            input: bf16|f16[tokens, input_features], any stride on 1 leading axis.
            weight: u16[output_features if weight_format == row_major else input_features if
                weight_format == column_major else ceil_div(output_features, 16), input_features
                if weight_format == row_major else output_features if weight_format ==
                column_major else line_words], any stride on 1 leading axis.
            residual: f32[tokens, output_features], changed in place.
            norm: u16[2 * output_features if kind == 2 else output_features].
            bias: u16[2 * output_features if bias_kind == 2 else output_features], optional.
            scaled: [tokens, output_features], with the dtype of input, allocated when omitted.
            squares: f32[tokens, output_features // 16], aligned to 16 bytes, allocated when
                omitted.
            bias_kind: u32.
            kind: u32.
            offset: f32.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            scaled, squares
        """
        result: tuple[rt.ArrayT, rt.ArrayT] = self._run(
            [input, weight, residual, norm, bias, scaled, squares],
            (bias_kind, kind, offset),
            stream,
        )
        return result

    def bind(
        self,
        input: rt.ArrayT,
        weight: rt.ArrayT,
        residual: rt.ArrayT,
        norm: rt.ArrayT,
        bias: rt.ArrayT | None = None,
        scaled: rt.ArrayT | None = None,
        squares: rt.ArrayT | None = None,
        *,
        bias_kind: int,
        kind: int,
        offset: float,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[tuple[rt.ArrayT, rt.ArrayT]]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [input, weight, residual, norm, bias, scaled, squares],
            (bias_kind, kind, offset),
            stream,
        )

    def _plan(self, spec: ResidualLinear, call: rt.Call, bias_kind: int, kind: int) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.input_features))
        call.require(
            tokens <= spec.batch_slots,
            "The tokens must fit one tile.",
            "tokens <= batch_slots",
            tokens=tokens,
            batch_slots=spec.batch_slots,
        )
        call.expect("input", (tokens, spec.input_features))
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
        call.expect("residual", (tokens, spec.output_features))
        call.expect("norm", (2 * spec.output_features if kind == 2 else spec.output_features,))
        call.expect("bias", (2 * spec.output_features if bias_kind == 2 else spec.output_features,))
        call.expect("scaled", (tokens, spec.output_features))
        call.expect("squares", (tokens, spec.output_features // 16))
        return rt.Launch(
            grid=(
                1,
                rt.ceil_div(
                    spec.output_features,
                    spec._tile_rows // (2 if spec.pairing == enums.Pairing.separate else 1),
                ),
                1,
            ),
            block=(spec._threads, 1, 1),
            shared=spec._shared_bytes,
            overlap=True,
            values=(
                ("columns", "i32", spec.input_features),
                ("rows", "i32", spec.output_features),
                ("tokens", "i64", tokens),
                ("input_stride0", "i64", call.stride("input", 0)),
                ("weight_stride0", "i64", call.stride("weight", 0)),
                ("alpha", "f32", spec.alpha),
                ("limit", "f32", spec.limit),
                ("up_shift", "f32", spec.up_shift),
            ),
        )

    def _launch_bounds(self, spec: ResidualLinear) -> rt.Bounds:
        return (spec._threads, 1, 1), spec._resident
