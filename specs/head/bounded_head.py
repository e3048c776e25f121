"""A head's exact top k from a low-bit copy, by bounding each row's error."""

import math
from typing import Literal

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    InOut,
    Kernel,
    Launch,
    Out,
    ceil_div,
    f32,
    family,
    i32,
    i64,
    kernel,
    require,
    round_up,
    rule,
    tunable,
    u8,
    u16,
    u32,
)

from ._head import MAX_K, TILE_TOKENS, Head

THREADS = 256
ROUNDS = 3
MIN_SEEDS = 256
SEEDS_PER_RANK = 4
BLOCK_SEEDS = 8
HEADER_WORDS = 32


@family(template="head/bounded_head.cu.j2", internal=True, trials="mirgen.ops.head.trials:bounded")
@attrs.frozen(kw_only=True)
class BoundedHead(Head):
    """Finds the top k of up to 16 tokens with `encode`, `scan`, `seed`, `sift` and `rank`.

    They overlap, so they must run in that order, with nothing between them. They share a record
    for each token: a header, the input's codes, the seeds, each row's ceiling, and the candidates.

    `balance` holds the mean row and each column's scale. `rotation` holds, for each round and
    column, the column that it is gathered from, plus 2**15 if it changes sign. `codes` holds tiles
    of 16 rows: for each 32 bytes of a row, each of rows 0 to 7 and each 8 bytes of the 32, those 8
    bytes and then the same of the row 8 below. `row_facts` holds each row's scale, the norm of its
    error, and its own norm.
    """

    bits: Literal[4, 8]
    _tile_rows: int = tunable(16, 32)
    _scan_warps: int = tunable(4, 8, 2, 1)
    _batch: int = tunable(12, 8, 6, 4, 2, 16)
    """The 512-byte steps of a tile that a warp loads before it uses any."""

    @property
    def pass_tokens(self) -> int:
        return TILE_TOKENS

    @property
    def rounds(self) -> int:
        """The rounds of the rotation."""
        return ROUNDS

    @property
    def header_words(self) -> int:
        return HEADER_WORDS

    @property
    def padded_rows(self) -> int:
        return round_up(self.output_features, 16)

    @property
    def code_bytes(self) -> int:
        """The bytes of one row's codes."""
        return self.input_features * self.bits // 8

    @property
    def _steps(self) -> int:
        return self.code_bytes // 32

    @property
    def _seeds_start(self) -> int:
        return HEADER_WORDS + round_up(16 * self._steps, 32)

    @property
    def _ceilings_start(self) -> int:
        return self._seeds_start + 2 * SEEDS_PER_RANK * MAX_K

    @property
    def _candidates_start(self) -> int:
        return self._ceilings_start + round_up(self.output_features, 32)

    @property
    def record_words(self) -> int:
        return self._candidates_start + 2 * round_up(self.output_features, 32)

    @property
    def _row_threads(self) -> int:
        """The threads that share a row or a token, eight columns at a time."""
        return min(512, round_up(self.input_features // 8, 32))

    @property
    def _sifted(self) -> int:
        """The rows that a thread of `sift` owns, so that its blocks fill an H100 once."""
        return min(4, ceil_div(self.output_features, 256 * THREADS))

    @rule
    def whole_rotation_blocks(self) -> bool:
        """A row is rotated 64 columns at a time, in shared memory, through 15-bit indices."""
        return self.input_features % 64 == 0 and self.input_features <= 2**15

    @rule
    def sound_tiles(self) -> bool:
        """Every warp needs work, and the loads in flight must fit the registers."""
        turns = ceil_div(self._steps, self._scan_warps)
        busy = self._scan_warps == 1 or turns >= 4
        return busy and self._batch <= turns + 1 and self._batch * self._tile_rows <= 384

    def _balance(self) -> In:
        return In(f32, 2, self.input_features, align=16)

    def _rotation(self) -> In:
        return In(u16, ROUNDS, self.input_features, align=16, when=self.bits == 4)

    def _records(self, tokens: int) -> InOut:
        require(1 <= tokens <= TILE_TOKENS, "A pass takes 1 to 16 tokens.")
        return self._any_records(tokens)

    def _any_records(self, tokens: int) -> InOut:
        return InOut(u32, tokens * self.record_words, align=16, at_least=True)

    def _row_launch(self, rows: int, overlap: bool) -> Launch:
        shared = 4 * self.input_features if self.bits == 4 else 0
        return Launch(grid=rows, block=self._row_threads, shared=shared, overlap=overlap)

    def _require_rank(self, k: int) -> None:
        require(1 <= k <= min(MAX_K, self.output_features), "k is out of range.")

    @kernel
    def quantize(self) -> Kernel:
        """Centre, scale, rotate and round each row, and measure what the rounding changed."""
        return Kernel(
            source=self._exact_weight(),
            balance=self._balance(),
            rotation=self._rotation(),
            codes=Out(u8, self.padded_rows * self.code_bytes, align=16),
            row_facts=Out(f32, self.padded_rows, 3),
            launch=self._row_launch(self.padded_rows, overlap=False),
        )

    @kernel
    def encode(self, tokens: Dim, spread: float) -> Kernel:
        """Start each token's record. A rounding error counts as `spread` times two norms."""
        require(math.isfinite(spread) and spread > 0, "The spread is finite and positive.")
        return Kernel(
            input=self._input(tokens),
            balance=self._balance(),
            records=self._any_records(tokens),
            rotation=self._rotation(),
            launch=self._row_launch(tokens, overlap=True),
        )

    @kernel
    def scan(self, tokens: U32) -> Kernel:
        """Write each row's ceiling: its estimate plus its bound, plus its bias."""
        registers = self._batch * self._tile_rows // 4 + self._tile_rows + 24
        return Kernel(
            codes=In(u8, self.padded_rows * self.code_bytes, align=16),
            row_facts=In(f32, self.padded_rows, 3),
            records=self._records(tokens),
            bias=self._bias(),
            mask=self._mask(tokens),
            launch=Launch(
                grid=ceil_div(self.output_features, self._tile_rows),
                block=32 * self._scan_warps,
                resident=min(16, 2048 // registers // self._scan_warps),
                overlap=True,
            ),
        )

    @kernel
    def seed(self, tokens: Dim, k: U32) -> Kernel:
        """Compute some promising rows exactly. The k-th best is the token's threshold."""
        self._require_rank(k)
        blocks = round_up(SEEDS_PER_RANK * k, MIN_SEEDS) // BLOCK_SEEDS
        return Kernel(
            input=self._input(tokens),
            exact_weight=self._exact_weight(),
            records=self._records(tokens),
            bias=self._bias(),
            launch=Launch(grid=(blocks, tokens), block=THREADS, resident=2, overlap=True),
        )

    @kernel
    def sift(self, tokens: Dim, k: U32) -> Kernel:
        """Compute each row whose ceiling reaches the threshold, and keep it if its logit does."""
        self._require_rank(k)
        blocks = ceil_div(self.output_features, self._sifted * THREADS)
        return Kernel(
            input=self._input(tokens),
            exact_weight=self._exact_weight(),
            records=self._records(tokens),
            bias=self._bias(),
            launch=Launch(grid=blocks, block=THREADS, resident=2, overlap=True),
        )

    @kernel
    def rank(self, tokens: U32, k: U32) -> Kernel:
        """Write the k best candidates, descending, and how many rows `sift` computed."""
        self._require_rank(k)
        return Kernel(
            records=self._records(tokens),
            values=Out(f32, tokens, k),
            ids=Out(i64 | i32 | u32, tokens, k),
            recomputed=Out(i32, tokens, optional=True),
            launch=Launch(grid=tokens, block=THREADS, resident=1, overlap=True),
        )


EXAMPLES = {
    "few_rows": BoundedHead(input_features=64, output_features=50, bits=4),
    "eight_bits": BoundedHead(input_features=320, output_features=1100, bits=8),
    "gpt_oss": BoundedHead(input_features=2880, output_features=201088, bits=4),
}
