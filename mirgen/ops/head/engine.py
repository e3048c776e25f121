"""The exact execution, which the others build on."""

from typing import Any, ClassVar, NamedTuple, TypeAlias

from mirgen.ops.head.survey import Survey
from mirgen.runtime import Stream, round_up
from mirgen.runtime.device import libraries
from mirgen.runtime.device.place import Place
from mirgen_kernels import DenseVector
from mirgen_kernels._shortlist import Shortlist

Layout: TypeAlias = dict[str, tuple[tuple[int, ...], str]]
"""The shape and dtype of each array that an execution prepares. Saved heads hold these."""


class Work(NamedTuple):
    """The checked arrays of one pass."""

    tokens: int
    x: Any
    weight: Any
    bias: Any
    workspace: Any
    stream: Stream | None

    def split(self, words: int, dtype: str) -> tuple[Any, "Work"]:
        """Take some words from the start of the workspace, and keep the rest aligned."""
        library = libraries.require_library("OutputHead", "workspace", self.workspace)
        taken = library.reinterpret(self.workspace[:words], dtype)
        return taken, self._replace(workspace=self.workspace[aligned(words) :])


def aligned(words: int) -> int:
    """Round a length of workspace up to 16 bytes."""
    return round_up(words, 4)


class Engine:
    """The kernels and prepared arrays of one execution at one shape. This one is exact."""

    keeps_weight: ClassVar[bool] = True
    pass_tokens: ClassVar[int] = 64
    """`top_k` takes a longer batch in passes, so that its workspace stays bounded."""

    def __init__(self, columns: int, rows: int) -> None:
        self.columns, self.rows = columns, rows
        self.shape = {"input_features": columns, "output_features": rows}
        self.dense, self.shortlist = DenseVector(**self.shape), Shortlist(**self.shape)
        self.layout: Layout = {}
        self.arrays: dict[str, Any] = {}

    def prepare(self, weight: Any, survey: Survey, place: Place) -> None:
        """Fill `arrays` from the weight."""

    def logits_words(self, tokens: int) -> int:
        """Return the workspace that `logits` needs."""
        return 0

    def logits(self, work: Work, output: Any) -> None:
        self.dense.execute(work.x, work.weight, output, work.bias, stream=work.stream)

    def top_k_words(self, tokens: int, k: int) -> int:
        """Return the workspace that `top_k` needs. It grows with both arguments."""
        selecting = tokens * self.shortlist.words_per_rank * k
        return aligned(tokens * self.rows) + max(self.logits_words(tokens), selecting)

    def top_k(self, work: Work, k: int, mask: Any, values: Any, ids: Any, recomputed: Any) -> None:
        logits, work = work.split(work.tokens * self.rows, "f32")
        self._ranked_logits(work, logits)
        shortlist, keys, stream = self.shortlist, work.workspace, work.stream
        shortlist.collect(logits, keys, mask, k=k, finite_only=False, stream=stream)
        count = shortlist.chunks * k
        shortlist.rank(keys, values, ids, tokens=work.tokens, k=k, count=count, stream=stream)

    def _ranked_logits(self, work: Work, output: Any) -> None:
        """Write the logits that `top_k` ranks."""
        self.logits(work, output)
