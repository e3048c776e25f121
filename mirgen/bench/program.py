"""The host time of programs."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import mirgen
from mirgen.bench.harness import Bench, Result, Section, as_tensor, checking, torch
from mirgen.ops import Moe
from mirgen.runtime.cuda import cupy
from mirgen.runtime.device.libraries import numpy_dtype
from mirgen.testing import assert_same_bits
from mirgen_kernels import DenseVector

LAUNCHES = 300
_WIDTH, _IN_A_ROW, _ROUNDS = 64, 16, 21


def run(bench: Bench) -> Section:
    """Time a long chain whose every launch takes the call's scalar, and new batch sizes."""
    libraries: dict[str, Callable[[Any], Any]] = {"CuPy": lambda array: array}
    if torch():
        libraries["PyTorch"] = as_tensor
    results = [
        Result(f"{label}, {name}", microseconds)
        for name, convert in libraries.items()
        for label, microseconds in (*_chain(bench, convert), *_new_counts(bench, convert))
    ]
    return Section("host time of programs", results)


def _chain(bench: Bench, convert: Callable[[Any], Any]) -> Iterator[tuple[str, float]]:
    kernels = DenseVector(input_features=_WIDTH, output_features=_WIDTH)
    identity = convert(cupy().eye(_WIDTH).astype(numpy_dtype("bf16")))
    inputs = [convert(bench.normal((1, _WIDTH), "bf16")) for _ in range(_IN_A_ROW)]

    def chain(x: Any, alpha: float) -> Any:
        for _ in range(LAUNCHES):
            x = kernels.execute(x, identity, alpha=alpha)
        return x

    def calls(step: Any) -> None:
        for index, x in enumerate(inputs):
            step(x, 1.0 + index * 1e-6)

    kernels.execute(inputs[0], identity)
    steps = [mirgen.program(chain) for _ in range(3)]
    yield f"first call of {LAUNCHES} launches", _median(steps, lambda step: step(inputs[0], 1.0))
    each = _median([steps[0]] * _ROUNDS, calls) / _IN_A_ROW
    with checking("the program"):
        assert_same_bits(steps[0](inputs[1], -1.0), cupy().from_dlpack(inputs[1]).get())
    yield "later call, with a new input and scalar", each


def _new_counts(bench: Bench, convert: Callable[[Any], Any]) -> Iterator[tuple[str, float]]:
    gate_up, down = (convert(bench.normal((8, rows, _WIDTH), "bf16")) for rows in (128, _WIDTH))
    moe = Moe(gate_up=gate_up, down=down, layout="fused_contiguous")
    x, routing = bench.normal((512, _WIDTH), "bf16"), bench.normal((512, 2), "f32")
    ids = cupy().asarray(np.arange(1024).reshape(512, 2) % 8)
    batches = [[convert(each[:n]) for each in (x, ids, routing)] for n in range(512, 256, -1)]
    moe(*batches[0])
    for label in ("a new token count", "a known token count"):
        yield f"Moe at {label}", _median(batches[1:], lambda batch: moe(*batch))


def _median(items: Iterable[Any], call: Callable[[Any], object]) -> float:
    """Return the median microseconds of a call, each on an idle device."""
    times = []
    for item in items:
        cupy().cuda.runtime.deviceSynchronize()
        start = time.perf_counter()
        call(item)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6
