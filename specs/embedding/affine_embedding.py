"""Embedding tables in MLX's affine quantization."""

import math
from typing import Literal

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    Kernel,
    Launch,
    Out,
    SameAs,
    bf16,
    ceil_div,
    f16,
    family,
    i32,
    i64,
    kernel,
    require,
    rule,
    u32,
)

THREADS = 128
THREAD_RUNS = 2


@family(template="embedding/affine_embedding.cu.j2")
@attrs.frozen(kw_only=True)
class AffineEmbedding:
    """Look up rows of an affine-quantized table as bf16.

    A row of the table is one little-endian bit stream, with value i at bit `i * bits`. Each
    `group_size` values share a scale and a bias.
    """

    vocab: Dim
    hidden: Dim
    group_size: Dim
    bits: Literal[2, 3, 4, 5, 6, 8]
    output_scale: float = 1.0

    @property
    def groups(self) -> int:
        """The scales, and the biases, of one row."""
        return self.hidden // self.group_size

    @property
    def words(self) -> int:
        """The 32-bit words of one row."""
        return self.hidden * self.bits // 32

    @property
    def _run(self) -> int:
        """The values that a thread decodes together. Eight make one 16-byte store."""
        return 8 if self.group_size % 8 == 0 else 1

    @rule
    def whole_groups(self) -> bool:
        """A group cannot straddle two rows."""
        return self.hidden % self.group_size == 0

    @rule
    def whole_words(self) -> bool:
        """A row must fill whole 32-bit words."""
        return self.hidden * self.bits % 32 == 0

    @rule
    def indexable(self) -> bool:
        """A row's bits are counted in 32 bits."""
        return self.hidden <= 2**27

    @rule
    def positive_scale(self) -> bool:
        """The output scale must be finite and positive."""
        return math.isfinite(self.output_scale) and self.output_scale > 0

    @kernel
    def execute(self, ids: Dim, selected_start: U32 = 0, tokens: Dim | None = None) -> Kernel:
        """Write row `selected[selected_start + t]` as `(scale * q + bias) * output_scale`.

        An id outside the table gives a row of zeros.
        """
        if tokens is None:
            tokens = ids - selected_start
        require(selected_start < ids, "selected_start must lie inside selected.")
        require(selected_start + tokens <= ids, "The tokens must lie inside selected.")
        runs = tokens * self.hidden // self._run
        return Kernel(
            weight=In(u32, self.vocab, self.words),
            scales=In(bf16 | f16, self.vocab, self.groups),
            biases=In(SameAs("scales"), self.vocab, self.groups),
            selected=In(u32 | i32 | i64, ids),
            output=Out(bf16, tokens, self.hidden),
            launch=Launch.for_elements(ceil_div(runs, THREAD_RUNS), block=THREADS),
        )


EXAMPLES = {
    "two_bits": AffineEmbedding(vocab=37, hidden=80, group_size=16, bits=2),
    "three_bits": AffineEmbedding(vocab=37, hidden=96, group_size=32, bits=3),
    "four_bits": AffineEmbedding(vocab=37, hidden=576, group_size=64, bits=4, output_scale=24.0),
    "five_bits": AffineEmbedding(vocab=37, hidden=160, group_size=8, bits=5),
    "six_bits": AffineEmbedding(vocab=37, hidden=48, group_size=24, bits=6, output_scale=0.3),
    "eight_bits": AffineEmbedding(vocab=37, hidden=256, group_size=128, bits=8),
    "odd_groups": AffineEmbedding(vocab=37, hidden=96, group_size=3, bits=5),
    "short_rows": AffineEmbedding(vocab=37, hidden=12, group_size=4, bits=8),
    "gpt_oss": AffineEmbedding(vocab=201088, hidden=2880, group_size=64, bits=4),
}
