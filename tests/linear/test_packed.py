"""Packed weights lose no bit."""

import numpy as np
import pytest

import mirgen
from mirgen.ops import Linear, Moe, Packed, references
from mirgen.testing import assert_close, assert_same_bits
from tests.kernels.data import BF16, normal

slow = pytest.mark.slow


def bits(weight):
    return (weight.decode().view(np.uint32) >> 16).astype(np.uint16)


def every_pattern(random):
    """A row has the patterns of eight high bytes, and a few of any others."""
    patterns = np.arange(2**16, dtype=np.uint16).reshape(2, 16, 8 * 256).swapaxes(0, 1)
    rows = random.permuted(patterns.reshape(16, -1), axis=1).reshape(64, 1024)
    mixed = rows.copy()
    mixed[np.arange(64)[:, None], random.integers(1024, size=(64, 3))] = random.integers(
        2**16, size=(64, 3)
    )
    return np.concatenate([rows, mixed])


def hard(random, shape=(41, 1333)):
    weight = normal(random, shape, "f32") * 10.0 ** random.integers(-20, 20, (shape[0], 1))
    weight[3], weight[4, 1:], weight[5] = 0, 0, random.normal(size=shape[1]) * 1e-39
    weight[6:, 7], weight[8, -1], weight[9, :40:2] = 0, 1e30, -1e-35
    return weight.astype(BF16)


def test_every_pattern_comes_back(device, random):
    patterns = every_pattern(random)
    packed = Packed(device.array(patterns.view(BF16)))
    assert packed.is_packed and packed.exceptions > 150 and packed.nbytes <= 0.76 * patterns.nbytes
    assert_same_bits(bits(packed), patterns)


def test_the_kernel_decodes_every_finite_pattern(device, random):
    patterns = every_pattern(random)
    patterns[patterns & 0x7F80 == 0x7F80] -= 0x80
    weight = patterns.view(BF16)
    units = np.eye(1024, dtype=BF16)[:: 1 if device.name == "gpu" else 67]
    got = Linear(Packed(device.array(weight)))(device.array(units))
    assert_close(got, units.astype(float) @ weight.astype(float).T, rtol=0)


@pytest.mark.parametrize(
    ("tokens", "dtype"),
    [
        (1, "bf16"),
        (13, "bf16"),
        *(pytest.param(*c, marks=slow) for c in ((40, "f16"), (200, "bf16"))),
    ],
)
def test_rows_of_any_scale(device, random, tokens, dtype):
    weight, x = hard(random), normal(random, (tokens, 1333), dtype)
    if dtype == "f16":
        weight = weight.clip(-9, 9).astype(BF16)
    packed = Packed(device.array(weight.T.copy()).T)
    assert packed.is_packed
    assert_same_bits(bits(packed), weight.view(np.uint16))
    sums, terms = references.product(x, weight)
    assert_close(Linear(packed)(device.array(x, offset=1)), sums, terms=terms, atol=2.0**-25)
    if dtype == "bf16":
        units = np.eye(1333, dtype=BF16)[np.resize([7, 1332, 0, 2, 38], tokens)]
        assert_close(Linear(packed)(device.array(units)), (units @ weight.T).astype(BF16), rtol=0)


def test_what_is_not_finite_gives_what_it_does_unpacked(device, random):
    weight, x = normal(random, (41, 1333)), normal(random, (13, 1333))
    weight[0, 5], weight[1, 6], weight[2, 7:9], weight[3:6, 9] = (
        np.inf,
        np.nan,
        np.inf,
        (0, 1e-30, 1),
    )
    x[1, 5], x[2, 9], x[3, 9] = 0, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = (x.astype(float)[:, None] * weight.astype(float)).sum(-1)
    packed = Packed(device.array(weight))
    assert packed.is_packed
    assert_close(Linear(packed)(device.array(x)), expected, atol=1e-3)


def test_a_matrix_that_packs_badly_stays_as_it_is(device, random):
    weight = (normal(random, (40, 328), "f32") * 10.0 ** random.integers(-9, 9, 328)).astype(BF16)
    packed, x = Packed(own := device.array(weight)), device.array(normal(random, (5, 328)))
    assert not packed.is_packed and "kept in bf16" in repr(packed)
    assert_same_bits(bits(packed), weight.view(np.uint16))
    assert_same_bits(Linear(packed)(x), device.numpy(Linear(own)(x)))


@slow
@pytest.mark.parametrize(("inner", "tokens"), [(32, 1), (24, 9)])
def test_experts(device, random, inner, tokens):
    gate_up, down = (normal(random, shape) for shape in ((4, 2 * inner, 640), (4, 640, inner)))
    gate_up[:, ::3, 5] = down[:, ::9, 2] = 0
    given = {"gate_up": device.array(gate_up), "down": device.array(down)}
    packed = {name: Packed(weight) for name, weight in given.items()}
    assert all(each.is_packed for each in packed.values())
    x = (normal(random, (tokens, 640)) / 32).astype(BF16)
    arrays = x, random.integers(4, size=(tokens, 2)), np.ones((tokens, 2), "f4")
    got, expected = (
        device.numpy(Moe(**each, layout="fused_contiguous")(*map(device.array, arrays)))
        for each in (packed, given)
    )
    assert_close(got, expected, atol=2**-6 * expected.astype(float).std())


def test_only_bf16_is_taken(emulator):
    with pytest.raises(mirgen.ArgumentError, match=r"Packed: weight must be bf16.*got f16\[2, 2\]"):
        Packed(np.ones((2, 2), "f2"))
