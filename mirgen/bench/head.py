"""The output head: exact, block FP8, refinement, and quantizing the weight."""

import gc
from collections.abc import Callable
from typing import Any

import numpy as np

from mirgen.bench.harness import CALLS, Bench, Result, Section, as_tensor, checking, torch
from mirgen.ops import Fp8Refinement, OutputHead
from mirgen.runtime.cuda import cupy
from mirgen.testing import assert_close, assert_same_bits, references
from mirgen_kernels import BlockFp8Linear, DenseVector

_CHECKED_ROWS = 4096
_TOP_K = 50


def run(bench: Bench, columns: int, rows: int) -> Section:
    """Time one token through a head of `rows` by `columns`."""
    shape = {"input_features": columns, "output_features": rows}
    dense, linear, refinement = (
        DenseVector(**shape),
        BlockFp8Linear(**shape),
        Fp8Refinement(**shape),
    )
    copies = bench.copies(rows * columns)
    weights = [bench.normal((rows, columns), "bf16", 0.02) for _ in range(copies)]
    quantized: list[tuple[Any, Any]] = [linear.quantize(weight) for weight in weights]
    refined = [OutputHead(weight, "fp8_block_refined") for weight in weights]
    x = bench.normal((CALLS, columns), "bf16")
    k = min(_TOP_K, rows)
    _check(x[0], weights[0], *quantized[0], refined[0], k)

    logits = refined[0].logits(x)
    values, ids = refined[0].top_k(x[0], k)
    scratch = cupy().empty(refined[0].workspace_elements(1, k), np.uint32)
    work: dict[str, Callable[[int, int], object]] = {
        "exact bf16": lambda i, c: dense.execute(x[i], weights[c], logits[i]),
        "block FP8": lambda i, c: linear.project(x[i], *quantized[c], output=logits[i]),
        "refinement alone": lambda i, c: refinement.execute(x[i], weights[c], logits[i], scratch),
        "block FP8 + refinement": lambda i, c: refined[c].logits(
            x[i], logits[i], workspace=scratch
        ),
        f"the same + top {k}": lambda i, c: refined[c].top_k(
            x[i], k, values, ids, workspace=scratch
        ),
        "quantize": lambda i, c: linear.quantize(weights[c], *quantized[c]),
    }
    exact, fp8, alone, both, ranked, quantize = (
        (name, bench.time(_rotating(call, copies))) for name, call in work.items()
    )

    cublas = with_top_k = None
    if torch():
        tensors, inputs = [as_tensor(weight) for weight in weights], as_tensor(x)

        def linear_peer(i: int) -> Any:
            return torch().nn.functional.linear(inputs[i : i + 1], tensors[i % copies])

        cublas = bench.time(linear_peer, peer=True)
        with_top_k = bench.time(lambda i: linear_peer(i).topk(k), peer=True)

    bf16_bytes, fp8_bytes = weights[0].nbytes, sum(part.nbytes for part in quantized[0])
    results = [
        Result(*exact, bf16_bytes, "cuBLAS bf16", cublas),
        Result(*fp8, fp8_bytes, "cuBLAS bf16", cublas),
        Result(*alone),
        Result(*both, fp8_bytes, "cuBLAS bf16", cublas),
        Result(*ranked, fp8_bytes, "cuBLAS bf16 + topk", with_top_k),
        Result(*both, fp8_bytes, "our exact bf16", exact[1]),
        Result(*quantize, bf16_bytes + fp8_bytes),
    ]
    facts = {
        "bytes of FP8 weight and scales": fp8_bytes,
        "bytes that the unrefined FP8 head holds": _held_bytes(bench, columns, rows),
        "workspace bytes a token, logits": 4 * refined[0].workspace_elements(),
        "workspace bytes a token, largest top k": 4 * refined[0].workspace_elements(1, 1024),
    }
    return Section(f"head {columns} -> {rows}, one token", results, facts)


def _rotating(call: Callable[[int, int], object], copies: int) -> Callable[[int], object]:
    return lambda index: call(index, index % copies)


def _held_bytes(bench: Bench, columns: int, rows: int) -> int:
    """Measure what an unrefined FP8 head keeps once its caller has let go of the weight."""
    pool = cupy().get_default_memory_pool()
    gc.collect()
    before = pool.used_bytes()
    head = OutputHead(bench.normal((rows, columns), "bf16"), "fp8_block_vectorized")
    gc.collect()
    held = pool.used_bytes() - before
    del head
    return int(held)


def _check(x: Any, weight: Any, codes: Any, scales: Any, refined: OutputHead[Any], k: int) -> None:
    """Check evenly spaced rows, the last among them, and every refined row."""
    shape = {"input_features": weight.shape[1], "output_features": weight.shape[0]}
    picked = np.unique(np.linspace(0, len(weight) - 1, _CHECKED_ROWS).astype(np.int64))

    def host_rows(array: Any, ids: Any) -> Any:
        return array.view(np.uint8)[cupy().asarray(ids)].get().view(array.dtype)

    source, token = host_rows(weight, picked), x.get()
    with checking("exact bf16"):
        expected, terms = references.product(token, source)
        assert_close(DenseVector(**shape).execute(x, weight).get()[picked], expected, terms=terms)
    with checking("quantize"):
        expected_codes, expected_scales = references.quantize_fp8(source)
        assert_same_bits(host_rows(codes, picked), expected_codes)
        assert_same_bits(host_rows(scales, picked), expected_scales)
    with checking("block FP8"):
        approximate = BlockFp8Linear(**shape).project(x, codes, scales).get()
        model = references.dequantize_fp8(expected_codes, expected_scales)
        expected, terms = references.product(token, model)
        assert_close(approximate[picked], expected, terms=terms)
    with checking("refinement"):
        best, logits = references.shortlist(approximate), refined.logits(x).get()
        expected, terms = references.product(token, host_rows(weight, best))
        assert_close(logits[best], expected, terms=terms)
        assert_same_bits(np.delete(logits, best), np.delete(approximate, best))
    with checking("top k"):
        assert_close(refined.top_k(x, k)[0], np.sort(expected)[::-1][:k], terms=terms.max())
