"""Quantizing gives each weight its nearest code, under scales that clip nothing."""

import numpy as np
import pytest

from mirgen.ops import Fp8, Integers, Mxfp4, Nvfp4
from mirgen.testing import assert_close, assert_same_bits
from tests.kernels.data import normal
from tests.linear.shipped import by_column, e2m1, e4m3

SHAPE = 2, 40, 200
slow = pytest.mark.slow


def source(random, dtype="bf16"):
    values = normal(random, SHAPE, "f32") * 2.0 ** random.integers(-6, 3, (*SHAPE[:2], 1))
    values[0, 0], values[1, 1] = 0, abs(values[1, 1])
    return values.astype(normal(random, 1, dtype).dtype)


def peaks(values, rows, columns):
    largest = np.maximum.reduceat(abs(values.astype("f4")), np.arange(0, SHAPE[2], columns), axis=2)
    return np.maximum.reduceat(largest, np.arange(0, SHAPE[1], rows), axis=1)


def assert_nearest(weight, values, grid):
    """`grid` has each weight's possible values along its last axis."""
    values = values.astype(float)
    least = abs(grid - values[..., None]).min(axis=-1)
    assert (abs(weight.decode() - values) <= least + 2.0**-20 * abs(values)).all()


def test_mxfp4(device, random):
    values = source(random)
    weight = Mxfp4.quantize(device.array(values))
    with np.errstate(divide="ignore"):
        powers = np.maximum(np.ceil(np.log2(peaks(values, 1, 32).astype(float) / 6)), -127)
    assert_same_bits(weight.scales, (powers + 127).astype("u1"))
    assert_nearest(weight, values, by_column(2.0**powers, 32, 200)[..., None] * e2m1(np.arange(16)))
    ties = np.array([[6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, -5]], "f4")
    assert Mxfp4.quantize(device.array(ties, "bf16")).decode().tolist() == [
        [6, 0, 1, 1, 2, 2, 4, -4]
    ]


def test_nvfp4(device, random):
    values = source(random)
    weight = Nvfp4.quantize(device.array(values))
    whole = peaks(values, 40, 200) / np.float32(2688)
    assert_same_bits(weight.global_scale, whole.ravel())
    scales = e4m3(device.numpy(weight.scales))
    assert_close(scales, peaks(values, 1, 16) / 6 / whole, rtol=2.0**-4, atol=2.0**-10)
    assert_nearest(
        weight, values, by_column(scales * whole, 16, 200)[..., None] * e2m1(np.arange(16))
    )


@pytest.mark.parametrize(
    ("block", "sizes"), [("tensor", (40, 200)), ("row", (1, 200)), ((32, 64), (32, 64))]
)
def test_fp8(device, random, block, sizes):
    values = source(random)
    weight, largest = Fp8.quantize(device.array(values), block), peaks(values, *sizes)
    scales = np.where(largest > 0, largest / np.float32(448), np.float32(1))
    assert_same_bits(weight.scales, scales)
    spread = by_column(np.repeat(scales, sizes[0], axis=1)[:, :40], sizes[1], 200)
    assert_nearest(weight, values, spread[..., None] * e4m3(np.r_[0:127, 128:255]))


@pytest.mark.parametrize(
    ("bits", "group", "symmetric", "dtype"),
    [
        (4, 128, True, "bf16"),
        (8, 32, False, "bf16"),
        pytest.param(4, None, False, "f16", marks=slow),
        pytest.param(3, 64, True, "bf16", marks=slow),
    ],
)
def test_integers(device, random, bits, group, symmetric, dtype):
    values = source(random, dtype)
    weight = Integers.quantize(
        device.array(values), bits=bits, group_size=group, symmetric=symmetric
    )
    scales = by_column(device.numpy(weight.scales), group or 200, 200)
    assert (abs(weight.decode() - values.astype("f4")) <= 0.5001 * scales).all()
    steps = 2 ** (bits - 1) - 1 if symmetric else (2**bits - 1) / 2
    largest = by_column(peaks(values, 1, group or 200), group or 200, 200)
    assert (scales <= np.where(largest > 0, largest / steps * (1 + 2.0**-7), 1)).all()
    assert (weight.zeros is None) == symmetric and not weight.decode()[0, 0].any()


@pytest.mark.parametrize("kind", [Mxfp4, Fp8, Integers])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_does_not_pass_for_a_number(device, kind, bad):
    values = np.ones((1, 256))
    values[0, 3] = bad
    decoded = kind.quantize(device.array(values, "bf16")).decode()
    assert np.isnan(decoded[0, 3]) and np.isfinite(decoded[0, 128:]).all()
