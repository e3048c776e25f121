"""The test helpers fail when they should."""

import numpy as np
import pytest

from mirgen.testing import Device, assert_close, assert_same_bits
from tests.kernels.data import BF16

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("actual", "expected"),
    [([NAN], [1]), ([1], [NAN]), ([INF], [1]), ([1], [INF]), ([INF], [-INF]), ([1, 1], [1])],
)
def test_no_tolerance_excuses_a_nan_an_infinity_or_a_shape(actual, expected):
    with pytest.raises(AssertionError):
        assert_close(np.float32(actual), expected, rtol=1e9, atol=INF)


def test_like_matches_like():
    assert_close(np.float16([NAN, INF, -INF, INF, 0]), [NAN, INF, -INF, 1e6, 1e-9])


@pytest.mark.parametrize(("dtype", "bits"), [(BF16, 7), ("f2", 10), ("f4", 20), ("f8", 48)])
def test_the_tolerance_follows_the_dtype(dtype, bits):
    assert_close(np.ones(1, dtype), [1 + 2.0**-bits])
    with pytest.raises(AssertionError, match=r"1 of 2 elements differ\n  at \[1\]: got 1"):
        assert_close(np.ones(2, dtype), [1, 1 + 2 * 2.0**-bits])


def test_a_sum_s_tolerance_follows_its_terms():
    assert_close(np.float32([1e-4]), [0], terms=200)
    with pytest.raises(AssertionError):
        assert_close(np.float32([1e-4]), [0], terms=50)


def test_integers_must_be_equal():
    with pytest.raises(AssertionError):
        assert_close(np.array([2**60]), np.array([2**60 + 1]))


def test_same_bits():
    assert_same_bits(np.float32([NAN, 1]), np.float32([-NAN, 1]))
    with pytest.raises(AssertionError, match="1 of 1 elements differ"):
        assert_same_bits(np.float32([0.0]), np.float32([-0.0]))
    with pytest.raises(AssertionError, match="the dtype is float32, expected int32"):
        assert_same_bits(np.float32([0]), np.int32([0]))


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32", "f64"])
def test_an_unwritten_output_is_nan(device, dtype):
    assert np.isnan(device.numpy(device.poisoned((2, 3), dtype)).astype(float)).all()


@pytest.mark.parametrize(("index", "side"), [(-1, "before the start"), (4, "past the end")])
def test_a_write_into_a_guard_band_fails_the_test(device, index, side):
    def write_outside():
        with Device(device.name) as inner:
            array = inner.poisoned(4, "u8")
            tricks = inner._xp.lib.stride_tricks
            tricks.as_strided(array, (2,), (index,))[1] = 0

    with pytest.raises(AssertionError, match=rf"1 bytes were written {side} of uint8\[4\]"):
        write_outside()


def test_the_fixture_runs_one_body_everywhere_and_skips_visibly(pytester, monkeypatch):
    monkeypatch.setattr("mirgen.testing.plugin.device_count", lambda: 0)
    pytester.makepyfile("def test_it(device): assert device.name == 'emulator'")
    result = pytester.runpytest_inprocess("-p", "mirgen.testing.plugin", "-rs")
    result.assert_outcomes(passed=1, skipped=1)
    result.stdout.fnmatch_lines(["SKIPPED*no GPU"])
