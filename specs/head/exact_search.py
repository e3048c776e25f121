"""Finds a draw's candidates among exact scores."""

import attrs

from mirgen.dsl import U32, Dim, Kernel, Launch, ceil_div, family, kernel, require

from ._draws import CHUNK, THREADS, Draws


@family(template="head/exact_search.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class ExactSearch(Draws):
    """Runs `tally` and then `gather`. They do nothing in a pass that is not exact."""

    def _over(self, tokens: int, record_words: int, vocabulary: int, blocks: int) -> Kernel:
        require(self._is_pass(tokens, record_words, vocabulary), "These are not a pass's sizes.")
        return Kernel(
            records=self._records(tokens, record_words),
            rules=self._rules(tokens),
            state=self._state(tokens, vocabulary),
            launch=Launch(grid=(blocks, tokens), block=THREADS, resident=4, overlap=True),
        )

    @kernel
    def tally(self, tokens: Dim, record_words: Dim, vocabulary: U32) -> Kernel:
        """Find a threshold for the best ids, and the bin of scores in which top-p ends."""
        return self._over(tokens, record_words, vocabulary, ceil_div(vocabulary, CHUNK) + 1)

    @kernel
    def gather(self, tokens: Dim, record_words: Dim, vocabulary: U32) -> Kernel:
        """List the ids that reach the threshold, lie in that bin, or may win with their noise."""
        return self._over(tokens, record_words, vocabulary, ceil_div(vocabulary, CHUNK))
