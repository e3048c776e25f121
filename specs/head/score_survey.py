"""Turns logits, or a scan's ceilings, into scores."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    Kernel,
    Launch,
    Out,
    bool_,
    ceil_div,
    f32,
    family,
    i32,
    kernel,
    require,
    u32,
)

from ._draws import CHUNK, THREADS, Draws


@family(template="head/score_survey.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class ScoreSurvey(Draws):
    """Applies the mask, bans, bias and penalties, and notes the best of each cell and chunk.

    If it `normalizes`, it also sums each chunk's share of the softmax.
    """

    normalizes: bool = False

    def _ids(self, tokens: int, count: int, words: int) -> In:
        """A list of ids for each token, of one word each or two."""
        return In(u32, tokens, count * words, strided=1, when=count > 0)

    @kernel
    def execute(
        self,
        tokens: Dim,
        record_words: Dim,
        vocabulary: U32,
        rounding: float = 0.0,
        width: U32 = 0,
        history_words: U32 = 1,
        history_length: U32 = 0,
        prompt_length: U32 = 0,
        biases: U32 = 0,
        bias_words: U32 = 1,
        bans: U32 = 0,
        ban_words: U32 = 1,
    ) -> Kernel:
        """It reads `logits` in an exact pass, and then writes their scores to the records.

        `row_facts` and `rounding` are those of the scan, if there may have been one. A history or a
        bias then needs `marks`.
        """
        require(max(width, biases, bans) < 2**30, "A list is too long.")
        words = history_words in (1, 2) and bias_words in (1, 2) and ban_words in (1, 2)
        require(words, "An id has one word or two.")
        tables = (1 if width + biases + bans > 0 else 0) + (1 if biases > 0 else 0)
        require(self._is_pass(tokens, record_words, vocabulary), "These are not a pass's sizes.")
        return Kernel(
            records=self._records(tokens, record_words),
            rules=self._rules(tokens),
            state=self._state(tokens, vocabulary),
            marks=Out(u32, tokens, 2 * vocabulary, align=8, optional=True),
            logits=In(f32, tokens, vocabulary, optional=True),
            row_facts=In(f32, vocabulary, 3, optional=True),
            mask=In(bool_, tokens, vocabulary, strided=1, optional=True),
            history=self._ids(tokens, width, history_words),
            history_lengths=In(i32, tokens, optional=True),
            prompt_lengths=In(i32, tokens, optional=True),
            bias_ids=self._ids(tokens, biases, bias_words),
            bias_values=In(f32, tokens, biases, strided=1, when=biases > 0),
            banned_ids=self._ids(tokens, bans, ban_words),
            launch=Launch(
                grid=(ceil_div(vocabulary, CHUNK), tokens),
                block=THREADS,
                shared=4 * CHUNK * tables,
                resident=2 if self.normalizes else 4,
                overlap=True,
            ),
        )


EXAMPLES = {"plain": ScoreSurvey(), "normalizing": ScoreSurvey(normalizes=True)}
