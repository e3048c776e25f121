"""Draws from an output head under real settings, and its best token for long batches."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mirgen.bench.harness import CALLS, Bench, Result, Section, as_tensor, checking, torch
from mirgen.bench.head import TOP_K, Heads
from mirgen.ops import Execution, OutputHead
from mirgen.ops.head import draw_references as reference
from mirgen.ops.head.engines import BOUNDED
from mirgen.runtime.cuda import cupy
from mirgen.testing import assert_close, assert_same_bits
from mirgen.testing.compare import to_numpy

TOKENS = (1, 8, 64)
LONG_TOKENS = (32, 64, 256)
HISTORY, PROMPT = 4096, 2048
TOP_P, LOGPROBS = 0.9, 5
SPREADS = {"peaked": 5.0, "usual": 1.0, "flat": 0.01}
"""What the tokens are multiplied by. At 1, the logits of 2880 columns deviate by about 1."""
PENALTIES: dict[str, Any] = {
    "repetition_penalty": 1.1,
    "presence_penalty": 0.2,
    "frequency_penalty": 0.1,
}
_CUTS = "top_k", "top_p", "min_p"


class Draws:
    """Heads of one shape in each bounded execution, with tokens and histories."""

    def __init__(self, bench: Bench, columns: int, rows: int) -> None:
        self._bench, self._heads, self.rows = bench, Heads(bench, columns, rows), rows
        self.prepared = {execution: self._heads.prepare(execution) for execution in BOUNDED}
        shape = CALLS, max(LONG_TOKENS), columns
        self.x = {name: bench.normal(shape, "bf16", spread) for name, spread in SPREADS.items()}
        self.history = bench.integers(rows, (max(TOKENS), HISTORY), "i64").astype(np.int32)

    def penalties(self, tokens: int) -> dict[str, Any]:
        return PENALTIES | {"history": self.history[:tokens], "prompt_length": PROMPT}

    def sample(
        self, execution: Execution, tokens: int, spread: str = "usual", **settings: Any
    ) -> Callable[[int], object]:
        """Check a draw, and return a call of it."""
        heads, x = self.prepared[execution], self.x[spread][:, :tokens]
        with checking(f"a draw from {execution} with {', '.join(settings)}"):
            self._check(heads[0], x[0], settings)
        scratch = cupy().empty(heads[0].workspace_elements(tokens, TOP_K), np.uint32)
        settings |= {"generator": cupy().zeros(2, np.int64), "workspace": scratch}
        output = cupy().empty(tokens, np.int64)
        return lambda i: heads[i % len(heads)].sample(x[i], output, **settings)

    def _check(self, head: OutputHead[Any], x: Any, settings: dict[str, Any]) -> None:
        """The last token's draw must be that of its exact logits, with the same random numbers."""
        found = head.sample(x, generator=cupy().asarray([7, 0]), **settings)
        last, scores = len(x) - 1, _logits(head, x[-1:])[0]
        if "history" in settings:
            ids = settings["history"][last].tolist()
            scores = reference.scores(scores, prompt=ids[:PROMPT], new=ids[PROMPT:], **PENALTIES)
        cuts = {name: settings[name] for name in _CUTS if settings.get(name)}
        chances = reference.probabilities(scores, **cuts)
        right = reference.draw(chances, 7, last, scores if "top_k" in cuts else None)
        if "logprobs" in settings:
            expected = reference.log_softmax(scores)[right : right + 1]
            assert_close(found.logprobs[last:], expected, atol=float(found.error[last]) + 1e-4)
            found = found.ids
        assert_close(found[last:], [right])

    def best(self, execution: Execution, tokens: int) -> Callable[[int], object]:
        """The same for the best token."""
        heads, x = self.prepared[execution], self.x["usual"][:, :tokens]
        results = heads[0].top_k(x[0], 1)
        with checking(f"the best token of {execution}"):
            assert_same_bits(results[1][-2:, 0], _logits(heads[0], x[0, -2:]).argmax(1))
        scratch = cupy().empty(heads[0].workspace_elements(tokens, 1), np.uint32)
        return lambda i: heads[i % len(heads)].top_k(x[i], 1, *results, workspace=scratch)

    @functools.cache  # noqa: B019
    def peer(self, finish: Callable[[Any], Any], tokens: int, spread: str = "usual") -> Any:
        """Time `F.linear`, and then a choice from its logits."""
        if not torch():
            return None
        weights, x = [*map(as_tensor, self._heads.weights)], as_tensor(self.x[spread])[:, :tokens]
        linear = torch().nn.functional.linear
        return self._bench.time(
            lambda i: finish(linear(x[i], weights[i % len(weights)])), peer=True
        )


def _logits(head: OutputHead[Any], x: Any) -> Any:
    return to_numpy(head.logits(x, cupy().empty((len(x), head.output_features), np.float32)))


def _argmax(logits: Any) -> Any:
    return logits.argmax(-1)


def _multinomial(logits: Any) -> Any:
    return torch().multinomial(logits.float().softmax(-1), 1)


def _sorted_top_p(logits: Any) -> Any:
    chances, ids = logits.float().softmax(-1).sort(descending=True)
    kept = chances.masked_fill(chances.cumsum(-1) - chances >= TOP_P, 0)
    return ids.gather(-1, torch().multinomial(kept, 1))


def _name(execution: Execution, tokens: int) -> str:
    return f"{execution}, {tokens} token{'s' * (tokens > 1)}"


def run(bench: Bench, columns: int, rows: int) -> Iterator[Section]:
    """Time a head of `rows` by `columns`."""
    draws = Draws(bench, columns, rows)
    for title, results in (
        ("what a setting adds", _additions),
        ("a draw from the whole vocabulary", _whole),
        (f"top-p of {TOP_P} over the whole vocabulary", _top_p),
        ("the best token", _best),
    ):
        yield Section(f"sampling {columns} -> {rows}, {title}", [*results(bench, draws)])


def _additions(bench: Bench, draws: Draws) -> Iterator[Result]:
    additions = {
        f"penalties over {HISTORY} ids": draws.penalties(1),
        f"{LOGPROBS} log-probabilities": {"logprobs": min(LOGPROBS, draws.rows)},
        "min-p": {"min_p": 0.05},
    }
    for execution, heads in draws.prepared.items():
        for cut, k in ((f"top {TOP_K}", TOP_K), ("no top k", None)):
            without = bench.capture(draws.sample(execution, 1, top_k=k))
            for name, settings in additions.items():
                with_it = bench.capture(draws.sample(execution, 1, top_k=k, **settings))
                ours, plain = bench.time_in_turns(with_it, without)
                label = f"{_name(execution, 1)}, {cut}, {name}"
                yield Result(label, ours, heads[0].prepared_bytes, "ours without", plain)


def _whole(bench: Bench, draws: Draws) -> Iterator[Result]:
    for execution, heads in draws.prepared.items():
        for tokens in TOKENS:
            ours = bench.time(draws.sample(execution, tokens, top_k=None))
            peer = "cuBLAS bf16 + multinomial", draws.peer(_multinomial, tokens)
            yield Result(_name(execution, tokens), ours, heads[0].prepared_bytes, *peer)


def _top_p(bench: Bench, draws: Draws) -> Iterator[Result]:
    """Every exact execution takes the same steps here, from the bf16 weight."""
    execution = Execution.int8_bounded
    size = 2 * draws.rows * draws.prepared[execution][0].input_features
    for spread in SPREADS:
        for tokens in TOKENS:
            ours = bench.time(draws.sample(execution, tokens, spread, top_k=None, top_p=TOP_P))
            peer = "cuBLAS bf16 + sort", draws.peer(_sorted_top_p, tokens, spread)
            yield Result(f"{_name(execution, tokens)}, {spread} logits", ours, size, *peer)


def _best(bench: Bench, draws: Draws) -> Iterator[Result]:
    for execution, heads in draws.prepared.items():
        for tokens in (1, *LONG_TOKENS):
            ours = bench.time(draws.best(execution, tokens))
            peer = "cuBLAS bf16 + argmax", draws.peer(_argmax, tokens)
            yield Result(_name(execution, tokens), ours, heads[0].prepared_bytes, *peer)
