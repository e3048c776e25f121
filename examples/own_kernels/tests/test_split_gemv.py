import numpy as np
import pytest

import mirgen
from mirgen.testing import assert_close, assert_same_bits
from own_kernels import SplitGemv


@pytest.mark.parametrize(("dtype", "splits"), [("bf16", None), ("f16", 1), ("f32", 7)])
def test_against_numpy_with_a_used_counter(device, dtype, splits):
    random = np.random.default_rng(0)
    matrix, x = (device.array(random.normal(size=shape), dtype) for shape in ((13, 5000), 5000))
    a, b = (device.numpy(array).astype(float) for array in (matrix, x))
    arrivals, execute = device.poisoned(2, "u32"), SplitGemv().execute
    first, second = (
        execute(matrix, x, device.poisoned(13, dtype), arrivals=arrivals, splits=splits)
        for _ in range(2)
    )
    assert_close(first, a @ b, terms=abs(a) @ abs(b))
    assert_same_bits(second, first)


def test_the_rule_follows_the_dtype(device):
    assert_close(
        SplitGemv().execute(device.array([[1] * 4], "f32"), device.array([2] * 4, "f32")), [8]
    )
    with pytest.raises(mirgen.ArgumentError, match="got columns=4, itemsize=2"):
        SplitGemv().execute(device.array([[1] * 4], "f16"), device.array([2] * 4, "f16"))
