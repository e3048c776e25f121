"""Finds a draw's candidates from the ceilings of a scan."""

import attrs

from mirgen.dsl import U32, Dim, Kernel, Launch, ceil_div, family, kernel, require, round_up

from ._draws import CHUNK, NOISY_SEEDS, SEEDS_PER_RANK, THREADS, Draws
from ._head import MAX_K, TILE_TOKENS, Head

BLOCK_SEEDS = 8
BLOCK_CELLS = 64


@family(template="head/bounded_search.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class BoundedSearch(Head, Draws):
    """Runs `seed` and then `sift`. They do nothing in an exact pass."""

    def _over(self, tokens: int, record_words: int, vocabulary: int, launch: Launch) -> Kernel:
        require(vocabulary == self.output_features, "The vocabulary is the weight's.")
        require(self._is_pass(tokens, record_words, vocabulary), "These are not a pass's sizes.")
        return Kernel(
            input=self._input(tokens),
            exact_weight=self._exact_weight(),
            records=self._records(tokens, record_words),
            rules=self._rules(tokens),
            state=self._state(tokens, vocabulary),
            marks=self._marks(tokens, vocabulary),
            bias=self._bias(),
            launch=launch,
        )

    @kernel
    def seed(
        self, tokens: Dim, record_words: Dim, vocabulary: U32, ranks: U32, noisy: bool
    ) -> Kernel:
        """Compute some promising rows exactly, for the scores that a candidate must reach.

        `ranks` and `noisy` say what the rules are likely to ask for, and only size the grid.
        """
        require(1 <= ranks <= MAX_K, "The ranks are out of range.")
        seeds = BLOCK_SEEDS if ranks == 1 else round_up(SEEDS_PER_RANK * ranks, THREADS)
        blocks = (seeds + (NOISY_SEEDS if noisy else 0)) // BLOCK_SEEDS
        launch = Launch(grid=(blocks, tokens), block=THREADS, resident=2, overlap=True)
        return self._over(tokens, record_words, vocabulary, launch)

    @kernel
    def sift(self, tokens: Dim, record_words: Dim, vocabulary: U32) -> Kernel:
        """Compute each row whose ceiling reaches one of those scores."""
        grid = ceil_div(vocabulary, CHUNK) * THREADS // BLOCK_CELLS, ceil_div(tokens, TILE_TOKENS)
        launch = Launch(grid=grid, block=THREADS, resident=2, overlap=True)
        return self._over(tokens, record_words, vocabulary, launch)


EXAMPLES = {
    "two_chunks": BoundedSearch(input_features=64, output_features=4200),
    "gpt_oss": BoundedSearch(input_features=2880, output_features=201088),
}
