"""The steps that take one pass of tokens from their rules to their candidates."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from mirgen.arithmetic import ceil_div, round_up
from mirgen_kernels._draw import Draw
from mirgen_kernels._exact_search import ExactSearch
from mirgen_kernels._score_survey import ScoreSurvey

Scratch: TypeAlias = Callable[[str, tuple[int, ...], str], Any]

DRAW = Draw()
_EXACT_SEARCH = ExactSearch()
_SURVEYS = ScoreSurvey(), ScoreSurvey(normalizes=True)


class Search:
    """Inside a program, the arrays of a pass. specs/head/_draws.py describes them.

    Args:
        record_words: Those of a scan's records, if there may be a scan.

    Attributes:
        scanned: The `row_facts` and the `rounding` of that scan.
    """

    def __init__(
        self, scratch: Scratch, tokens: int, vocabulary: int, record_words: int = 0
    ) -> None:
        self.tokens, self.vocabulary, self._scratch = tokens, vocabulary, scratch
        words = record_words or 3 * round_up(vocabulary, 32)
        self.records = scratch("records", (tokens * words,), "u32").reshape(tokens, words)
        self.rules = scratch("rules", (tokens, DRAW.rules_words), "u32")
        words = DRAW.fixed_words + ceil_div(vocabulary, DRAW.chunk) * DRAW.chunk_words
        self.state = scratch("state", (tokens, words), "u32")
        self.marks: Any = None
        self.scanned: dict[str, Any] = {}

    @property
    def arrays(self) -> dict[str, Any]:
        """What every kernel after the scan takes."""
        arrays = {"records": self.records, "rules": self.rules, "state": self.state}
        return arrays | {"vocabulary": self.vocabulary}

    @property
    def is_exact(self) -> Any:
        """u32[1], in which `prepare` says whether the pass needs all exact logits."""
        return self.rules[0, :1]

    def prepare(self, **settings: Any) -> None:
        """This comes first. Later kernels count on it to have waited for all before it."""
        DRAW.prepare(rules=self.rules, tokens=self.tokens, vocabulary=self.vocabulary, **settings)

    def new_logits(self) -> Any:
        return self._scratch("logits", (self.tokens, self.vocabulary), "f32")

    def survey(self, logits: Any, lists: Mapping[str, Any], *, normalizes: bool = False) -> None:
        """Score the logits or the scan's ceilings, given the arguments that mark or block ids."""
        if self.scanned and (lists.get("width") or lists.get("biases")):
            self.marks = self._scratch("marks", (self.tokens, 2 * self.vocabulary), "u32")
        given = {"logits": logits, "marks": self.marks, **self.scanned, **lists}
        _SURVEYS[normalizes].execute(**self.arrays, **given)

    def among_exact_scores(self) -> None:
        _EXACT_SEARCH.tally(**self.arrays)
        _EXACT_SEARCH.gather(**self.arrays)

    def rank(self, k: int, values: Any, ids: Any, recomputed: Any = None) -> None:
        DRAW.rank(
            self.records, self.state, values, ids, recomputed, vocabulary=self.vocabulary, k=k
        )
