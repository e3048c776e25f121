"""What the kernels of a draw share: the arrays of a pass, each with a row for every token."""

import attrs

from mirgen.dsl import In, InOut, ceil_div, round_up, u32

from ._head import MAX_K

PASS_TOKENS = 64
THREADS = 256
CELL = 16
CHUNK = THREADS * CELL
RULES_WORDS = 16
SEEDS_PER_RANK = 4
NOISY_SEEDS = 24
PROGRESS_WORDS = 16
TABLE_WORDS = 2 * (SEEDS_PER_RANK * MAX_K + NOISY_SEEDS)
CHUNK_WORDS = 12 + 4 * THREADS


@attrs.frozen(kw_only=True)
class Draws:
    """A pass is `Draw.prepare`, a product or a scan, `ScoreSurvey`, a search, and `Draw.pick`.

    `rules` holds a token's settings, and `state` what the kernels learn. A row of `records` ends
    with a value for each id, and then room for as many candidates. Before those, it has what
    `BoundedHead` keeps there. `marks` holds two words for each id that a setting changes.

    The vocabulary is an argument, so one compile serves every head.
    """

    @property
    def pass_tokens(self) -> int:
        return PASS_TOKENS

    @property
    def rules_words(self) -> int:
        return RULES_WORDS

    @property
    def chunk(self) -> int:
        """The ids of one block."""
        return CHUNK

    @property
    def fixed_words(self) -> int:
        """A token's state has these, and `chunk_words` for each chunk."""
        return PROGRESS_WORDS + TABLE_WORDS

    @property
    def chunk_words(self) -> int:
        return CHUNK_WORDS

    def _is_pass(self, tokens: int, record_words: int, vocabulary: int) -> bool:
        """A pass has up to 64 tokens, and a record three words for each id."""
        fits = record_words % 4 == 0 and record_words >= 3 * round_up(vocabulary, 32)
        return fits and tokens <= PASS_TOKENS and 1 <= vocabulary <= 2**30

    def _rules(self, tokens: int) -> In:
        return In(u32, tokens, RULES_WORDS, align=16)

    def _state(self, tokens: int, vocabulary: int) -> InOut:
        words = self.fixed_words + ceil_div(vocabulary, CHUNK) * CHUNK_WORDS
        return InOut(u32, tokens, words, align=16)

    def _records(self, tokens: int, record_words: int) -> InOut:
        return InOut(u32, tokens, record_words, align=16)

    def _marks(self, tokens: int, vocabulary: int) -> In:
        return In(u32, tokens, 2 * vocabulary, align=8, optional=True)
