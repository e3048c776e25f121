"""The emulator and the GPU, side by side on the same data."""

import pytest

from mirgen.ops import references
from mirgen.ops.head import references as head_references
from mirgen.testing import Device, assert_close, assert_same_bits
from mirgen_kernels import AffineEmbedding, BlockFp8Linear, DenseCast, DenseVector
from tests.kernels import checks
from tests.kernels.data import head_weight, normal

pytestmark = pytest.mark.gpu


def on_both(call, *arrays):
    results = []
    for name in ("emulator", "gpu"):
        with Device(name) as device:
            results.append(device.numpy(call(*map(device.array, arrays))))
    return results


def test_casts_have_the_same_bits(random):
    bits = random.integers(0, 2**32, 100_000, "u4")
    for kernel, dtype in ((DenseCast().f32_to_bf16, "f4"), (DenseCast().f16_to_bf16, "f2")):
        assert_same_bits(*(result.view("u2") for result in on_both(kernel, bits.view(dtype))))


@pytest.mark.parametrize("example", [e for e in AffineEmbedding.examples() if e != "gpt_oss"])
def test_embeddings_have_the_same_bits(random, example):
    family = AffineEmbedding.examples()[example]
    assert_same_bits(*on_both(family.execute, *checks.table(family, random), range(-1, 39)))


def test_quantize_has_the_same_bits(random):
    family = BlockFp8Linear.examples()["wide"]
    source = normal(random, (35, 4288), scale=2.0 ** random.integers(-130, 120, (35, 1)))
    assert_same_bits(*on_both(lambda weight: family.quantize(weight)[0], source))
    assert_same_bits(*on_both(lambda weight: family.quantize(weight)[1], source))


def test_sums_agree_within_rounding(random):
    dense, linear = DenseVector.examples()["wide"], BlockFp8Linear.examples()["wide"]
    for family, kernel in ((dense, dense.execute), (linear, linear.project)):
        weight, x = head_weight(family, random), normal(random, (3, family.input_features))
        weights = head_references.quantize_fp8(weight) if family is linear else [weight]
        results = on_both(kernel, x, *weights, normal(random, (3, 35), "f32"))
        assert_close(*results, terms=references.product(x, weight)[1])
