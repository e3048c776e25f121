"""The scan of a bounded head, for up to 64 tokens."""

import attrs

from mirgen.dsl import (
    Dim,
    In,
    InOut,
    Kernel,
    f32,
    family,
    kernel,
    require,
    round_up,
    rule,
    u8,
    u32,
)

from ._wide import WideHead

HEADER_WORDS = 32


@family(template="head/wide_scan.cu.j2", internal=True, options=("--fmad=false",))
@attrs.frozen(kw_only=True)
class WideScan(WideHead):
    """Takes the place of `BoundedHead.scan`, with the same codes and records.

    Its integer sums are whole, so a ceiling has the same bits in any batch. A stage has
    `stage_steps` times 32 bytes of each row.
    """

    bits: Dim
    stage_steps: Dim

    @property
    def rounding(self) -> float:
        """More than the share of its terms' magnitudes that rounding can move a logit by."""
        return (self._turns + 1) / 2**16

    @property
    def _steps(self) -> int:
        return self.input_features * self.bits // 256

    @property
    def _stage_bytes(self) -> int:
        return self.stage_steps * (32 * self._tile_rows + 64 * self.tile_tokens + 64)

    @rule
    def known_bits(self) -> bool:
        """A code has 4 bits or 8."""
        return self.bits in (4, 8)

    @rule
    def whole_copies(self) -> bool:
        """Rows are whole steps, and the block copies whole tiles of a stage at a time."""
        warps = self._threads // 32
        tiles_fit = self._tile_rows // 16 * self.stage_steps % warps == 0
        return self.input_features % 64 == 0 and warps % self.stage_steps == 0 and tiles_fit

    @kernel
    def execute(self, tokens: Dim, record_words: Dim) -> Kernel:
        """Write each row's ceiling: its estimate plus its bound, plus its bias."""
        least = HEADER_WORDS + 16 * self._steps + 3 * round_up(self.output_features, 32)
        require(tokens <= self.tile_tokens, "There are too many tokens.")
        require(record_words % 4 == 0 and record_words >= least, "The records are too short.")
        rows = round_up(self.output_features, 16)
        return Kernel(
            records=InOut(u32, tokens, record_words, align=16),
            codes=In(u8, 32 * rows * self._steps, align=16),
            row_facts=In(f32, rows, 3),
            bias=self._bias(),
            exact=self._exact(),
            launch=self._staged_launch(1, self._stage_bytes),
        )


def _example(columns: int, rows: int, bits: int) -> WideScan:
    return WideScan(
        input_features=columns,
        output_features=rows,
        bits=bits,
        tile_tokens=64,
        row_warps=4,
        token_warps=1,
        warp_tiles=2,
        stage_steps=4,
        stages=3,
        resident=2,
    )


EXAMPLES = {
    "four_bits": _example(64, 50, 4),
    "eight_bits": _example(704, 300, 8),
    "gpt_oss": _example(2880, 201088, 8),
}
