"""A small embedding and head, run wherever they can be and compared with NumPy."""

import time
from typing import Any, Final

import numpy as np

import mirgen
from mirgen.integrations.checkpoints import Checkpoint
from mirgen.ops import Execution, OutputHead, references
from mirgen.ops.head import references as head_references
from mirgen.ops.references import Array
from mirgen.testing import Device, assert_close, assert_same_bits
from mirgen_kernels import AffineEmbedding, DenseCast

_BITS: Final = 4
_GROUP, _TOKENS, _TOP = 64, 4, 5


def run(model: str | None) -> None:
    """Quantize the table, look up some tokens, and send the first one's row through each head."""
    checkpoint = None if model is None else Checkpoint(model)
    gpu = mirgen.device_count() > 0
    if gpu:
        print(f"Running on {mirgen.device_info().name}.")
    else:
        print("There is no GPU here, so the kernels' CUDA text runs on the CPU emulator.")
    try:
        with Device("gpu" if gpu else "emulator") as device:
            table, weight = _read(checkpoint) if checkpoint else [_random_weight(device)] * 2
            rows, columns = weight.shape
            print(f"{model or 'Random weights'}: hidden size {columns}, vocabulary {rows}")
            hidden = _embed(device, device.numpy(table))
            for execution in Execution:
                _project(device, weight, hidden[0], execution)
    except AssertionError as error:
        raise mirgen.MirgenError(f"a kernel disagrees with NumPy: {error}") from None
    print("Every result matches NumPy.")


def _embed(device: Device, table: Array) -> Any:
    (vocab, hidden), top = table.shape, 2**_BITS - 1
    ids = np.linspace(vocab // 50, vocab - 1, _TOKENS).astype(np.int64)
    parts = [_quantize(table[first : first + 4096], top) for first in range(0, vocab, 4096)]
    quantized = [np.concatenate(part) for part in zip(*parts, strict=True)]
    embedding = AffineEmbedding(vocab=vocab, hidden=hidden, group_size=_GROUP, bits=_BITS)
    weight, scales, biases = quantized
    rows = embedding.execute(*map(device.array, (weight, scales, biases, ids)))
    assert_same_bits(rows, references.affine_embedding(weight, scales, biases, ids, _BITS))
    print(f"  {_BITS}-bit embedding of tokens {ids.tolist()}: the same bits as NumPy")
    return rows


def _quantize(rows: Array, top: int) -> tuple[Array, Array, Array]:
    groups = rows.astype(np.float32).reshape(len(rows), -1, _GROUP)
    low = groups.min(axis=2, keepdims=True)
    step = np.maximum(np.ptp(groups, axis=2, keepdims=True) / top, 1e-7)
    levels = np.rint((groups - low) / step).astype(np.uint8).reshape(len(rows), -1)
    scales, biases = (part[:, :, 0].astype(np.float16) for part in (step, low))
    return references.pack_levels(levels, _BITS), scales, biases


def _random_weight(device: Device) -> Any:
    matrix = np.random.default_rng(0).normal(0, 0.05, (4000, 256)).astype(np.float32)
    weight = DenseCast().f32_to_bf16(device.array(matrix))
    assert_same_bits(weight, matrix.astype(weight.dtype))
    return weight


def _read(checkpoint: Checkpoint) -> list[Any]:
    layers = checkpoint.embedding_name, checkpoint.head_name
    weights = {layer: checkpoint.weight(layer) for layer in set(layers)}
    table, head = (weights[layer] for layer in layers)
    if table.shape[1] % _GROUP or table.shape[1] != head.shape[1]:
        raise mirgen.MirgenError(
            f"the demo needs one hidden size, a multiple of {_GROUP}, but the embedding is "
            f"{list(table.shape)} and the head {list(head.shape)}"
        )
    return [table, head]


def _project(device: Device, weight: Any, x: Any, execution: Execution) -> None:
    head, k = OutputHead(weight, execution), min(_TOP, len(weight))
    logits = device.numpy(head.logits(x, device.poisoned(len(weight), "f32")))
    head.top_k(x, k)
    start = time.perf_counter()
    ids = device.numpy(head.top_k(x, k)[1])
    seconds = time.perf_counter() - start

    token, host_weight = device.numpy(x), device.numpy(weight)
    (expected,), (terms,) = head_references.head_logits(token[None], host_weight, execution)
    exact, _ = references.product(token, host_weight)
    assert_close(logits, expected, terms=terms)
    assert_same_bits(ids, references.largest(logits, k))
    print(
        f"  {execution} head: top {k} {ids.tolist()}, largest error against exact "
        f"{np.abs(logits - exact).max():.1e}, {seconds * 1000:.1f} ms a token"
    )
