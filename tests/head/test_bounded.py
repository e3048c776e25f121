"""A bounded head gives the exact head's bits, on heads that are built to hurt it."""

import numpy as np
import pytest

import mirgen
from mirgen.ops import OutputHead, references
from mirgen.testing import assert_same_bits
from tests.head.common import COLUMNS, ROWS, both_bounded
from tests.kernels.data import BF16, normal


def compare(device, execution, weight, x, ks=(1, 50), mask=None, **settings):
    """Check against the exact head. Return the ids and the rows recomputed, for the first k."""
    weight, x = device.array(weight, "bf16"), device.array(x, "bf16")
    arrays = {n: device.array(v) for n, v in settings.items() if isinstance(v, np.ndarray)}
    mask = None if mask is None else device.array(mask)
    head, exact = (OutputHead(weight, name, **settings | arrays) for name in (execution, "bf16"))
    counts = device.poisoned(len(x), "i32")
    for k in reversed(ks):
        found = head.top_k(x, k, mask=mask, recomputed=counts)
        for ours, theirs in zip(found, exact.top_k(x, k, mask=mask), strict=True):
            assert_same_bits(ours, theirs)
    return device.numpy(found[1]), device.numpy(counts)


@both_bounded
def test_few_rows_are_recomputed_and_any_k_works(device, random, execution):
    weight, x = normal(random, (1100, 320)), normal(random, (17, 320))
    _, counts = compare(device, execution, weight, x)
    assert 1 <= np.median(counts) <= {"int8_bounded": 4, "int4_bounded": 30}[execution]
    compare(device, execution, weight, x[:1], ks=(65, 1024))


@both_bounded
@pytest.mark.slow
def test_near_identical_rows_with_the_winner_last_and_x_aligned(device, random, execution):
    """Clipping shrinks a row, and so hides most the one that is aligned with the token."""
    rows, columns = (20_000 if device.name == "gpu" else 2100), 4096
    centre = random.standard_normal(columns, np.float32)
    weight = random.standard_normal((rows, columns), np.float32)
    weight[50:] = centre + 0.02 * weight[50:]
    # With an opposite cluster, subtracting the mean row does not remove the centre.
    weight[50 : rows // 2] *= -1
    weight[-1] = centre * 1.005
    weight = weight.astype(BF16)
    x = np.stack([weight[-1], weight[7], weight[60]])
    ids, counts = compare(device, execution, weight, x, ks=(1, 50)[: 1 + (device.name == "gpu")])
    assert ids[:2, 0].tolist() == [rows - 1, 7]
    assert ids[:, 0].tolist() == references.product(x, weight)[0].argmax(axis=1).tolist()
    assert counts[0] > rows / 3 and counts[1] < 10


@both_bounded
@pytest.mark.parametrize("calibrated", [False, True])
def test_one_huge_column(device, random, execution, calibrated):
    weight, x = normal(random, (ROWS, COLUMNS), "f32"), normal(random, (40, COLUMNS), "f32")
    weight[:, 5] *= 1e4
    x[:, 9] *= 1e6
    compare(device, execution, weight, x[:3], calibration=x.astype(BF16) if calibrated else None)


def test_calibration_changes_only_the_speed(device, random):
    weight, x = normal(random, (1100, 320), "f32"), normal(random, (16, 320), "f32")
    x[:, :2] = 100
    weight[:, :2] = weight[:, :1] * [1, -1]
    misleading = np.where(np.arange(320) < 2, 0, [[np.nan], [1e30]]).astype(BF16)
    good, none, bad = (
        compare(device, "int4_bounded", weight, x[:2], (1,), calibration=states)[1].sum()
        for states in (x[2:].astype(BF16), None, misleading)
    )
    assert 2 * good < none <= bad


@both_bounded
def test_rows_and_tokens_of_zeros(device, random, execution):
    weight, x = -abs(normal(random, (ROWS, COLUMNS))), abs(normal(random, (2, COLUMNS)))
    weight[200::7], x[1] = 0, 0
    ids, counts = compare(device, execution, weight, x, ks=(3, 50))
    assert ids.tolist() == [[200, 207, 214], [0, 1, 2]]
    assert counts[1] == 3
    compare(device, execution, 0 * weight, x)


@both_bounded
def test_when_all_rows_are_equal_all_survive(device, random, execution):
    weight, x = np.tile(normal(random, COLUMNS), (ROWS, 1)), normal(random, (16, COLUMNS))
    ids, counts = compare(device, execution, weight, x)
    assert not ids.any() and (counts == ROWS).all()


@both_bounded
@pytest.mark.parametrize("size", [1e-38, 1e-22, 1e-12, 1e12, 1e19, 1e37])
def test_values_whose_squares_or_products_leave_the_range_of_f32(device, random, execution, size):
    weight = normal(random, (ROWS, COLUMNS), scale=size)
    x = normal(random, (4, COLUMNS), scale=[[1], [size], [1e-30], [1e20]])
    compare(device, execution, weight, x, ks=(5,))


@both_bounded
def test_values_that_are_not_finite(device, random, execution):
    weight, x, bias = (normal(random, size) for size in ((ROWS, COLUMNS), (4, COLUMNS), ROWS))
    weight[3, 0], weight[4, 1], x[1, 2], x[2, 3] = np.nan, np.inf, np.inf, np.nan
    bias[[10, 11, 12]] = np.inf, -np.inf, np.nan
    compare(device, execution, weight, x, ks=(5, ROWS), bias=bias)


@both_bounded
def test_a_mask_that_allows_only_poor_rows_or_rows_of_one_seed(device, random, execution):
    weight, x = normal(random, (1100, 320)), normal(random, (2, 320))
    logits = references.product(x, weight)[0]
    mask = np.stack([logits[0] < np.quantile(logits[0], 0.1), np.arange(1100) % 256 == 3])
    _, counts = compare(device, execution, weight, x, ks=(4, 50), mask=mask)
    assert counts[0] <= 110 and counts[1] == 5


def test_sigmas_and_seed(device, random):
    weight, x = normal(random, (1100, 320)), normal(random, (4, 320))
    usual, reseeded, wide = (
        compare(device, "int4_bounded", weight, x, (5,), **settings)[1]
        for settings in ({}, {"seed": 1}, {"sigmas": 12})
    )
    assert (usual != reseeded).any() and (wide > usual).all()
    # A bound that fails may miss a row, and still gives k rows with their exact logits.
    head = OutputHead(device.array(weight), "int4_bounded", sigmas=1e-3)
    values, ids = map(device.numpy, head.top_k(device.array(x), 50))
    logits = device.numpy(head.logits(device.array(x), device.poisoned((4, 1100), "f32")))
    assert_same_bits(values, np.take_along_axis(logits, ids, 1))
    assert all(len(set(row)) == 50 for row in ids)


@both_bounded
def test_a_vocabulary_of_one(device, random, execution):
    compare(device, execution, normal(random, (1, COLUMNS)), normal(random, (2, COLUMNS)), (1,))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["gpu"], indirect=True)
@both_bounded
@pytest.mark.parametrize(("rows", "columns"), [(50_257, 768), (300_007, 128), (999, 32_768)])
def test_other_shapes(device, random, execution, rows, columns):
    weight, x = normal(random, (rows, columns)), normal(random, (20, columns))
    compare(device, execution, weight, x, ks=(1, 50, 999), bias=normal(random, rows))


def test_a_hidden_size_past_the_limit_is_refused(emulator):
    with pytest.raises(mirgen.ArgumentError, match="input_features of at most 32768, got 32832"):
        OutputHead(np.zeros((1, 32_832), BF16), "int8_bounded")
