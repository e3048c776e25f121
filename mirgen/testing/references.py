"""What mirgen's own kernels compute, in plain NumPy. Tests, benchmarks and the demo share these."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]

_E4M3_MAX = 448
_BLOCK = 128


def pack_levels(levels: Array, bits: int) -> Array:
    """Pack each row of small integers into a little-endian bit stream of u32."""
    stream = (levels[:, :, None] >> np.arange(bits)) & 1
    flat = stream.reshape(len(levels), -1).astype(np.uint8)
    return np.packbits(flat, axis=1, bitorder="little").view("<u4")


def affine_embedding(
    weight: Array, scales: Array, biases: Array, ids: Array, bits: int, output_scale: float = 1.0
) -> Array:
    """Dequantize rows in f32, and round them to bf16. An id outside the table gives zeros."""
    inside = (ids >= 0) & (ids < len(weight))
    rows = np.where(inside, ids, 0)
    stream = np.unpackbits(weight[rows].view(np.uint8), axis=1, bitorder="little")
    levels = stream.reshape(len(ids), scales.shape[1], -1, bits) @ (1 << np.arange(bits))
    scale, bias = (part[rows][:, :, None].astype(np.float32) for part in (scales, biases))
    values = (scale * levels.astype(np.float32) + bias) * np.float32(output_scale)
    return np.where(inside[:, None], values.reshape(len(ids), -1), 0).astype(ml_dtypes.bfloat16)


def quantize_fp8(source: Array) -> tuple[Array, Array]:
    """Return E4M3 codes as uint8, and the f32 scale of each 128 columns."""
    values = source.astype(np.float32)
    scales = _scales(values, _BLOCK, _E4M3_MAX)
    return _round_to_e4m3(values / _spread(scales, values)), scales


def _scales(values: Array, width: int, top: int) -> Array:
    largest = np.maximum.reduceat(np.abs(values), np.arange(0, values.shape[1], width), axis=1)
    return np.where(largest == 0, np.float32(1), largest / np.float32(top))


def _round_to_e4m3(values: Array) -> Array:
    # ml_dtypes gives NaN past the range, where the kernel saturates.
    clipped: Array = np.clip(values, -_E4M3_MAX, _E4M3_MAX)
    return clipped.astype(ml_dtypes.float8_e4m3fn).view(np.uint8)


def e4m3(codes: Array) -> Array:
    """Return the values of E4M3 codes, in f32."""
    return np.asarray(codes.view(ml_dtypes.float8_e4m3fn), np.float32)


def quantize_rows(source: Array, has_residual: bool) -> dict[str, Array]:
    """Return E4M3 codes with a scale for each row, and perhaps their 4-bit residual."""
    values = source.astype(np.float32)
    scales = _scales(values, values.shape[1], _E4M3_MAX)
    parts = {"weight": _round_to_e4m3(values / scales), "scales": scales[:, 0]}
    if has_residual:
        lost = values - e4m3(parts["weight"]) * scales
        steps = _scales(lost, _BLOCK, 7)
        levels = np.clip(np.rint(lost / _spread(steps, lost)), -7, 7).astype(np.int8) & 15
        parts |= {"residual": pack_levels(levels, 4).view(np.uint8), "residual_scales": steps}
    return parts


def dequantize_rows(
    weight: Array,
    scales: Array,
    residual: Array | None = None,
    residual_scales: Array | None = None,
) -> Array:
    """Return the weight that `quantize_rows`' arrays stand for, in float64."""
    values: Array = e4m3(weight).astype(float) * scales[:, None]
    if residual is not None and residual_scales is not None:
        nibbles = np.stack([residual & 15, residual >> 4], axis=2).reshape(values.shape)
        values += ((nibbles.astype(float) + 8) % 16 - 8) * _spread(residual_scales, values)
    return values


def dequantize_fp8(codes: Array, scales: Array) -> Array:
    """Return the weight that codes and scales stand for, in float64."""
    return np.asarray(e4m3(codes).astype(float) * _spread(scales, codes))


def _spread(scales: Array, like: Array) -> Array:
    return np.repeat(scales, _BLOCK, axis=1)[:, : like.shape[1]]


def product(x: Array, weight: Array) -> tuple[Array, Array]:
    """Return `x @ weight.T` in float64, and the sum of each result's terms' magnitudes."""
    left = x.astype(float)
    parts = [weight[first : first + 8192] for first in range(0, len(weight), 8192)]
    sums = [(left @ part.T, abs(left) @ abs(part).T) for part in (p.astype(float) for p in parts)]
    return np.concatenate([s for s, _ in sums], -1), np.concatenate([t for _, t in sums], -1)


def largest(logits: Array, k: int) -> Array:
    """Return the ids of the k largest of one token's logits: ties to the lower id, NaN last."""
    return np.argsort(-logits.astype(float), kind="stable")[:k]


def shortlist(logits: Array) -> Array:
    """Return the ids of the 128 largest finite logits of one token."""
    finite = np.flatnonzero(np.isfinite(logits.astype(float)))
    return finite[largest(logits[finite], 128)]


def head_logits(x: Array, weight: Array, execution: str) -> tuple[Array, Array]:
    """Return an execution's logits for a batch of tokens, and their terms' magnitudes."""
    if execution in ("fp8_blockwise", "fp8_vectorized", "fp8_residual"):
        rounded = dequantize_fp8(*quantize_fp8(x)) if execution == "fp8_blockwise" else x
        model = dequantize_rows(**quantize_rows(weight, execution == "fp8_residual"))
        return product(rounded, model)
    if execution not in ("fp8_block_vectorized", "fp8_block_refined"):
        return product(x, weight)
    logits, terms = product(x, dequantize_fp8(*quantize_fp8(weight)))
    if execution == "fp8_block_refined":
        for row, exact_row in zip(logits, product(x, weight)[0], strict=True):
            best = shortlist(row)
            row[best] = exact_row[best]
    return logits, terms


def bf16(values: Array) -> Array:
    """Round to bf16, and return float64."""
    return values.astype(ml_dtypes.bfloat16).astype(float)


def expert_products(x: Array, ids: Array, weight: Array, bias: Array | None) -> tuple[Array, Array]:
    """Return `weight[id] @ x + bias[id]` for each row of x in float64, and its terms' magnitudes.

    `weight` is [experts, rows, columns]. An id outside the experts gives zeros.
    """
    sums, terms = np.zeros((2, len(x), weight.shape[1]))
    for expert in np.unique(ids[(ids >= 0) & (ids < len(weight))]):
        own = ids == expert
        sums[own], terms[own] = product(x[own], weight[expert])
        if bias is not None:
            sums[own] += bias[expert].astype(float)
            terms[own] += abs(bias[expert].astype(float))
    return sums, terms


def activate(
    gate: Array, up: Array, name: str, alpha: float = 1, limit: float = np.inf, up_shift: float = 0
) -> Array:
    """Combine gate and up, in float64."""
    if name == "gelu_tanh":
        inner = np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3)
        return np.asarray(gate * (1 + np.tanh(inner)) / 2 * up)
    if name == "silu":
        return np.asarray(gate * _sigmoid(gate) * up)
    gate, up = np.minimum(gate, limit), np.clip(up, -limit, limit)
    return np.asarray(gate * _sigmoid(alpha * gate) * (up + up_shift))


def _sigmoid(values: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -values)))
