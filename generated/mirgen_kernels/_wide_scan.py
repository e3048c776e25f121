# _wide_scan.py: written by `mirgen build`. Do not edit.
# Its spec is specs/head/wide_scan.py
"""Takes the place of `BoundedHead.scan`, with the same codes and records."""

from __future__ import annotations

import functools
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class WideScan(rt.Family):
    """Takes the place of `BoundedHead.scan`, with the same codes and records.

    Its integer sums are whole, so a ceiling has the same bits in any batch. A stage has
    `stage_steps` times 32 bytes of each row.
    """

    _source = rt.Source.beside(__file__, "_wide_scan.cu", ("--fmad=false",))
    _fields = (
        "input_features",
        "output_features",
        "tile_tokens",
        "row_warps",
        "token_warps",
        "warp_tiles",
        "stages",
        "resident",
        "bits",
        "stage_steps",
    )
    _kernel_names = ("execute",)

    def __init__(
        self,
        *,
        input_features: int,
        output_features: int,
        tile_tokens: int,
        row_warps: int,
        token_warps: int,
        warp_tiles: int,
        stages: int,
        resident: int = 1,
        bits: int,
        stage_steps: int,
    ) -> None:
        self.input_features: Final = self._integer("input_features", input_features, "dim")
        self.output_features: Final = self._integer("output_features", output_features, "dim")
        self.tile_tokens: Final = self._integer("tile_tokens", tile_tokens, "dim")
        self.row_warps: Final = self._integer("row_warps", row_warps, "dim")
        self.token_warps: Final = self._integer("token_warps", token_warps, "dim")
        self.warp_tiles: Final = self._integer("warp_tiles", warp_tiles, "dim")
        self.stages: Final = self._integer("stages", stages, "dim")
        self.resident: Final = self._integer("resident", resident, "dim")
        self.bits: Final = self._integer("bits", bits, "dim")
        self.stage_steps: Final = self._integer("stage_steps", stage_steps, "dim")
        self._seal()

    @functools.cached_property
    def _row_bytes(self) -> int:
        return 2 * self.input_features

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
    def _tile_rows(self) -> int:
        return 16 * self.warp_tiles * self.row_warps

    @functools.cached_property
    def _threads(self) -> int:
        return 32 * self.row_warps * self.token_warps

    @functools.cached_property
    def rounding(self) -> float:
        """More than the share of its terms' magnitudes that rounding can move a logit by."""
        return (self._turns + 1) / 2 ** 16

    @functools.cached_property
    def _steps(self) -> int:
        return self.input_features * self.bits // 256

    @functools.cached_property
    def _stage_bytes(self) -> int:
        return self.stage_steps * (32 * self._tile_rows + 64 * self.tile_tokens + 64)

    @functools.cached_property
    def execute(self) -> _WideScan_execute:
        """Write each row's ceiling: its estimate plus its bound, plus its bias."""
        return _WideScan_execute(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "four_bits": cls(
                input_features=64,
                output_features=50,
                tile_tokens=64,
                row_warps=4,
                token_warps=1,
                warp_tiles=2,
                stages=3,
                resident=2,
                bits=4,
                stage_steps=4,
            ),
            "eight_bits": cls(
                input_features=704,
                output_features=300,
                tile_tokens=64,
                row_warps=4,
                token_warps=1,
                warp_tiles=2,
                stages=3,
                resident=2,
                bits=8,
                stage_steps=4,
            ),
            "gpt_oss": cls(
                input_features=2880,
                output_features=201088,
                tile_tokens=64,
                row_warps=4,
                token_warps=1,
                warp_tiles=2,
                stages=3,
                resident=2,
                bits=8,
                stage_steps=4,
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
            (self._threads <= 512 and self.warp_tiles <= 4 and (self.tile_tokens <= 64))
            and self.tile_tokens % (8 * self.token_warps) == 0
            and (self.stages >= 2 and self.stages <= 8),
            "whole_groups",
            "A warp has whole groups of 8 tokens, a block is not too large, and stages take turns.",
            "(_threads <= 512 and warp_tiles <= 4 and (tile_tokens <= 64)) and tile_tokens % (8 * "
            "token_warps) == 0 and (stages >= 2 and stages <= 8)",
            _threads=self._threads,
            warp_tiles=self.warp_tiles,
            tile_tokens=self.tile_tokens,
            token_warps=self.token_warps,
            stages=self.stages,
        )
        self._rule(
            self.bits == 4 or self.bits == 8,
            "known_bits",
            "A code has 4 bits or 8.",
            "bits == 4 or bits == 8",
            bits=self.bits,
        )
        self._rule(
            self.input_features % 64 == 0
            and self._threads // 32 % self.stage_steps == 0
            and (self._tile_rows // 16 * self.stage_steps % (self._threads // 32) == 0),
            "whole_copies",
            "Rows are whole steps, and the block copies whole tiles of a stage at a time.",
            "input_features % 64 == 0 and _threads // 32 % stage_steps == 0 and (_tile_rows // 16 "
            "* stage_steps % (_threads // 32) == 0)",
            input_features=self.input_features,
            _threads=self._threads,
            stage_steps=self.stage_steps,
            _tile_rows=self._tile_rows,
        )

    def _constants(self) -> rt.Constants:
        return {
            "output_features": self.output_features,
            "tile_tokens": self.tile_tokens,
            "row_warps": self.row_warps,
            "token_warps": self.token_warps,
            "warp_tiles": self.warp_tiles,
            "stages": self.stages,
            "bits": self.bits,
            "stage_steps": self.stage_steps,
            "steps": self._steps,
            "stage_bytes": self._stage_bytes,
        }


class _WideScan_execute(rt.Kernel[WideScan]):
    """`WideScan.execute`. Call it, or `bind` it."""

    _name = "execute"
    _buffers = (
        rt.Buffer("records", "inout", ("u32",), ("tokens", "record_words"), align=16),
        rt.Buffer("codes", "in", ("u8",), ("",), align=16),
        rt.Buffer("row_facts", "in", ("f32",), ("", "")),
        rt.Buffer("bias", "in", ("bf16",), ("output_features",), optional=True),
        rt.Buffer("exact", "in", ("u32",), ("",), optional=True),
    )

    def __call__(
        self,
        records: rt.ArrayT,
        codes: rt.ArrayT,
        row_facts: rt.ArrayT,
        bias: rt.ArrayT | None = None,
        exact: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> None:
        """Write each row's ceiling: its estimate plus its bound, plus its bias.

        Args:
            records: u32[tokens, record_words], aligned to 16 bytes, changed in place.
            codes: u8[32 * round_up(output_features, 16) * _steps], aligned to 16 bytes.
            row_facts: f32[round_up(output_features, 16), 3].
            bias: bf16[output_features], optional.
            exact: u32[1], optional.
            stream: Defaults to the current stream of the arrays' library.
        """
        self._run([records, codes, row_facts, bias, exact], (), stream)

    def bind(
        self,
        records: rt.ArrayT,
        codes: rt.ArrayT,
        row_facts: rt.ArrayT,
        bias: rt.ArrayT | None = None,
        exact: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[None]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([records, codes, row_facts, bias, exact], (), stream)

    def _plan(self, spec: WideScan, call: rt.Call) -> rt.Launch:
        tokens = call.infer("tokens", "records", 0, (None, None))
        record_words = call.infer("record_words", "records", 1, (tokens, None))
        call.require(
            tokens <= spec.tile_tokens,
            "There are too many tokens.",
            "tokens <= tile_tokens",
            tokens=tokens,
            tile_tokens=spec.tile_tokens,
        )
        call.require(
            record_words % 4 == 0
            and record_words >= 32 + 16 * spec._steps + 3 * rt.round_up(spec.output_features, 32),
            "The records are too short.",
            "record_words % 4 == 0 and record_words >= 32 + 16 * _steps + 3 * "
            "round_up(output_features, 32)",
            record_words=record_words,
            _steps=spec._steps,
            output_features=spec.output_features,
        )
        call.expect("records", (tokens, record_words))
        call.expect("codes", (32 * rt.round_up(spec.output_features, 16) * spec._steps,))
        call.expect("row_facts", (rt.round_up(spec.output_features, 16), 3))
        call.expect("bias", (spec.output_features,))
        call.expect("exact", (1,))
        return rt.Launch(
            grid=(rt.ceil_div(spec.output_features, spec._tile_rows) * 1, 1, 1),
            block=(spec._threads, 1, 1),
            shared=spec.stages * spec._stage_bytes,
            overlap=True,
            values=(
                ("tokens", "i64", tokens),
                ("record_words", "i64", record_words),
                ("rounding", "f32", spec.rounding),
            ),
        )

    def _launch_bounds(self, spec: WideScan) -> rt.Bounds:
        return (spec._threads, 1, 1), spec.resident
