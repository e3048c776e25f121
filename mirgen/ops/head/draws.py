"""A draw with any settings, as steps of a program."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple

from mirgen.ops.common import Batch
from mirgen.ops.head.bounded import Bounded
from mirgen.ops.head.engine import Work
from mirgen.ops.head.search import DRAW, Search
from mirgen.ops.head.settings import Checked, Settings
from mirgen.runtime import ArrayT
from mirgen_kernels._sampler import Sampler

# The seeds' grid is made for this k where each token has its own. A larger one takes more turns.
_LIKELY_K = 64


class Sample(NamedTuple, Generic[ArrayT]):
    """What `OutputHead.sample` returns when it is given `logprobs=n`.

    Attributes:
        ids: [tokens], the draws.
        logprobs: f32[tokens], theirs.
        top_ids: i64[tokens, n], the best ids in descending order. None if n is 0.
        top_logprobs: f32[tokens, n], theirs.
        error: f32[tokens], the most by which a token's log-probabilities are off, all by the same
            amount, beside f32's rounding. It is 0 unless the normalizer came from a scan.
    """

    ids: ArrayT
    logprobs: ArrayT
    top_ids: ArrayT | None
    top_logprobs: ArrayT | None
    error: ArrayT


class Source(NamedTuple):
    """Where the logits come from.

    Attributes:
        sampler: Has their scale and softcap.
        logits: Writes all those of some tokens, in f32.
        scan: A bounded engine that can spare most of them, and its arrays.
    """

    vocabulary: int
    sampler: Sampler
    logits: Callable[[Any, Any], object]
    scan: tuple[Bounded, Work] | None = None


def draw(batch: Batch, source: Source, settings: Settings, output: Any) -> Any:
    """Return the ids or, with `logprobs`, the fields of a `Sample`."""
    checked = Checked(batch, source.vocabulary, settings)
    best = checked.logprobs
    outputs = {"output": batch.output("output", output, "i64|i32")}
    if best is not None:
        outputs["logprobs"] = batch.output("logprobs", None, "f32")
        if best:
            outputs["top_ids"] = batch.output("top_ids", None, "i64", n=best)
            outputs["top_logprobs"] = batch.output("top_logprobs", None, "f32", n=best)
        outputs["errors"] = batch.output("error", None, "f32")
    for x, rules, lists, *own in checked.passes(DRAW.pass_tokens, *outputs.values()):
        search = _search(batch, x, source, checked, rules, lists, best or 1)
        results = dict(zip(outputs, own, strict=True))
        DRAW.pick(**search.arrays, **search.scanned, **results, marks=search.marks, best=best or 0)
    if best is None:
        return batch.results[0]
    ids, logprobs, *top, error = batch.results
    return ids, logprobs, *(top or (None, None)), error


def rank(batch: Batch, source: Source, settings: Settings, k: int) -> tuple[Any, Any]:
    """Return the k best scores, after the bias and the penalties, and their ids."""
    checked = Checked(batch, source.vocabulary, settings._replace(temperature=0))
    results = batch.output("values", None, "f32", k=k), batch.output("ids", None, "i64", k=k)
    for x, rules, lists, values, ids in checked.passes(DRAW.pass_tokens, *results):
        _search(batch, x, source, checked, rules, lists, k).rank(k, values, ids)
    return results


def _search(
    batch: Batch,
    x: Any,
    source: Source,
    checked: Checked,
    rules: dict[str, Any],
    lists: dict[str, Any],
    ranks: int,
) -> Search:
    normalizes = checked.logprobs is not None
    rules = rules | {"logit_scale": source.sampler.logit_scale, "softcap": source.sampler.softcap}
    if source.scan is None or checked.needs_all:
        search = Search(batch.scratch, len(x), source.vocabulary)
        search.prepare(**rules, ranks=ranks, exact=True)
        source.logits(x, logits := search.new_logits())
        search.survey(logits, lists, normalizes=normalizes)
        search.among_exact_scores()
        return search

    engine, work = source.scan[0], source.scan[1]._replace(x=x)
    search, either, logits = engine.new_search(work), checked.needs_all is None, None
    if normalizes:
        ranks = min(max(ranks, DRAW.exact_in_sum), source.vocabulary)
    search.prepare(**rules, ranks=ranks)
    engine.scan(work, search, may_skip=either, alike=normalizes)
    if either:
        product, logits = work.wide.vector(len(x)), search.new_logits()
        product.execute(x, work.weight, logits, work.bias, search.is_exact)
    search.survey(logits, lists, normalizes=normalizes)
    likely = _LIKELY_K if checked.top_k is None else checked.top_k
    engine.among_ceilings(work, search, max(ranks, likely), noisy=not checked.top_k)
    if either:
        search.among_exact_scores()
    return search
