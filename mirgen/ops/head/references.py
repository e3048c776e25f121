"""What a head's executions compute, in plain NumPy."""

import ml_dtypes
import numpy as np

from mirgen.ops.references import Array, e4m3, largest, pack_levels, product

_E4M3_MAX = 448
_BLOCK = 128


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
