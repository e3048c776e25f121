"""RMSNorm and the router, each alone."""

import numpy as np
import pytest

import mirgen
from mirgen.ops import Linear, RmsNorm, Router
from mirgen.testing import assert_close, assert_same_bits
from tests.kernels.data import normal


@pytest.mark.parametrize(
    ("shape", "dtype", "weight_dtype"),
    [((37,), "bf16", "f32"), ((2, 3, 37), "bf16", "f16"), ((3, 4104), "f16", "bf16")],
)
def test_rms_norm(device, random, shape, dtype, weight_dtype):
    x, weight = normal(random, shape, dtype), normal(random, shape[-1:], weight_dtype)
    norm, wide = RmsNorm(device.array(weight), 0.01, offset=1), x.astype(float)
    wide *= (weight.astype(float) + 1) / np.sqrt((wide**2).mean(-1, keepdims=True) + 0.01)
    assert_close(norm(device.array(x, offset=1)), wide, atol=1e-6)
    assert_close(norm(own := device.array(x), own), wide, atol=1e-6)


@pytest.mark.parametrize("normalize", [True, False])
def test_router(device, random, normalize):
    weight, bias = normal(random, (70, 64)), normal(random, (70,), "f32")
    weight[50], bias[50] = weight[9], bias[9]
    x = (normal(random, (7, 64)) / 8).astype(weight.dtype)
    x[0] = weight[9] / 8
    router = Router(Linear(device.array(weight), device.array(bias)), 5, normalize=normalize)
    ids, routing = router(device.array(x))
    logits = (x.astype(float)[:, None] * weight.astype(float)).sum(-1) + bias
    best = np.argsort(-logits, kind="stable")[:, :5]
    assert list(best[0, :2]) == [9, 50]
    assert_same_bits(ids, best.astype("i4"))
    shares = np.take_along_axis(np.exp(logits), best, 1)
    shares /= (shares if normalize else np.exp(logits)).sum(1, keepdims=True)
    assert_close(routing, shares, rtol=1e-4)

    x[:] = np.nan
    assert router(device.array(x[:2]))[0].tolist() == [[0, 1, 2, 3, 4]] * 2


def test_refusals(emulator, random):
    weight = normal(random, (4, 64))
    for call, message in {
        lambda: RmsNorm(weight): "RmsNorm: weight must be",
        lambda: RmsNorm(weight[0], -1): "RmsNorm: eps must be",
        lambda: RmsNorm(weight[0])(weight[:, :8]): r"RmsNorm: x must be .*features=64",
        lambda: Router(weight, 2): "Router: linear must be a Linear",
        lambda: Router(Linear(weight), 5): "Router: .*no more than there are",
    }.items():
        with pytest.raises(mirgen.ArgumentError, match=message):
            call()
