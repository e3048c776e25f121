# _wide_vector.py: written by `mirgen build`. Do not edit.
# Its spec is specs/head/wide_vector.py
"""Gives the bits that `DenseVector` gives. A stage has `pieces` times 128 bytes of each row."""

from __future__ import annotations

import functools
from typing import Final, Self

from mirgen import runtime as rt

rt.require_interface(1, __name__)


class WideVector(rt.Family):
    """Gives the bits that `DenseVector` gives. A stage has `pieces` times 128 bytes of each row."""

    _source = rt.Source.beside(__file__, "_wide_vector.cu")
    _fields = (
        "input_features",
        "output_features",
        "tile_tokens",
        "row_warps",
        "token_warps",
        "warp_tiles",
        "stages",
        "resident",
        "pieces",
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
        pieces: int,
    ) -> None:
        self.input_features: Final = self._integer("input_features", input_features, "dim")
        self.output_features: Final = self._integer("output_features", output_features, "dim")
        self.tile_tokens: Final = self._integer("tile_tokens", tile_tokens, "dim")
        self.row_warps: Final = self._integer("row_warps", row_warps, "dim")
        self.token_warps: Final = self._integer("token_warps", token_warps, "dim")
        self.warp_tiles: Final = self._integer("warp_tiles", warp_tiles, "dim")
        self.stages: Final = self._integer("stages", stages, "dim")
        self.resident: Final = self._integer("resident", resident, "dim")
        self.pieces: Final = self._integer("pieces", pieces, "dim")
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
    def _stage_bytes(self) -> int:
        return 128 * self.pieces * (self._tile_rows + self.tile_tokens)

    @functools.cached_property
    def execute(self) -> _WideVector_execute:
        """Write `weight @ input + bias`."""
        return _WideVector_execute(self)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {
            "three_shares": cls(
                input_features=328,
                output_features=150,
                tile_tokens=64,
                row_warps=2,
                token_warps=2,
                warp_tiles=2,
                stages=3,
                resident=2,
                pieces=2,
            ),
            "wide": cls(
                input_features=2888,
                output_features=35,
                tile_tokens=64,
                row_warps=2,
                token_warps=2,
                warp_tiles=2,
                stages=3,
                resident=2,
                pieces=2,
            ),
            "gpt_oss": cls(
                input_features=2880,
                output_features=201088,
                tile_tokens=64,
                row_warps=2,
                token_warps=2,
                warp_tiles=2,
                stages=3,
                resident=2,
                pieces=2,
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
            (
                (self.pieces == 1 or self.pieces == 2 or self.pieces == 4)
                and self._threads % (16 * self.pieces) == 0
            )
            and self.input_features % 8 == 0
            and (self._tile_rows % (self._threads // (8 * self.pieces)) == 0),
            "whole_copies",
            "Rows are aligned, and the block copies an even number of lines of a stage at a time.",
            "((pieces == 1 or pieces == 2 or pieces == 4) and _threads % (16 * pieces) == 0) and "
            "input_features % 8 == 0 and (_tile_rows % (_threads // (8 * pieces)) == 0)",
            pieces=self.pieces,
            _threads=self._threads,
            input_features=self.input_features,
            _tile_rows=self._tile_rows,
        )

    def _constants(self) -> rt.Constants:
        return {
            "input_features": self.input_features,
            "output_features": self.output_features,
            "tile_tokens": self.tile_tokens,
            "row_warps": self.row_warps,
            "token_warps": self.token_warps,
            "warp_tiles": self.warp_tiles,
            "stages": self.stages,
            "pieces": self.pieces,
            "warps": self._warps,
            "turns": self._turns,
            "stage_bytes": self._stage_bytes,
        }


class _WideVector_execute(rt.Kernel[WideVector]):
    """`WideVector.execute`. Call it, or `bind` it."""

    _name = "execute"
    _buffers = (
        rt.Buffer("input", "in", ("bf16",), ("tokens", "input_features"), strided=1),
        rt.Buffer("weight", "in", ("bf16",), ("output_features", "input_features"), align=16),
        rt.Buffer("output", "out", ("bf16", "f32"), ("tokens", "output_features")),
        rt.Buffer("bias", "in", ("bf16",), ("output_features",), optional=True),
        rt.Buffer("exact", "in", ("u32",), ("",), optional=True),
    )

    def __call__(
        self,
        input: rt.ArrayT,
        weight: rt.ArrayT,
        output: rt.ArrayT | None = None,
        bias: rt.ArrayT | None = None,
        exact: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.ArrayT:
        """Write `weight @ input + bias`.

        Args:
            input: bf16[tokens, input_features], any stride on 1 leading axis.
            weight: bf16[output_features, input_features], aligned to 16 bytes.
            output: bf16|f32[tokens, output_features], allocated when omitted.
            bias: bf16[output_features], optional.
            exact: u32[1], optional.
            stream: Defaults to the current stream of the arrays' library.

        Returns:
            output
        """
        result: rt.ArrayT = self._run([input, weight, output, bias, exact], (), stream)
        return result

    def bind(
        self,
        input: rt.ArrayT,
        weight: rt.ArrayT,
        output: rt.ArrayT | None = None,
        bias: rt.ArrayT | None = None,
        exact: rt.ArrayT | None = None,
        *,
        stream: rt.Stream | None = None,
    ) -> rt.Bound[rt.ArrayT]:
        """Check these arguments once, and return a cheap callable that launches on them."""
        return self._bind([input, weight, output, bias, exact], (), stream)

    def _plan(self, spec: WideVector, call: rt.Call) -> rt.Launch:
        tokens = call.infer("tokens", "input", 0, (None, spec.input_features))
        call.expect("input", (tokens, spec.input_features))
        call.expect("weight", (spec.output_features, spec.input_features))
        call.expect("output", (tokens, spec.output_features))
        call.expect("bias", (spec.output_features,))
        call.expect("exact", (1,))
        return rt.Launch(
            grid=(
                rt.ceil_div(spec.output_features, spec._tile_rows)
                * rt.ceil_div(tokens, spec.tile_tokens),
                1,
                1,
            ),
            block=(spec._threads, 1, 1),
            shared=spec.stages * spec._stage_bytes,
            overlap=True,
            values=(("tokens", "i64", tokens), ("input_stride0", "i64", call.stride("input", 0))),
        )

    def _launch_bounds(self, spec: WideVector) -> rt.Bounds:
        return (spec._threads, 1, 1), spec.resident
