"""What a draw computes from one token's logits, in plain NumPy, with a sort."""

from collections.abc import Mapping, Sequence

import numpy as np

from mirgen.ops.references import Array

_LOW = np.uint64(2**32 - 1)


def scores(
    logits: Array,
    *,
    logit_bias: Mapping[int, float] | None = None,
    banned_ids: Sequence[int] = (),
    prompt: Sequence[int] = (),
    new: Sequence[int] = (),
    repetition_penalty: float = 1.0,
    presence_penalty: float = 0.0,
    frequency_penalty: float = 0.0,
) -> Array:
    """Apply the bias, the penalties and the bans, in the logits' dtype. NaN becomes -inf."""
    values, number = logits.copy(), logits.dtype.type
    for token, bias in (logit_bias or {}).items():
        values[token] += number(bias)
    seen, penalty = np.array([*prompt, *new], np.int64), number(repetition_penalty)
    values[seen] = np.where(values[seen] < 0, values[seen] * penalty, values[seen] / penalty)
    ids, counts = np.unique(np.array(new, np.int64), return_counts=True)
    values[ids] -= (presence_penalty + frequency_penalty * counts).astype(number)
    values[[*banned_ids]] = -np.inf
    return np.where(np.isnan(values), -np.inf, values)


def log_softmax(values: Array) -> Array:
    gaps = _gaps(values)
    return np.asarray(gaps - np.log(np.exp(gaps).sum()))


def _gaps(values: Array) -> Array:
    best = values.max()
    gaps = np.zeros(len(values))
    np.subtract(values, best, out=gaps, where=values != best, dtype=float)
    return gaps


def probabilities(
    values: Array, temperature: float = 1.0, top_k: int = 0, top_p: float = 1.0, min_p: float = 0.0
) -> Array:
    """Return each id's, from the scores. Ties go to the lower id, and a `top_k` of 0 keeps all."""
    chances = np.zeros(len(values))
    if not values.max() > -np.inf:
        return chances
    is_greedy = not (temperature > 0 and top_p > 0)
    order = np.argsort(-values, kind="stable")[: 1 if is_greedy else top_k or None]
    weights = np.exp(_gaps(values[order]) / (temperature or 1))
    outside = (weights.cumsum() - weights >= top_p * weights.sum()) & (0 < top_p < 1)
    chances[order] = np.where(outside | (weights < min_p), 0, weights)
    return np.asarray(chances / chances.sum())


def philox(counter: Sequence[Array | int], key: tuple[int, int]) -> Array:
    """Return the four words of Philox4x32-10."""
    a, b, c, d = np.broadcast_arrays(*(np.asarray(word, np.uint64) for word in counter))
    for step in range(10):
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        one, other = (
            (key[i] + step * add) % 2**32 for i, add in ((0, 0x9E3779B9), (1, 0xBB67AE85))
        )
        a, c = second >> 32 ^ b ^ np.uint64(one), first >> 32 ^ d ^ np.uint64(other)
        b, d = second & _LOW, first & _LOW
    return np.stack([a, b, c, d])


def noise(ids: Array, seed: int, counter: int) -> Array:
    """Return the Gumbel noise of some ids."""
    key, place = (seed % 2**32, seed >> 32), ids >> 10 << 8 | ids & 255
    high, low = (
        np.choose(ids >> 8 & 3, philox((place, block, counter % 2**32, counter >> 32), key))
        for block in range(2)
    )
    uniform = (high + np.where(high < 2**24, (low + 0.5) / 2**32, 0.5)) / 2**32
    return np.asarray(-np.log(-np.log1p(-uniform)))


def draw(chances: Array, seed: int, counter: int, ranked: Array | None = None) -> int:
    """Return the id that a generator picks: by noise, or in a top k that is `ranked` by scores."""
    if not len(kept := np.flatnonzero(chances)):
        return -1
    if ranked is None:
        return int(kept[np.argmax(np.log(chances[kept]) + noise(kept, seed, counter))])
    order = kept[np.argsort(-ranked[kept], kind="stable")]
    # NumPy adds 1 to the counter before each four words.
    word = np.random.Philox(key=seed, counter=(counter - 1) % 2**256).random_raw()
    return int(order[np.searchsorted(chances[order].cumsum()[:-1], word / 2**64, "right")])
