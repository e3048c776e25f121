"""What a tile's epilogues compute, in plain NumPy."""

from typing import Any

import numpy as np

from mirgen.ops.references import Array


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


def finished(family: Any, products: list[tuple[Array, Array]], dtype: Any) -> tuple[Array, Array]:
    """From each matrix's sums and terms, return the results and how far off they may be."""
    sums, terms = (np.concatenate(parts, axis=1) for parts in zip(*products, strict=True))
    if family.pairing == "none":
        return sums, 2.0**-20 * terms
    # A sum that is near a rounding boundary may go either way.
    ends = [(sums + side * 2.0**-20 * terms).astype(dtype).astype(float) for side in (-1, 1)]
    halves = [
        (e[:, ::2], e[:, 1::2]) if family.pairing == "interleaved" else np.split(e, 2, 1)
        for e in ends
    ]
    options = family.activation, family.alpha, family.limit, family.up_shift
    corners = np.array([activate(g, u, *options) for g, _ in halves for _, u in halves])
    return corners[0], np.ptp(corners, axis=0) + 1e-7
