import ml_dtypes
import numpy as np
import pytest

import mirgen
from mirgen.ops import references
from mirgen.ops.head import references as head_references
from mirgen.testing import assert_close, assert_same_bits
from mirgen_kernels import BlockFp8Linear, DenseVector
from mirgen_kernels._row_fp8_linear import RowFp8Linear
from tests.kernels import head_checks
from tests.kernels.data import BF16, head_weight, normal

DENSE = DenseVector.examples()["one_warp"]
LINEAR = BlockFp8Linear.examples()["whole_blocks"]


@pytest.mark.parametrize("tokens", [1, 2, 8, 9, 16, 17])
def test_any_number_of_tokens(device, random, tokens):
    head_checks.dense_vector(device, DENSE, random, "f32", tokens=tokens)
    head_checks.project(device, LINEAR, random, "f32", tokens=tokens)


def test_one_flat_token_gives_flat_logits(device, random):
    weight, x = head_weight(DENSE, random), normal(random, 40)
    expected, terms = references.product(x, weight)
    assert_close(DENSE.execute(device.array(x), device.array(weight)), expected, terms=terms)
    assert DENSE.execute(device.array(x[None]), device.array(weight)).shape == (1, 50)


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_alpha_and_beta(device, random, dtype):
    weight, x = head_weight(DENSE, random), normal(random, (3, 40))
    before = normal(random, (3, 50), dtype, 30)
    output = device.array(before)
    DENSE.execute(device.array(x), device.array(weight), output, alpha=-0.5, beta=3)
    product, terms = references.product(x, weight)
    assert_close(output, -0.5 * product + 3 * before.astype(float), terms=terms)


@pytest.mark.parametrize("padding", [0, 1])
def test_the_last_position_of_each_sequence(device, random, padding):
    weight, states = head_weight(DENSE, random), normal(random, (3, 5, 40 + padding))
    logits = DENSE.execute(device.array(states)[:, -1, padding:], device.array(weight))
    expected, terms = references.product(states[:, -1, padding:], weight)
    assert_close(logits, expected, terms=terms)


def test_a_token_has_the_same_bits_alone_in_a_batch_and_misaligned(device, random):
    family = DenseVector.examples()["wide"]
    weight, x = device.array(head_weight(family, random)), normal(random, (10, 2888))
    batch = family.execute(device.array(x), weight, device.poisoned((10, 35), "f32"))
    alone = family.execute(device.array(x[9], offset=3), weight, device.poisoned(35, "f32"))
    assert_same_bits(alone, batch[9])


def test_a_nan_spoils_only_its_own_row_and_token(device, random):
    weight, x = head_weight(DENSE, random), normal(random, (3, 40))
    weight[49, 39], x[1, 0] = np.nan, np.nan
    expected, terms = references.product(x, weight)
    assert np.isnan(expected).sum() == 50 + 2
    assert_close(DENSE.execute(device.array(x), device.array(weight)), expected, terms=terms)


def edge_weight(columns):
    limits = ml_dtypes.finfo(BF16)
    source = np.zeros((21, columns), BF16)
    source[1, :4] = limits.max, -limits.max, 1, limits.max / 2
    source[2, :3] = limits.smallest_subnormal, -limits.smallest_subnormal, 0
    source[3, :128] = np.arange(128, dtype=np.uint16).view(BF16)
    source[4, :4] = 448, -446, 2**-9, 2**-10
    return source


def test_quantize_rows_at_the_edges(device):
    family = RowFp8Linear.examples()["rounded"]
    source = edge_weight(family.input_features)
    codes, scales = map(device.numpy, family.quantize(device.array(source))[:2])
    assert not codes[0].any() and codes[1, :2].tolist() == codes[4, :2].tolist() == [0x7E, 0xFE]
    assert np.isfinite(head_references.dequantize_rows(codes, scales)).all()
    assert_same_bits(codes, head_references.quantize_rows(source, has_residual=False)["weight"])


def test_quantize_at_the_edges(device):
    source = edge_weight(LINEAR.input_features)
    codes, scales = map(device.numpy, LINEAR.quantize(device.array(source)))
    assert not codes[0].any() and (scales[0] == 1).all()
    assert codes[1, :2].tolist() == codes[2, :2].tolist() == [0x7E, 0xFE]
    assert codes[4, :4].tolist() == [0x7E, 0xFE, 0x01, 0x00]
    assert np.isfinite(head_references.dequantize_fp8(codes, scales)).all()
    for actual, expected in zip((codes, scales), head_references.quantize_fp8(source), strict=True):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_is_not_hidden_by_quantizing(device, poison):
    source = np.ones((21, 512), BF16)
    source[3, 200] = poison
    logits = LINEAR.project(device.array(source[0]), *LINEAR.quantize(device.array(source)))
    assert_close(logits, np.where(np.arange(21) == 3, np.nan, 512))


def test_fp8_buffers_may_be_flat(device, random):
    assert (LINEAR.weight_elements, LINEAR.scale_elements) == (21 * 512, 21 * 4)
    source, x = device.array(normal(random, (21, 512))), device.array(normal(random, 512))
    codes = device.poisoned(LINEAR.weight_elements, "u8")
    scales = device.poisoned(LINEAR.scale_elements, "f32")
    LINEAR.quantize(source, codes, scales)
    assert_same_bits(LINEAR.project(x, codes, scales), LINEAR.project(x, *LINEAR.quantize(source)))


def test_fp8_needs_a_multiple_of_64_columns():
    assert BlockFp8Linear(input_features=2880, output_features=50257).blocks == 23
    with pytest.raises(mirgen.ArgumentError, match="% 64 == 0, got input_features=96"):
        BlockFp8Linear(input_features=96, output_features=8)
