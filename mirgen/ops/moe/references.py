"""What a layer of experts computes, in plain NumPy."""

import numpy as np

from mirgen.ops.references import Array, product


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
