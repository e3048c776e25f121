import numpy as np
import pytest

from mirgen.testing import assert_close
from own_kernels import RmsNorm


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_against_numpy(device, dtype):
    random = np.random.default_rng(0)
    shapes = (3, 2056), (3, 2056), 2056
    x, residual, weight = arrays = [device.array(random.normal(size=s), dtype) for s in shapes]
    exact_x, exact_residual, exact_weight = (device.numpy(a).astype(float) for a in arrays)

    y = RmsNorm(width=2056).execute(x, residual, weight, device.poisoned((3, 2056), dtype))

    assert_close(residual, exact_x + exact_residual)
    total = device.numpy(residual).astype(float)
    assert_close(y, total / np.sqrt((total**2).mean(1, keepdims=True) + 1e-6) * exact_weight)
