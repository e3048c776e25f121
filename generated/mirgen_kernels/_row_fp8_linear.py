# _row_fp8_linear.py: written by `mirgen build`. Do not edit.
# Its spec is specs/head/row_fp8_linear.py
"""Quantize a bf16 weight to E4M3 row by row, and multiply by it."""

from __future__ import annotations

import functools
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class RowFp8Linear(rt.Family):
    """Quantize a bf16 weight to E4M3 row by row, and multiply by it.

    With `has_residual`, what that loses is kept as signed 4-bit levels from -7 to 7, low nibble
    first, with a scale for each 128 columns. With `rounds_input`, `project` takes what
    `round_input` gives.
    """

    _source = rt.Source.beside(__file__, "_row_fp8_linear.cu")
    _fields = (
        "input_features",
        "output_features",
        "_tile_rows",
        "_batch",
        "_resident_warps",
        "has_residual",
        "rounds_input",
    )
    _kernel_names = ("quantize", "round_input", "project")
    _tunables = (
        ("_tile_rows", (16, 32)),
        ("_batch", (3, 2, 4, 5, 6, 1)),
        ("_resident_warps", (16, 24, 32, 8)),
    )
    _trials = "mirgen.ops.head.trials:row_fp8"

    def __init__(
        self,
        *,
        input_features: int,
        output_features: int,
        has_residual: bool = False,
        rounds_input: bool = False,
    ) -> None:
        self.input_features: Final = self._integer("input_features", input_features, "dim")
        self.output_features: Final = self._integer("output_features", output_features, "dim")
        self._tile_rows: Final = self._tunable("_tile_rows")
        self._batch: Final = self._tunable("_batch")
        self._resident_warps: Final = self._tunable("_resident_warps")
        self.has_residual: Final = self._bool("has_residual", has_residual)
        self.rounds_input: Final = self._bool("rounds_input", rounds_input)
        self._seal()

    @functools.cached_property
    def _row_bytes(self) -> int:
        return self.input_features

    @functools.cached_property
    def _warps(self) -> int:
        """The warps that share a tile. They take turns at 128-byte pieces of its rows.

        This fixes the order of every sum, so it is not tunable.
        """
        return min(8, rt.ceil_div(self._row_bytes, 2 * 128))

    @functools.cached_property
    def _turns(self) -> int:
        return rt.ceil_div(self._row_bytes, 128 * self._warps)

    @functools.cached_property
    def _load_registers(self) -> int:
        return self._batch * self._tile_rows * (7 if self.has_residual else 4) // 4

    @functools.cached_property
    def blocks(self) -> int:
        """The blocks of 128 columns in a row. The last may have 64."""
        return rt.ceil_div(self.input_features, 128)

    @functools.cached_property
    def quantize(self) -> _RowFp8Linear_quantize:
        """Scale each row so that its largest magnitude is 448, and round it to E4M3."""
        return _RowFp8Linear_quantize(self)

    @functools.cached_property
    def round_input(self) -> _RowFp8Linear_round_input:
        """Round the input to E4M3 with a scale for each 128 columns, and widen it to bf16."""
        return _RowFp8Linear_round_input(self)

    @functools.cached_property
    def project(self) -> _RowFp8Linear_project:
        """Multiply the quantized weight by the input, with f32 sums, and add the bias."""
        return _RowFp8Linear_project(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "plain": cls(
                input_features=64, output_features=50, has_residual=False, rounds_input=False
            ),
            "rounded": cls(
                input_features=576, output_features=21, has_residual=False, rounds_input=True
            ),
            "residual": cls(
                input_features=2368, output_features=35, has_residual=True, rounds_input=False
            ),
            "gpt_oss": cls(
                input_features=2880, output_features=201088, has_residual=True, rounds_input=False
            ),
        }

    def _check_rules(self) -> None:
        self._rule(
            self.input_features <= 2 ** 30 and self.output_features <= 2 ** 30,
            "indexable",
            "Rows and columns are counted in 32 bits.",
            "input_features <= 2 ** 30 and output_features <= 2 ** 30",
            input_features=self.input_features,
            output_features=self.output_features,
        )
        self._rule(
            (
                2048 // self._resident_warps // 7 <= self._load_registers
                and self._load_registers <= 2048 // self._resident_warps - 24
            )
            and rt.round_up(self._turns, self._batch) <= self._turns + self._turns // 6,
            "sound_tiles",
            "Batches must nearly fill a row, fit the registers, and not leave most of them idle.",
            "(2048 // _resident_warps // 7 <= _load_registers and _load_registers <= 2048 // "
            "_resident_warps - 24) and round_up(_turns, _batch) <= _turns + _turns // 6",
            _resident_warps=self._resident_warps,
            _load_registers=self._load_registers,
            _turns=self._turns,
            _batch=self._batch,
        )
        self._rule(
            self.input_features % 64 == 0,
            "whole_half_blocks",
            "A row is read 64 columns at a time.",
            "input_features % 64 == 0",
            input_features=self.input_features,
        )

    def _constants(self) -> rt.Constants:
        return {
            "input_features": self.input_features,
            "output_features": self.output_features,
            "tile_rows": self._tile_rows,
            "batch": self._batch,
            "has_residual": self.has_residual,
            "rounds_input": self.rounds_input,
            "warps": self._warps,
            "turns": self._turns,
            "blocks": self.blocks,
        }


class _RowFp8Linear_quantize(rt.Kernel[RowFp8Linear]):
    """`RowFp8Linear.quantize`. Call it, or `bind` it."""

    _name = "quantize"
    _buffers = (
        rt.Buffer("source", "in", ("bf16",), ("output_features", "input_features"), align=16),
        rt.Buffer("weight", "out", ("u8",), ("output_features", "input_features"), align=16),
        rt.Buffer("scales", "out", ("f32",), ("output_features",)),
        rt.Buffer("residual", "out", ("u8",), ("output_features", ""), align=16, conditional=True),
        rt.Buffer(
            "residual_scales", "out", ("f32",), ("output_features", "blocks"), conditional=True
        ),
    )

    def __call__(
        self,
        source: rt.ArrayT,
        weight: rt.ArrayT | None = None,
        scales: rt.ArrayT | None = None,
        residual: rt.ArrayT | None = None,
        residual_scales: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> tuple[rt.ArrayT, rt.ArrayT, rt.ArrayT | None, rt.ArrayT | None]:
        """Scale each row so that its largest magnitude is 448, and round it to E4M3.

        Args:
            source: bf16[output_features, input_features], aligned to 16 bytes.
            weight: u8[output_features, input_features], aligned to 16 bytes, allocated when
                omitted.
            scales: f32[output_features], allocated when omitted.
            residual: u8[output_features, input_features // 2], aligned to 16 bytes, only when
                has_residual, allocated when omitted.
            residual_scales: f32[output_features, blocks], only when has_residual, allocated when
                omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            weight, scales, residual, residual_scales
        """
        result: tuple[rt.ArrayT, rt.ArrayT, rt.ArrayT | None, rt.ArrayT | None] = self._run(
            [source, weight, scales, residual, residual_scales], (), stream
        )
        return result

    def bind(
        self,
        source: rt.ArrayT,
        weight: rt.ArrayT | None = None,
        scales: rt.ArrayT | None = None,
        residual: rt.ArrayT | None = None,
        residual_scales: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[tuple[rt.ArrayT, rt.ArrayT, rt.ArrayT | None, rt.ArrayT | None]]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([source, weight, scales, residual, residual_scales], (), stream)

    def _plan(self, spec: RowFp8Linear, call: rt.Call) -> rt.Launch:
        call.expect("source", (spec.output_features, spec.input_features))
        call.expect("weight", (spec.output_features, spec.input_features))
        call.expect("scales", (spec.output_features,))
        if call.has("residual", spec.has_residual, "has_residual"):
            call.expect("residual", (spec.output_features, spec.input_features // 2))
        if call.has("residual_scales", spec.has_residual, "has_residual"):
            call.expect("residual_scales", (spec.output_features, spec.blocks))
        return rt.Launch(grid=(spec.output_features, 1, 1), block=(128, 1, 1))

    def _launch_bounds(self, spec: RowFp8Linear) -> rt.Bounds:
        return (128, 1, 1), 0


class _RowFp8Linear_round_input(rt.Kernel[RowFp8Linear]):
    """`RowFp8Linear.round_input`. Call it, or `bind` it."""

    _name = "round_input"
    _buffers = (
        rt.Buffer("input", "in", ("bf16",), ("tokens", "input_features"), strided=1),
        rt.Buffer("levels", "out", ("bf16",), ("tokens", "input_features"), align=16),
        rt.Buffer("input_scales", "out", ("f32",), ("tokens", "blocks")),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        levels: rt.ArrayT | None = None,
        input_scales: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> tuple[rt.ArrayT, rt.ArrayT]:
        """Round the input to E4M3 with a scale for each 128 columns, and widen it to bf16.

        Args:
            input: bf16[tokens, input_features], any stride on 1 leading axis.
            levels: bf16[tokens, input_features], aligned to 16 bytes, allocated when omitted.
            input_scales: f32[tokens, blocks], allocated when omitted.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            levels, input_scales
        """
        result: tuple[rt.ArrayT, rt.ArrayT] = self._run([input, levels, input_scales], (), stream)
        return result

    def bind(
        self,
        input: rt.ArrayT,
        levels: rt.ArrayT | None = None,
        input_scales: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[tuple[rt.ArrayT, rt.ArrayT]]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([input, levels, input_scales], (), stream)

    def _plan(self, spec: RowFp8Linear, call: rt.Call) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.input_features))
        call.expect("input", (tokens, spec.input_features))
        call.expect("levels", (tokens, spec.input_features))
        call.expect("input_scales", (tokens, spec.blocks))
        return rt.Launch(
            grid=(rt.ceil_div(16 * tokens * spec.blocks, 128), 1, 1),
            block=(128, 1, 1),
            values=(("tokens", "i64", tokens), ("input_stride0", "i64", call.stride("input", 0))),
        )

    def _launch_bounds(self, spec: RowFp8Linear) -> rt.Bounds:
        return (128, 1, 1), 0


class _RowFp8Linear_project(rt.Kernel[RowFp8Linear]):
    """`RowFp8Linear.project`. Call it, or `bind` it."""

    _name = "project"
    _buffers = (
        rt.Buffer("input", "in", ("bf16",), ("tokens", "input_features"), strided=1),
        rt.Buffer("weight", "in", ("u8",), ("output_features", "input_features"), align=16),
        rt.Buffer("scales", "in", ("f32",), ("output_features",)),
        rt.Buffer("output", "out", ("bf16", "f32"), ("tokens", "output_features")),
        rt.Buffer("bias", "in", ("bf16",), ("output_features",), optional=True),
        rt.Buffer("residual", "in", ("u8",), ("output_features", ""), align=16, conditional=True),
        rt.Buffer(
            "residual_scales", "in", ("f32",), ("output_features", "blocks"), conditional=True
        ),
        rt.Buffer("input_scales", "in", ("f32",), ("tokens", "blocks"), conditional=True),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        weight: rt.ArrayT,
        scales: rt.ArrayT,
        output: rt.ArrayT | None = None,
        bias: rt.ArrayT | None = None,
        residual: rt.ArrayT | None = None,
        residual_scales: rt.ArrayT | None = None,
        input_scales: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Multiply the quantized weight by the input, with f32 sums, and add the bias.

        Args:
            input: bf16[tokens, input_features], any stride on 1 leading axis.
            weight: u8[output_features, input_features], aligned to 16 bytes.
            scales: f32[output_features].
            output: bf16|f32[tokens, output_features], allocated when omitted.
            bias: bf16[output_features], optional.
            residual: u8[output_features, input_features // 2], aligned to 16 bytes, only when
                has_residual.
            residual_scales: f32[output_features, blocks], only when has_residual.
            input_scales: f32[tokens, blocks], only when rounds_input.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run(
            [input, weight, scales, output, bias, residual, residual_scales, input_scales],
            (),
            stream,
        )
        return result

    def bind(
        self,
        input: rt.ArrayT,
        weight: rt.ArrayT,
        scales: rt.ArrayT,
        output: rt.ArrayT | None = None,
        bias: rt.ArrayT | None = None,
        residual: rt.ArrayT | None = None,
        residual_scales: rt.ArrayT | None = None,
        input_scales: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind(
            [input, weight, scales, output, bias, residual, residual_scales, input_scales],
            (),
            stream,
        )

    def _plan(self, spec: RowFp8Linear, call: rt.Call) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.input_features))
        call.expect("input", (tokens, spec.input_features))
        call.expect("weight", (spec.output_features, spec.input_features))
        call.expect("scales", (spec.output_features,))
        call.expect("output", (tokens, spec.output_features))
        call.expect("bias", (spec.output_features,))
        if call.has("residual", spec.has_residual, "has_residual"):
            call.expect(
                "residual", (spec.output_features, spec.input_features // 2), needed="has_residual"
            )
        if call.has("residual_scales", spec.has_residual, "has_residual"):
            call.expect(
                "residual_scales", (spec.output_features, spec.blocks), needed="has_residual"
            )
        if call.has("input_scales", spec.rounds_input, "rounds_input"):
            call.expect("input_scales", (tokens, spec.blocks), needed="rounds_input")
        return rt.Launch(
            grid=(
                rt.ceil_div(spec.output_features, spec._tile_rows) * rt.ceil_div(tokens, 16), 1, 1
            ),
            block=(32 * spec._warps, 1, 1),
            overlap=True,
            values=(("tokens", "i64", tokens), ("input_stride0", "i64", call.stride("input", 0))),
        )

    def _launch_bounds(self, spec: RowFp8Linear) -> rt.Bounds:
        return (32 * spec._warps, 1, 1), min(16, spec._resident_warps // spec._warps)
