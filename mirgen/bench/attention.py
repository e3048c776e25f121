"""Attention through shuffled pages, beside cuDNN's over contiguous keys."""

from typing import Any

import numpy as np

from mirgen.bench.harness import Bench, Result, Section, as_tensor, checking, torch
from mirgen.ops import Attention
from mirgen.ops.attention import references
from mirgen.runtime.cuda import cupy
from mirgen.testing import assert_close

HEADS, KV_HEADS, HEAD_DIM, PAGE = 32, 8, 128, 16
# Sequences, queries and keys.
CASES = ((1, 1, 512), (1, 1, 8192), (1, 1, 32768), (16, 1, 2048), (1, 4096, 4096))


def run(bench: Bench) -> Section:
    """Calls rotate among copies of the cache, so that none is in L2."""
    title = f"attention, {HEADS} heads on {KV_HEADS} of {HEAD_DIM}, in pages of {PAGE}"
    return Section(title, [_time(bench, *case) for case in CASES])


def _time(bench: Bench, sequences: int, queries: int, length: int) -> Result:
    query = bench.normal((sequences, queries, HEADS, HEAD_DIM), "bf16")
    cache = bench.normal((2, sequences * length // PAGE, KV_HEADS, PAGE, HEAD_DIM), "bf16")
    order = np.random.default_rng(0).permutation(cache.shape[1]).reshape(sequences, -1)
    table, lengths = cupy().asarray(order, np.int32), cupy().full(sequences, length, np.int32)
    plain = cache[:, table].swapaxes(2, 3).reshape(2, sequences, KV_HEADS, length, HEAD_DIM)
    group = HEADS // KV_HEADS
    last = query[-1, -1:, -group:].get(), *plain[:, -1, -1, :, None].get()
    expected = references.attention(last[0], last[1], last[2], HEAD_DIM**-0.5)[0]

    def check(name: str, output: Any) -> None:
        with checking(name):
            assert_close(output[-1, -1, -group:], expected, atol=2**-5 * expected.std())

    attention: Attention[Any] = Attention()
    copies = [cache.copy() for _ in range(bench.copies(cache.nbytes))]
    check("attention", output := attention(query, cache[0], cache[1], table, lengths))

    def call(index: int) -> None:
        keys, values = copies[index % len(copies)]
        attention(query, keys, values, table, lengths, output)

    ours, peer = bench.time(call), None
    if pt := torch():
        heads = as_tensor(query).transpose(1, 2)
        tensors = [as_tensor(plain.copy()) for _ in copies]

        def call_peer(index: int) -> Any:
            return pt.nn.functional.scaled_dot_product_attention(
                heads, *tensors[index % len(tensors)], is_causal=queries > 1, enable_gqa=True
            )

        with pt.nn.attention.sdpa_kernel(pt.nn.attention.SDPBackend.CUDNN_ATTENTION):
            check("cuDNN", call_peer(0).transpose(1, 2))
            peer = bench.time(call_peer, peer=True)
    name = f"{sequences} x {queries} queries, {length} keys"
    return Result(name, ours, cache.nbytes + 2 * query.nbytes, "cuDNN", peer)
