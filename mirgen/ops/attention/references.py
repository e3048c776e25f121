"""What attention should give, in NumPy and float64."""

from typing import Any

import numpy as np


def attention(
    query: Any, keys: Any, values: Any, scale: float, window: int | None = None, sinks: Any = None
) -> Any:
    """Return [queries, heads, head_dim] for the last of [length, kv_heads, head_dim] keys."""
    group = query.shape[1] // keys.shape[1]
    query, keys, values = (np.asarray(each, float).swapaxes(0, 1) for each in (query, keys, values))
    scores = query @ keys.repeat(group, 0).swapaxes(1, 2) * scale
    _, queries, length = scores.shape
    behind = np.arange(length - queries, length)[:, None] - np.arange(length)
    scores[:, (behind < 0) | (behind >= (window or length))] = -np.inf
    sink = -1e300 if sinks is None else np.asarray(sinks, float)[:, None, None]
    top = np.maximum(scores.max(2, keepdims=True, initial=-np.inf), sink)
    weights = np.exp(scores - top)
    weights /= weights.sum(2, keepdims=True) + np.exp(sink - top)
    return (weights @ values.repeat(group, 0)).swapaxes(0, 1)
