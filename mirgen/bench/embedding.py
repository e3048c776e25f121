"""The affine embedding."""

from typing import Any, Final

import numpy as np

from mirgen.bench.harness import CALLS, Bench, Result, Section, as_tensor, checking, torch
from mirgen.ops import references
from mirgen.testing import assert_same_bits
from mirgen_kernels import AffineEmbedding

_VOCAB, _HIDDEN, _GROUP, _TOKENS = 201088, 2880, 64, 32768
_BITS: Final = 4
_CHECKED_STRIDE = 61


def run(bench: Bench) -> Section:
    """Time a long batch of random ids in a 4-bit table."""
    embedding = AffineEmbedding(vocab=_VOCAB, hidden=_HIDDEN, group_size=_GROUP, bits=_BITS)
    weight = bench.integers(2**32, (_VOCAB, embedding.words), "u32")
    scales, biases = (bench.normal((_VOCAB, embedding.groups), "bf16") for _ in range(2))
    ids = bench.integers(_VOCAB, (CALLS, _TOKENS), "i64")

    output = embedding.execute(weight, scales, biases, ids[0])
    table = (weight.get(), scales.get(), biases.get())
    expected = references.affine_embedding(*table, ids[0].get()[::_CHECKED_STRIDE], _BITS)
    with checking("the embedding"):
        assert_same_bits(output.get()[::_CHECKED_STRIDE], expected)
    ours = bench.time(lambda i: embedding.execute(weight, scales, biases, ids[i], output))

    moved = output.nbytes + _TOKENS * sum(part[0].nbytes for part in table)
    results = [Result("look-up", ours, moved)]
    if torch():
        *tensors, batches = map(as_tensor, (weight.view(np.int32), scales, biases, ids))

        def time_peer(tuned: bool) -> float:
            options = {"coordinate_descent_tuning": tuned}
            compiled = torch().compile(_lookup, dynamic=False, options=options)
            with checking("the embedding's peer"):
                assert_same_bits(compiled(*tensors, batches[0])[::_CHECKED_STRIDE], expected)
            return bench.time(lambda i: compiled(*tensors, batches[i]), peer=True)

        results = [
            Result("look-up", ours, moved, "torch.compile", time_peer(False)),
            Result("look-up", ours, moved, "the same, coordinate descent", time_peer(True)),
        ]
    title = f"embedding {_VOCAB} x {_HIDDEN}, {_BITS} bits in groups of {_GROUP}, {_TOKENS} tokens"
    return Section(title, results)


def _lookup(weight: Any, scales: Any, biases: Any, ids: Any) -> Any:
    import torch

    # Of the ways to write this that were tried, this one compiles to the fastest kernel: with the
    # last two axes merged, PyTorch takes 1.7 to 2.7 times as long.
    shifts = torch.arange(0, 32, _BITS, dtype=torch.int32, device=weight.device)
    words = weight[ids].view(len(ids), -1, _GROUP // len(shifts), 1)
    scale, bias = (part[ids].float()[:, :, None, None] for part in (scales, biases))
    return (((words >> shifts) & (2**_BITS - 1)) * scale + bias).bfloat16().view(len(ids), -1)
