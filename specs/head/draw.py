"""The first and the last kernels of a draw with any settings."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    InOut,
    Kernel,
    Launch,
    Out,
    f32,
    family,
    i32,
    i64,
    kernel,
    require,
    u32,
    u64,
)

from ._draws import PASS_TOKENS, RULES_WORDS, Draws
from ._head import MAX_K

PICK_THREADS = 512
EXACT_IN_SUM = 20


@family(template="head/draw.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class Draw(Draws):
    """Turns settings into rules, and candidates into results."""

    @property
    def exact_in_sum(self) -> int:
        """A normalizer from a scan takes at least so many of the best scores exactly."""
        return EXACT_IN_SUM

    @kernel
    def prepare(
        self,
        tokens: U32,
        vocabulary: U32,
        top_k: U32,
        ranks: U32 = 1,
        exact: bool = False,
        generators: U32 = 1,
        logit_scale: float = 1.0,
        softcap: float = 0.0,
        temperature: float = 0.0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
    ) -> Kernel:
        """Write each token's rules, and move the generator on. An array takes a scalar's place.

        A `top_k` of 0 is the whole vocabulary. The best `ranks` ids are sorted in any case. The
        first word of the rules says whether the pass works from exact logits: if `exact`, or if
        some token's settings need them.
        """
        require(1 <= tokens <= PASS_TOKENS, "A pass takes 1 to 64 tokens.")
        require(1 <= ranks <= min(MAX_K, vocabulary), "The ranks are out of range.")
        require(generators in (1, tokens), "There is one generator, or one for each token.")
        return Kernel(
            rules=Out(u32, tokens, RULES_WORDS, align=16),
            generator=InOut(u64, generators, 2, optional=True),
            temperatures=In(f32, tokens, optional=True),
            top_ks=In(i32, tokens, optional=True),
            top_ps=In(f32, tokens, optional=True),
            min_ps=In(f32, tokens, optional=True),
            repetition_penalties=In(f32, tokens, optional=True),
            presence_penalties=In(f32, tokens, optional=True),
            frequency_penalties=In(f32, tokens, optional=True),
            launch=Launch(grid=1, block=PASS_TOKENS, overlap=True),
        )

    @kernel
    def pick(
        self, tokens: Dim, record_words: Dim, vocabulary: U32, best: U32 = 0, rounding: float = 0.0
    ) -> Kernel:
        """Draw from the candidates. The log-probabilities need a survey that `normalizes`.

        `row_facts` and `rounding` are those of the scan, if there was one.
        """
        require(self._is_pass(tokens, record_words, vocabulary), "These are not a pass's sizes.")
        return Kernel(
            records=self._records(tokens, record_words),
            rules=self._rules(tokens),
            state=self._state(tokens, vocabulary),
            output=Out(i64 | i32, tokens),
            marks=self._marks(tokens, vocabulary),
            row_facts=In(f32, vocabulary, 3, optional=True),
            logprobs=InOut(f32, tokens, optional=True),
            errors=InOut(f32, tokens, optional=True),
            top_ids=Out(i64, tokens, best, when=best > 0),
            top_logprobs=Out(f32, tokens, best, when=best > 0),
            launch=Launch(grid=tokens, block=PICK_THREADS, resident=1, overlap=True),
        )

    @kernel
    def rank(self, tokens: Dim, record_words: Dim, vocabulary: U32, k: U32) -> Kernel:
        """Write the k best candidates, descending, and how many rows the search computed."""
        require(1 <= k <= min(MAX_K, vocabulary), "k is out of range.")
        require(self._is_pass(tokens, record_words, vocabulary), "These are not a pass's sizes.")
        return Kernel(
            records=self._records(tokens, record_words),
            state=self._state(tokens, vocabulary),
            values=Out(f32, tokens, k),
            ids=Out(i64 | i32 | u32, tokens, k),
            recomputed=Out(i32, tokens, optional=True),
            launch=Launch(grid=tokens, block=PICK_THREADS, resident=1, overlap=True),
        )

    @kernel
    def extend(self, tokens: Dim, width: Dim) -> Kernel:
        """Append each token's id to its history, if that is neither empty nor full."""
        return Kernel(
            ids=In(i64, tokens),
            history=InOut(i32, tokens, width),
            lengths=InOut(i32, tokens),
            launch=Launch(grid=tokens, block=1, overlap=True),
        )
