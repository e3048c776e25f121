"""The exact output head, for up to 64 tokens at a time."""

import attrs

from mirgen.dsl import Dim, Kernel, Out, bf16, ceil_div, f32, family, kernel, rule

from ._wide import WideHead


@family(template="head/wide_vector.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class WideVector(WideHead):
    """Gives the bits that `DenseVector` gives. A stage has `pieces` times 128 bytes of each row."""

    pieces: Dim

    @property
    def _stage_bytes(self) -> int:
        return 128 * self.pieces * (self._tile_rows + self.tile_tokens)

    @rule
    def whole_copies(self) -> bool:
        """Rows are aligned, and the block copies an even number of lines of a stage at a time."""
        lines = self._threads // (8 * self.pieces)
        even = self.pieces in (1, 2, 4) and self._threads % (16 * self.pieces) == 0
        return even and self.input_features % 8 == 0 and self._tile_rows % lines == 0

    @kernel
    def execute(self, tokens: Dim) -> Kernel:
        """Write `weight @ input + bias`."""
        return Kernel(
            input=self._input(tokens),
            weight=self._exact_weight(),
            output=Out(bf16 | f32, tokens, self.output_features),
            bias=self._bias(),
            exact=self._exact(),
            launch=self._staged_launch(ceil_div(tokens, self.tile_tokens), self._stage_bytes),
        )


def _example(columns: int, rows: int) -> WideVector:
    return WideVector(
        input_features=columns,
        output_features=rows,
        tile_tokens=64,
        row_warps=2,
        token_warps=2,
        warp_tiles=2,
        pieces=2,
        stages=3,
        resident=2,
    )


EXAMPLES = {
    "three_shares": _example(328, 150),
    "wide": _example(2888, 35),
    "gpt_oss": _example(2880, 201088),
}
