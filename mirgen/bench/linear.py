"""Linear layers in each format, beside cuBLAS."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mirgen.bench.harness import ZERO_SHARE, Bench, Result, Section, as_tensor, checking, torch
from mirgen.ops import Fp8, Integers, Linear, Mxfp4, Nvfp4, Packed, references
from mirgen.ops.linear.tiles import SHORT_BATCH
from mirgen.runtime.cuda import cupy
from mirgen.testing import assert_close

SHAPES = ((4096, 24576), (12288, 4096), (4096, 4096))
TOKENS = (1, 8, 16, 64, 128, 512, 4096)
FORMATS: dict[str, Callable[[Any], Any]] = {
    "bf16": lambda weight: weight,
    "packed": Packed,
    "FP8 by row": functools.partial(Fp8.quantize, block="row"),
    "block FP8": Fp8.quantize,
    "4 bits": Integers.quantize,
    "MXFP4": Mxfp4.quantize,
    "NVFP4": Nvfp4.quantize,
}
_JUDGED_ROWS = 128


def values_of(weight: Any) -> Any:
    """Return what a weight of any format stands for, on the host."""
    return weight.decode() if hasattr(weight, "decode") else weight.get().astype(np.float32)


def with_either_rounding(judge: Callable[..., None], values: list[Any], tokens: int) -> None:
    """Judge a result by exact weights or, as a long batch may use those, by weights in bf16."""
    try:
        judge(*values)
    except AssertionError:
        if tokens <= SHORT_BATCH:
            raise
        judge(*map(references.bf16, values))


def run(bench: Bench) -> Iterator[Section]:
    """Time each shape. Calls rotate among copies of the weight, so that none is in L2."""
    for columns, rows in SHAPES:
        weight = bench.normal((rows, columns), "bf16", 0.02)
        weight.ravel()[bench.integers(weight.size, (int(ZERO_SHARE * weight.size),), "i64")] = 0
        # The first rows then have the whole matrix's scale, where a format has one.
        weight[0, 0] = abs(weight).max()
        inputs = {tokens: bench.normal((tokens, columns), "bf16") for tokens in TOKENS}
        peers = _peers(bench, weight, inputs) if torch() else {}
        results = [r for name in FORMATS for r in _time(bench, name, weight, inputs, peers)]
        yield Section(f"linear, {columns} -> {rows}", results, _packing_facts(weight))


def _packing_facts(weight: Any) -> dict[str, float]:
    packed, times = Packed(weight), []
    for _ in range(5):
        start = time.perf_counter()
        packed = Packed(weight)
        times.append(time.perf_counter() - start)
    return {
        "GB/s of packing, by the wall clock": round(weight.nbytes / statistics.median(times) / 1e9),
        "percent of the memory that it takes packed": round(100 * packed.nbytes / weight.nbytes, 2),
        "percent of weights that are exceptions": round(100 * packed.exceptions / weight.size, 3),
    }


def _time(
    bench: Bench, name: str, weight: Any, inputs: dict[int, Any], peers: dict[Any, float]
) -> Iterator[Result]:
    def layer() -> Linear[Any]:
        return Linear(FORMATS[name](weight.copy()))

    layers, values = [layer()], values_of(FORMATS[name](weight[:_JUDGED_ROWS]))
    size = layers[0].prepared_bytes or weight.nbytes
    layers += [layer() for _ in range(bench.copies(size) - 1)]
    for tokens, x in inputs.items():
        output = layers[0](x)
        with checking(f"the linear layer in {name}"):
            judge = functools.partial(_judge, output[-1:, :_JUDGED_ROWS], x[-1:].get())
            with_either_rounding(judge, [values], tokens)
        ours = bench.time(functools.partial(_call, layers, x, output))
        peer = "_scaled_mm" if "FP8" in name and ("_scaled_mm", tokens) in peers else "cuBLAS bf16"
        label = f"{name}, {tokens} token{'s' * (tokens > 1)}"
        yield Result(label, ours, size + x.nbytes + output.nbytes, peer, peers.get((peer, tokens)))


def _judge(output: Any, x: Any, values: Any) -> None:
    sums, terms = references.product(x, values)
    assert_close(output, sums, terms=4 * terms)


def _call(layers: list[Any], x: Any, output: Any, index: int) -> None:
    layers[index % len(layers)](x, output)


def _peers(bench: Bench, weight: Any, inputs: dict[int, Any]) -> dict[Any, float]:
    """`_scaled_mm` gets its activations in FP8 already, and one scale for each operand."""
    pt, one = torch(), as_tensor(cupy().ones((), np.float32))
    kinds = {"cuBLAS bf16": (pt.bfloat16, pt.mm)}
    if bench.device.compute_capability >= (8, 9):
        scaled = functools.partial(pt._scaled_mm, scale_a=one, scale_b=one, out_dtype=pt.bfloat16)
        kinds["_scaled_mm"] = pt.float8_e4m3fn, scaled
    times = {}
    for name, (dtype, multiply) in kinds.items():
        first = as_tensor(weight).to(dtype)
        copies = [first.clone().T for _ in range(bench.copies(first.nbytes))]
        products = [functools.partial(_multiply, multiply, each) for each in copies]
        for tokens, x in inputs.items():
            call = functools.partial(_call, products, as_tensor(x).to(dtype), None)
            times[name, tokens] = bench.time(call, peer=True)
    return times


def _multiply(multiply: Any, weight: Any, x: Any, _: None) -> None:
    multiply(x, weight)
