"""The exact execution, which the others build on."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeAlias

from mirgen.ops.head.survey import Survey
from mirgen.runtime.device.place import Place
from mirgen_kernels import DenseVector
from mirgen_kernels._shortlist import Shortlist

Layout: TypeAlias = dict[str, tuple[tuple[int, ...], str]]
"""The shape and dtype of each array that an execution prepares. Saved heads hold these."""


class Work(NamedTuple):
    """The arrays of one pass, where it gets its intermediates, and the head's `Wide` kernels.

    Without those, at most 16 tokens share a pass over the weights.
    """

    x: Any
    weight: Any
    bias: Any
    scratch: Callable[[str, tuple[int, ...], str], Any]
    wide: Any = None


class Engine:
    """The kernels and prepared arrays of one execution at one shape. This one is exact.

    `logits` and `top_k` are steps of a program.
    """

    keeps_weight: ClassVar[bool] = True
    largest_k: ClassVar[int] = 1
    """`top_k` takes other steps past this."""
    pass_tokens = 64
    """`top_k` takes a longer batch in passes, so that its workspace stays bounded."""

    def __init__(self, columns: int, rows: int) -> None:
        self.columns, self.rows = columns, rows
        self.shape = {"input_features": columns, "output_features": rows}
        self.dense, self.shortlist = DenseVector(**self.shape), Shortlist(**self.shape)
        self.layout: Layout = {}
        self.arrays: dict[str, Any] = {}

    def prepare(self, weight: Any, survey: Survey, place: Place) -> None:
        """Fill `arrays` from the weight."""

    def logits(self, work: Work, output: Any) -> None:
        is_wide = work.wide and work.wide.pays_for(len(work.x))
        product = work.wide.vector(len(work.x)) if is_wide else self.dense
        product.execute(work.x, work.weight, output, work.bias)

    def top_k(self, work: Work, k: int, mask: Any, values: Any, ids: Any, recomputed: Any) -> None:
        logits = work.scratch("logits", (len(work.x), self.rows), "f32")
        self.ranked_logits(work, logits)
        keys, count = self._collect(work, logits, k, mask), self.shortlist.chunks * k
        self.shortlist.rank(keys, values, ids, tokens=len(work.x), k=k, count=count)

    def _collect(self, work: Work, logits: Any, k: int, mask: Any, *, finite: bool = False) -> Any:
        """Return the keys of the k largest logits of each chunk."""
        keys = work.scratch("keys", (len(work.x) * self.shortlist.words_per_rank * k,), "u32")
        self.shortlist.collect(logits, keys, mask, k=k, finite_only=finite)
        return keys

    def ranked_logits(self, work: Work, output: Any) -> None:
        """Write the logits that are ranked or drawn from, where there is no shortlist."""
        self.logits(work, output)
