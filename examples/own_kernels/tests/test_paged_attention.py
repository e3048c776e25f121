import numpy as np
import pytest

from mirgen.testing import assert_close
from own_kernels import PagedAttention

PAGES = [[5, 0, 3], [], [6], [2, 99]]
LENGTHS = [10, 0, 1, 1000]


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_against_numpy_on_views_of_one_cache(device, dtype):
    random, attention = np.random.default_rng(0), PagedAttention.examples()["ragged"]
    # Keys and values are interleaved, with heads before slots. The queries are part of a QKV.
    cache = device.array(random.normal(size=(7, 2, 2, 4, 80)), dtype).swapaxes(2, 3)
    queries = device.array(random.normal(size=(4, 10, 80)), dtype)[:, :6]
    tables = np.cumsum([0, *map(len, PAGES)]), LENGTHS, np.concatenate(PAGES)
    output = device.poisoned((4, 6, 80), dtype)
    attention.decode(
        *(device.array(t, "i32") for t in tables), queries, cache[:, 0], cache[:, 1], output
    )

    expected, host = np.zeros((4, 6, 80)), device.numpy(cache).astype(float)
    for b, (pages, length) in enumerate(zip(PAGES, LENGTHS, strict=True)):
        if length:
            kv = np.concatenate([host[page] for page in pages if page < 7], axis=1)[:, :length]
            keys, values = np.repeat(kv, 3, axis=2)
            scores = np.einsum("hd,thd->ht", device.numpy(queries[b]).astype(float), keys) / 80**0.5
            weights = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
            expected[b] = np.einsum("ht,thd->hd", weights, values)
    assert_close(output, expected, atol=1e-5)
