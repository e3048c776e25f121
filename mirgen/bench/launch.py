"""The host time of a launch with five arrays and two scalars."""

import importlib.util
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from mirgen.bench.harness import Bench, Result, Section, as_tensor, checking, torch
from mirgen.ops import references
from mirgen.runtime.cuda import cupy
from mirgen.testing import assert_same_bits
from mirgen_kernels import AffineEmbedding

# Few enough that the driver's queue never fills, which would time the GPU.
_LAUNCHES = 300
_ROUNDS = 21
_RAW_SOURCE = """
extern "C" __global__ void peer(
    int* a, int* b, int* c, int* d, int* e, unsigned first, unsigned count) {
    if (threadIdx.x < count) e[threadIdx.x] = a[first];
}
"""


def run(bench: Bench) -> Section:
    """Time a one-token embedding's call, beside Triton's and CuPy's launches of a tiny kernel."""
    embedding = AffineEmbedding(vocab=1024, hidden=512, group_size=64, bits=4)
    weight = bench.integers(2**32, (1024, embedding.words), "u32")
    scales, biases = (bench.normal((1024, embedding.groups), "bf16") for _ in range(2))
    ids = bench.integers(1024, (1,), "i64")
    output = embedding.execute(weight, scales, biases, ids)
    arrays = (weight, scales, biases, ids, output)
    with checking("the embedding"):
        assert_same_bits(
            output,
            references.affine_embedding(weight.get(), scales.get(), biases.get(), ids.get(), 4),
        )

    raw, raw_arguments = (
        cupy().RawKernel(_RAW_SOURCE, "peer"),
        (*arrays, np.uint32(0), np.uint32(1)),
    )
    calls: dict[str, Callable[[], object]] = {"raw": lambda: raw((1,), (256,), raw_arguments)}
    libraries: dict[str, tuple[Any, ...]] = {"CuPy": arrays}
    if torch():
        libraries["PyTorch"] = a, b, c, d, e = tuple(map(as_tensor, arrays))
        if importlib.util.find_spec("triton"):
            from mirgen.bench.triton_peer import peer

            calls["triton"] = lambda: peer[(1,)](a, b, c, d, e, 0, 2)
    for name, given in libraries.items():
        calls[f"checked call, {name}"] = _checked_call(embedding, *given)
        calls[f"bound call, {name}"] = embedding.execute.bind(*given, selected_start=0, tokens=1)

    times = _host_times(calls)
    peers = {"checked": ("Triton", "triton"), "bound": ("cupy.RawKernel", "raw")}
    return Section(
        "host time of a launch with five arrays and two scalars",
        [
            Result(name, own, 0, peer_name, times.get(key))
            for kind, (peer_name, key) in peers.items()
            for name, own in times.items()
            if name.startswith(kind)
        ],
    )


def _checked_call(embedding: AffineEmbedding, *arrays: Any) -> Callable[[], object]:
    a, b, c, d, e = arrays
    return lambda: embedding.execute(a, b, c, d, e, selected_start=0, tokens=1)


def _host_times(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Return each call's median microseconds. They take turns, so drift falls on all alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            call()
            cupy().cuda.runtime.deviceSynchronize()
            start = time.perf_counter()
            for _ in range(_LAUNCHES):
                call()
            samples[name].append((time.perf_counter() - start) * 1e6 / _LAUNCHES)
    return {name: statistics.median(times) for name, times in samples.items()}
