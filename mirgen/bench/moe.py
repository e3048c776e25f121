"""The mixture-of-experts layer."""

import itertools
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from mirgen.bench.harness import CALLS, Bench, Result, Section, as_tensor, checking, torch
from mirgen.ops import Moe, references
from mirgen.ops.linear.references import activate
from mirgen.ops.moe import references as moe_references
from mirgen.runtime.cuda import cupy
from mirgen.testing import assert_close

TOKENS = (1, 8, 64, 512, 4096)


@attrs.frozen
class Model:
    """The sizes of a model's experts."""

    name: str
    hidden: int
    inner: int
    experts: int
    selected: int


MODELS = (Model("GPT-OSS-20B", 2880, 2880, 32, 4), Model("Qwen3-30B-A3B", 2048, 768, 128, 8))


def run(bench: Bench) -> Iterator[Section]:
    """Time both models' layers, with SiLU and no biases, in both orientations."""
    for model in MODELS:
        for transposed in (False, True):
            layer = Layer(bench, model, transposed)
            results = [result for tokens in TOKENS for result in _time(bench, layer, tokens)]
            sizes = f"{model.hidden} -> {model.inner}, {model.selected} of {model.experts}"
            yield Section(f"MoE of {model.name} ({sizes}){', transposed' * transposed}", results)


class Layer:
    """Random weights, with the gate rows first."""

    def __init__(self, bench: Bench, model: Model, transposed: bool) -> None:
        self.model, self._bench = model, bench
        stored = [
            bench.normal((model.experts, *shape[:: -1 if transposed else 1]), "bf16", 0.02)
            for shape in ((2 * model.inner, model.hidden), (model.hidden, model.inner))
        ]
        self.moe = Moe(
            gate_up=stored[0], down=stored[1], layout="fused_contiguous", transposed=transposed
        )
        self.matrices = [matrix.swapaxes(1, 2) if transposed else matrix for matrix in stored]
        """Gate and up, then down, each viewed as [experts, rows, columns]."""

    def inputs(self, tokens: int) -> tuple[Any, Any, Any]:
        """Return x, routing weights, and each call's own choice of distinct experts."""
        model, random = self.model, np.random.default_rng(tokens)
        ids = random.random((CALLS, tokens, model.experts)).argsort()[..., : model.selected]
        routing = self._bench.normal((tokens, model.selected), "bf16", 0.3)
        x = self._bench.normal((tokens, model.hidden), "bf16")
        return x, routing, cupy().asarray(np.ascontiguousarray(ids))

    def expected(self, x: Any, ids: Any, routing: Any) -> Any:
        """Return one token's result, in float64."""
        gate_up, down = (
            np.stack([matrix[int(expert)].get() for expert in ids.get()])
            for matrix in self.matrices
        )
        order, tokens = np.arange(len(ids)), np.repeat(x.get()[None], len(ids), 0)
        both = references.bf16(moe_references.expert_products(tokens, order, gate_up, None)[0])
        gate, up = np.split(both, 2, axis=1)
        inner = references.bf16(activate(gate, up, "silu"))
        terms = references.bf16(moe_references.expert_products(inner, order, down, None)[0])
        return routing.get().astype(float) @ terms


def _time(bench: Bench, layer: Layer, tokens: int) -> Iterator[Result]:
    x, routing, ids = layer.inputs(tokens)
    expected = layer.expected(x[-1], ids[0, -1], routing[-1])

    def check(name: str, output: Any, share: float) -> None:
        # A value that rounds the other way in an early step moves every later one a little.
        with checking(name):
            assert_close(output[-1], expected, atol=share * expected.std())

    output = layer.moe(x, ids[0], routing)
    check("the MoE layer", output, 2**-6)
    scratch = cupy().empty(layer.moe.workspace_elements(*ids.shape[1:]), np.uint32)
    ours = bench.time(lambda i: layer.moe(x, ids[i], routing, output, workspace=scratch))
    distinct = np.mean([len(np.unique(chosen)) for chosen in ids.get()])
    moved = int(distinct * sum(matrix[0].nbytes for matrix in layer.matrices))
    name = f"{tokens} token{'s' * (tokens > 1)}"

    peers = {}
    if torch() and hasattr(torch(), "_grouped_mm") and bench.device.compute_capability >= (9, 0):
        peers["torch._grouped_mm"] = _grouped
    if torch() and tokens == 1:
        options = {"coordinate_descent_tuning": True}
        peers["torch.compile gather"] = torch().compile(_gather, dynamic=False, options=options)
    if not peers:
        yield Result(name, ours, moved)
        return
    *tensors, choices = map(as_tensor, (*layer.matrices, x, routing, ids))

    def time_peer(peer_name: str, peer: Any) -> Result:
        check(peer_name, peer(*tensors, choices[0]), 2**-4)
        time = bench.time(lambda i: peer(*tensors, choices[i]), peer=True)
        return Result(name, ours, moved, peer_name, time)

    yield from itertools.starmap(time_peer, peers.items())


def _grouped(gate_up: Any, down: Any, x: Any, routing: Any, ids: Any) -> Any:
    import torch

    experts, order = ids.flatten().sort()
    every = torch.arange(len(down), device=x.device)
    ends = torch.searchsorted(experts, every, right=True, out_int32=True)
    gate, up = torch._grouped_mm(x[order // ids.shape[1]], gate_up.mT, offs=ends).chunk(2, -1)
    terms = torch._grouped_mm(torch.nn.functional.silu(gate) * up, down.mT, offs=ends)
    unsorted = torch.empty_like(terms).index_copy_(0, order, terms)
    return torch.bmm(routing[:, None], unsorted.view(*ids.shape, -1))[:, 0]


def _gather(gate_up: Any, down: Any, x: Any, routing: Any, ids: Any) -> Any:
    import torch

    gate, up = (gate_up[ids].float() * x[:, None, None].float()).sum(-1).chunk(2, -1)
    inner = (torch.nn.functional.silu(gate) * up).bfloat16()
    terms = (down[ids].float() * inner[:, :, None].float()).sum(-1)
    return (terms * routing[..., None]).sum(1).bfloat16()
