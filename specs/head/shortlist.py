"""Finds a head's largest logits, to rank them, or to compute them again exactly."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    InOut,
    Kernel,
    Launch,
    Out,
    bf16,
    ceil_div,
    f32,
    family,
    i32,
    i64,
    kernel,
    require,
    u32,
)

from ._head import MAX_K, Head

THREADS = 512
CHUNK = 4096
REFINED = 128
REFINE_BLOCKS = REFINED // 16


@family(template="head/shortlist.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class Shortlist(Head):
    """Selects in two steps: the best k of each chunk of logits, then the best k of those.

    A candidate is a 64-bit key, kept as two words. The kernels overlap the ones before them.
    """

    @property
    def chunks(self) -> int:
        return ceil_div(self.output_features, CHUNK)

    @property
    def words_per_rank(self) -> int:
        """A token needs k times this much workspace."""
        return 2 * self.chunks

    @property
    def refined(self) -> int:
        """The logits that `refine` computes again."""
        return REFINED

    @property
    def max_k(self) -> int:
        return min(MAX_K, self.output_features)

    def _candidates(self, tokens: int, k: int) -> InOut:
        return InOut(u32, tokens * self.words_per_rank * k, align=8, at_least=True)

    @kernel
    def collect(self, tokens: Dim, k: U32, finite_only: bool) -> Kernel:
        """Keep the k largest logits of each chunk. With `finite_only`, infinities count as NaN."""
        require(1 <= k <= MAX_K, "k is out of range.")
        return Kernel(
            logits=In(bf16 | f32, tokens, self.output_features),
            workspace=self._candidates(tokens, k),
            mask=self._mask(tokens),
            launch=Launch(grid=tokens * self.chunks, block=THREADS, resident=2, overlap=True),
        )

    @kernel
    def refine(self, tokens: Dim) -> Kernel:
        """Overwrite the largest finite logits, collected with k = `refined`, with exact ones."""
        return Kernel(
            input=self._input(tokens),
            exact_weight=self._exact_weight(),
            logits=InOut(bf16 | f32, tokens, self.output_features),
            workspace=self._candidates(tokens, REFINED),
            bias=self._bias(),
            launch=Launch(grid=tokens * REFINE_BLOCKS, block=THREADS, resident=1, overlap=True),
        )

    @kernel
    def rescore(self, tokens: Dim) -> Kernel:
        """Write the largest f32 logits, collected with k = `refined`, as exact candidates."""
        return Kernel(
            input=self._input(tokens),
            exact_weight=self._exact_weight(),
            workspace=self._candidates(tokens, REFINED),
            rescored=Out(u32, tokens * 2 * REFINED, align=8, at_least=True),
            bias=self._bias(),
            launch=Launch(grid=tokens * REFINE_BLOCKS, block=THREADS, resident=1, overlap=True),
        )

    @kernel
    def rank(self, tokens: U32, k: U32, count: U32) -> Kernel:
        """Write the k best of each token's `count` candidates, descending."""
        require(1 <= k <= min(count, self.max_k), "k is out of range.")
        return Kernel(
            candidates=In(u32, tokens * 2 * count, align=8, at_least=True),
            values=Out(f32, tokens, k),
            ids=Out(i64 | i32 | u32, tokens, k),
            launch=Launch(grid=tokens, block=THREADS, resident=1, overlap=True),
        )


EXAMPLES = {
    "few_rows": Shortlist(input_features=33, output_features=50),
    "three_chunks": Shortlist(input_features=192, output_features=8300),
    "gpt_oss": Shortlist(input_features=2880, output_features=201088),
}
