"""Finds a head's largest logits, to rank them or to compute them again exactly."""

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

from ._head import TILE_ROWS, Head

THREADS = 512
CHUNK = 4096
REFINED = 128
MAX_K = 1024


@family(template="shortlist.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class Shortlist(Head):
    """Selects in two steps: the best k of each chunk of logits, then the best k of those.

    A candidate is a 64-bit key, kept as two words of the workspace.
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
            launch=Launch(grid=tokens * self.chunks, block=THREADS, resident=1),
        )

    @kernel
    def refine(self, tokens: Dim) -> Kernel:
        """Overwrite the largest finite logits, collected with k = `refined`, with exact ones."""
        return Kernel(
            input=In(bf16, tokens, self.input_features, strided=1),
            exact_weight=In(bf16, self.output_features, self.input_features, align=16),
            logits=InOut(bf16 | f32, tokens, self.output_features),
            workspace=self._candidates(tokens, REFINED),
            launch=Launch(grid=tokens * (REFINED // TILE_ROWS), block=THREADS, resident=1),
        )

    @kernel
    def rank(self, tokens: Dim, k: U32) -> Kernel:
        """Write the k largest logits and their ids, descending, with ties to the lower id."""
        require(1 <= k <= self.max_k, "k is out of range.")
        return Kernel(
            logits=In(f32, tokens, self.output_features),
            workspace=self._candidates(tokens, k),
            values=Out(f32, tokens, k),
            ids=Out(i64 | i32 | u32, tokens, k),
            launch=Launch(grid=tokens, block=THREADS, resident=1),
        )


EXAMPLES = {
    "few_rows": Shortlist(input_features=33, output_features=50),
    "three_chunks": Shortlist(input_features=192, output_features=8300),
    "gpt_oss": Shortlist(input_features=2880, output_features=201088),
}
