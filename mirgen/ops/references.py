"""The embedding, and the arithmetic that the ops' references share, in plain NumPy."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]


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


def e4m3(codes: Array) -> Array:
    """Return the values of E4M3 codes, in f32."""
    return np.asarray(codes.view(ml_dtypes.float8_e4m3fn), np.float32)


def product(x: Array, weight: Array) -> tuple[Array, Array]:
    """Return `x @ weight.T` in float64, and the sum of each result's terms' magnitudes."""
    left = x.astype(float)
    parts = [weight[first : first + 8192] for first in range(0, len(weight), 8192)]
    sums = [(left @ part.T, abs(left) @ abs(part).T) for part in (p.astype(float) for p in parts)]
    return np.concatenate([s for s, _ in sums], -1), np.concatenate([t for _, t in sums], -1)


def largest(logits: Array, k: int) -> Array:
    """Return the ids of the k largest of one token's logits: ties to the lower id, NaN last."""
    return np.argsort(-logits.astype(float), kind="stable")[:k]


def bf16(values: Array) -> Array:
    """Round to bf16, and return float64."""
    return values.astype(ml_dtypes.bfloat16).astype(float)
