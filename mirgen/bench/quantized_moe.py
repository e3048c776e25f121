"""Layers of experts in the formats that they ship in."""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mirgen.bench.harness import CALLS, Bench, Result, Section, checking, torch
from mirgen.bench.linear import FORMATS, values_of, with_either_rounding
from mirgen.bench.moe import MODELS, TOKENS, Model
from mirgen.ops import ClampedSilu, Moe, references
from mirgen.ops.linear.references import activate
from mirgen.runtime.cuda import cupy
from mirgen.testing import assert_close

CASES = ((MODELS[0], "MXFP4"), (MODELS[1], "block FP8"), (MODELS[1], "4 bits"))
_CLAMPED = 1.702, 7.0, 1.0
# Calls choose their experts at random, so neighbours would share some if there were one layer.
_COPIES = 4


def run(bench: Bench) -> Iterator[Section]:
    """GPT-OSS's layer has its biases, interleaved rows and clamped gate."""
    for model, name in CASES:
        layer = _Layer(bench, model, name)
        peer = None
        if layer.is_clamped and torch() and importlib.util.find_spec("humming"):
            peer = importlib.import_module("mirgen.bench.humming_peer").Products(*layer.weights)
        results = [_time(bench, layer, tokens, peer) for tokens in TOKENS]
        yield Section(f"MoE of {model.name} in {name}", results)


class _Layer:
    def __init__(self, bench: Bench, model: Model, name: str) -> None:
        self.model, self.is_clamped = model, name == "MXFP4"
        shapes = (2 * model.inner, model.hidden), (model.hidden, model.inner)
        plain = [bench.normal((model.experts, *shape), "bf16", 0.02) for shape in shapes]
        self.weights = [FORMATS[name](each) for each in plain]
        self.values = [values_of(FORMATS[name](each[: model.selected])) for each in plain]
        self._biases = [bench.normal(each.shape[:2], "bf16", self.is_clamped) for each in plain]
        options: dict[str, Any] = {"layout": "fused_contiguous"}
        if self.is_clamped:
            options = {"layout": "fused_interleaved", "activation": ClampedSilu(*_CLAMPED)}
            options |= {"gate_up_bias": self._biases[0], "down_bias": self._biases[1]}
        gate_up, down = self.weights
        self.copies = [Moe(gate_up=gate_up, down=down, **options) for _ in range(_COPIES)]

    def expected(self, x: Any, routing: Any, gate_up: Any, down: Any) -> Any:
        """Return the result of one token that selects the first experts, whose values these are."""
        first, second = (each[: len(down)].get().astype(float) for each in self._biases)
        both = references.bf16(_product(gate_up, x.get()[None]) + first)
        if self.is_clamped:
            inner = activate(both[:, ::2], both[:, 1::2], "clamped_silu", *_CLAMPED)
        else:
            gate, up = np.split(both, 2, axis=1)
            inner = activate(gate, up, "silu")
        terms = _product(down, references.bf16(inner)) + second
        return routing.get().astype(float) @ references.bf16(terms)


def _product(matrices: Any, rows: Any) -> Any:
    """Multiply each matrix by its own row, or all by one."""
    return (matrices @ rows.astype(np.float32)[..., None])[..., 0]


def _time(bench: Bench, layer: _Layer, tokens: int, peer: Any) -> Result:
    model, random = layer.model, np.random.default_rng(tokens)
    chosen = random.random((CALLS, tokens, model.experts)).argsort()[..., : model.selected].copy()
    chosen[0, -1] = np.arange(model.selected)
    ids, x = cupy().asarray(chosen), bench.normal((tokens, model.hidden), "bf16")
    routing = bench.normal((tokens, model.selected), "bf16", 0.3)
    output = layer.copies[0](x, ids[0], routing)

    def judge(*values: Any) -> None:
        expected = layer.expected(x[-1], routing[-1], *values)
        assert_close(output[-1], expected, atol=2**-6 * expected.std())

    with checking("the quantized MoE layer"):
        with_either_rounding(judge, layer.values, tokens)
    ours = bench.time(lambda i: layer.copies[i % _COPIES](x, ids[i], routing, output))
    distinct = np.mean([len(np.unique(each)) for each in chosen])
    moved = int(distinct * layer.copies[0].prepared_bytes / model.experts)
    name = f"{tokens} token{'s' * (tokens > 1)}"
    if peer is None:
        return Result(name, ours, moved)
    call: Callable[[int], Any] = functools.partial(peer, peer.prepare(x, ids))
    with checking("Humming"):
        expected = _product(layer.values[0], x[-1:].get())
        assert_close(call(0)[-model.selected :], expected, atol=2**-6 * expected.std())
    return Result(name, ours, moved, "Humming's two products alone", bench.time(call, peer=True))
