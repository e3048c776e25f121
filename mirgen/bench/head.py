"""The output head: every execution, at 1, 8 and 16 tokens."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mirgen.bench.harness import CALLS, Bench, Result, Section, as_tensor, checking, torch
from mirgen.ops import Execution, OutputHead, references
from mirgen.ops.head import references as head_references
from mirgen.ops.head.engines import BOUNDED
from mirgen.runtime.cuda import cupy
from mirgen.testing import assert_close, assert_same_bits
from mirgen.testing.compare import to_numpy
from mirgen_kernels import BlockFp8Linear

TOKENS = (1, 8, 16)
TOP_K = 50
_CHECKED_ROWS = 1024
# Their `logits` are those of bf16.
_EXACT_LOGITS = (Execution.auto_refined, *BOUNDED)

Prepared = list[OutputHead[Any]]


class Heads:
    """Random weights of one shape, enough of them that none stays in L2, and tokens."""

    def __init__(self, bench: Bench, columns: int, rows: int) -> None:
        self._bench, self.columns, self.rows = bench, columns, rows
        copies = bench.copies(rows * columns // 2)
        self.weights = [bench.normal((rows, columns), "bf16", 0.02) for _ in range(copies)]
        self.x = bench.normal((CALLS, max(TOKENS), columns), "bf16")

    def prepare(self, execution: Execution) -> Prepared:
        return [OutputHead(weight, execution) for weight in self.weights]

    def time_logits(self, heads: Prepared, tokens: int) -> float:
        output = heads[0].logits(self.x[0, :tokens])
        scratch = cupy().empty(heads[0].workspace_elements(tokens), np.uint32)
        return self._time(heads, tokens, lambda head, x: head.logits(x, output, workspace=scratch))

    def time_top_k(self, heads: Prepared, tokens: int, k: int) -> float:
        k = min(k, self.rows)
        results = heads[0].top_k(self.x[0, :tokens], k)
        scratch = cupy().empty(heads[0].workspace_elements(tokens, k), np.uint32)
        return self._time(
            heads, tokens, lambda head, x: head.top_k(x, k, *results, workspace=scratch)
        )

    def time_sample(self, heads: Prepared) -> float:
        generator, output = cupy().zeros(2, np.int64), cupy().empty(1, np.int64)
        scratch = cupy().empty(heads[0].workspace_elements(1, TOP_K), np.uint32)
        settings: dict[str, Any] = {"top_p": 0.9, "generator": generator, "workspace": scratch}
        return self._time(heads, 1, lambda head, x: head.sample(x, output, **settings))

    def _time(self, heads: Prepared, tokens: int, call: Callable[[Any, Any], object]) -> float:
        return self._bench.time(lambda i: call(heads[i % len(heads)], self.x[i, :tokens]))

    @functools.cache  # noqa: B019
    def peer(self, tokens: int, k: int = 0) -> tuple[str, float | None]:
        """Name and time `F.linear`, and then `argmax` or `topk` if k is given."""
        name = "cuBLAS bf16" + {0: "", 1: " + argmax"}.get(k, " + topk")
        if not torch():
            return name, None
        tensors, inputs = [as_tensor(weight) for weight in self.weights], as_tensor(self.x)

        def call(i: int) -> Any:
            logits = torch().nn.functional.linear(inputs[i, :tokens], tensors[i % len(tensors)])
            return logits.argmax(-1) if k == 1 else logits.topk(min(k, self.rows)) if k else logits

        return name, self._bench.time(call, peer=True)

    def check(self, head: OutputHead[Any]) -> None:
        """Check the first weight's head on evenly spaced rows, and on each row of a top k."""
        x, k = self.x[0], min(TOP_K, self.rows)
        picked = np.unique(np.linspace(0, self.rows - 1, _CHECKED_ROWS).astype(np.int64))
        logits = to_numpy(head.logits(x, cupy().empty((len(x), self.rows), np.float32)))
        values, ids = map(to_numpy, head.top_k(x, k))
        model = "bf16" if head.execution in _EXACT_LOGITS else head.execution
        refined, sample = model == Execution.fp8_block_refined, (to_numpy(x), self._rows(picked))
        got = logits[:, picked]
        expected, terms = head_references.head_logits(
            *sample, "fp8_block_vectorized" if refined else model
        )
        if refined:
            exact = references.product(*sample)[0]
            expected = np.where(abs(got - exact) < abs(got - expected), exact, expected)
        assert_close(got, expected, terms=terms)
        assert_same_bits(ids, np.stack([references.largest(row, k) for row in logits]))
        model = "bf16" if "refined" in head.execution else model
        expected, terms = head_references.head_logits(to_numpy(x[-1:]), self._rows(ids[-1]), model)
        assert_close(values[-1:], expected, terms=terms)

    def _rows(self, ids: Any) -> Any:
        weight = self.weights[0]
        return to_numpy(weight.view(np.uint8)[cupy().asarray(ids)]).view(weight.dtype)


def run(bench: Bench, columns: int, rows: int) -> Iterator[Section]:
    """Time a head of `rows` by `columns`."""
    heads = Heads(bench, columns, rows)
    logits, ranked, facts = list[Result](), list[Result](), dict[str, int]()
    for execution in Execution:
        prepared = heads.prepare(execution)
        with checking(execution):
            heads.check(prepared[0])
        scanned = prepared[0].prepared_bytes or heads.weights[0].nbytes
        facts[f"bytes that {execution} prepares"] = prepared[0].prepared_bytes
        for tokens in TOKENS if execution not in _EXACT_LOGITS else ():
            ours = heads.time_logits(prepared, tokens)
            logits.append(Result(_name(execution, tokens), ours, scanned, *heads.peer(tokens)))
        if execution in (Execution.bf16, *_EXACT_LOGITS):
            for k in (1, TOP_K):
                for tokens in TOKENS:
                    ours, name = heads.time_top_k(prepared, tokens, k), _name(execution, tokens)
                    ranked.append(Result(f"{name}, top {k}", ours, scanned, *heads.peer(tokens, k)))
        if execution in BOUNDED:
            ours = heads.time_sample(prepared)
            ranked.append(Result(f"{execution}, 1 token, sample", ours, scanned))
            ranked += _worst_case(heads, execution)
            facts |= _bounded_facts(heads, prepared[0])
    logits.append(_quantize(bench, heads))
    yield Section(f"head {columns} -> {rows}, logits", logits)
    yield Section(f"head {columns} -> {rows}, top k", ranked, facts)


def _name(execution: Execution, tokens: int) -> str:
    return f"{execution}, {tokens} token{'s' * (tokens > 1)}"


def _worst_case(heads: Heads, execution: Execution) -> Iterator[Result]:
    """Time a head whose rows are all equal, so that every one of them survives."""
    first = heads.weights[0].view(np.uint16)[:1]
    equal = [cupy().repeat(first, heads.rows, 0).view(w.dtype) for w in heads.weights]
    prepared, k = [OutputHead(weight, execution) for weight in equal], min(TOP_K, heads.rows)
    for tokens in (1, max(TOKENS)):
        counts = cupy().empty(tokens, np.int32)
        with checking("a head of equal rows"):
            ids = prepared[0].top_k(heads.x[0, :tokens], k, recomputed=counts)[1]
            assert_same_bits(ids, np.tile(np.arange(k), (tokens, 1)))
            assert_close(counts, [heads.rows] * tokens)
        ours = heads.time_top_k(prepared, tokens, k)
        yield Result(f"{_name(execution, tokens)}, all rows equal", ours, 0, *heads.peer(tokens))


def _bounded_facts(heads: Heads, head: OutputHead[Any]) -> dict[str, int]:
    start = time.perf_counter()
    OutputHead(heads.weights[0], head.execution, calibration=heads.x[0])
    facts = {f"microseconds to prepare {head.execution}": int((time.perf_counter() - start) * 1e6)}
    x = heads.x.reshape(-1, heads.columns)
    counts = cupy().empty(len(x), np.int32)
    for k in (1, min(TOP_K, heads.rows)):
        head.top_k(x, k, recomputed=counts)
        median = int(np.median(to_numpy(counts)))
        facts[f"median rows that {head.execution} recomputes, top {k}"] = median
    return facts


def _quantize(bench: Bench, heads: Heads) -> Result:
    linear = BlockFp8Linear(input_features=heads.columns, output_features=heads.rows)
    weights = heads.weights
    outputs: list[tuple[Any, Any]] = [linear.quantize(weight) for weight in weights]
    moved = weights[0].nbytes + sum(part.nbytes for part in outputs[0])
    ours = bench.time(
        lambda i: linear.quantize(weights[i % len(weights)], *outputs[i % len(weights)])
    )
    return Result("quantizing to block FP8", ours, moved)
