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


def schedule(ids: Array, experts: int, batch_slots: int) -> Array:
    """Return what `ExpertRoutes.group` may write for flat ids, all of which are experts."""
    used = min(experts, len(ids))
    entries = np.zeros((used + (len(ids) - used) // batch_slots, 4), np.uint32)
    counts = np.bincount(ids, minlength=experts)
    batches = [
        (expert, start + first, min(batch_slots, count - first), 0)
        for expert, (start, count) in enumerate(zip(counts.cumsum() - counts, counts, strict=True))
        for first in range(0, count, batch_slots)
    ]
    entries[: len(batches)] = batches
    return np.concatenate([entries.ravel(), ids.argsort(kind="stable").astype(np.uint32)])
