import numpy as np
import pytest

import mirgen
from mirgen.ops import references
from mirgen.testing import assert_same_bits
from mirgen_kernels import AffineEmbedding
from tests.kernels import checks, real_tables
from tests.kernels.data import BF16

FAMILY = AffineEmbedding.examples()["three_bits"]


@pytest.mark.parametrize(
    ("options", "part"),
    [
        ({}, slice(None)),
        ({"selected_start": 2}, slice(2, None)),
        ({"tokens": 1}, slice(1)),
        ({"selected_start": 1, "tokens": 3}, slice(1, 4)),
    ],
)
def test_looks_up_a_window_of_the_ids(device, random, options, part):
    table, ids = checks.table(FAMILY, random), np.array([5, 0, 36, 7, 7])
    output = FAMILY.execute(*map(device.array, (*table, ids)), **options)
    assert_same_bits(output, references.affine_embedding(*table, ids[part], FAMILY.bits))


def test_ids_outside_the_table_give_zeros(device, random):
    ids = np.array([-1, FAMILY.vocab, 2**32, 2**32 + 1, -(2**63), 2**63 - 1])
    output = FAMILY.execute(*map(device.array, (*checks.table(FAMILY, random), ids)))
    assert_same_bits(output, np.zeros((len(ids), FAMILY.hidden), BF16))


def test_a_value_that_straddles_two_words(device):
    weight = np.zeros((FAMILY.vocab, FAMILY.words), np.uint32)
    weight[0, :2] = 0b01 << 30, 0b1
    ones = np.ones((FAMILY.vocab, FAMILY.groups), BF16)
    output = FAMILY.execute(*map(device.array, (weight, ones + ones, -ones, [0])))
    assert device.numpy(output)[0, 9:12].tolist() == [-1, 2 * 0b101 - 1, -1]


def test_70000_tokens(device, random):
    family = AffineEmbedding.examples()["short_rows"]
    table, ids = checks.table(family, random), random.integers(0, family.vocab, 70_000)
    output = family.execute(*map(device.array, (*table, ids)))
    assert_same_bits(output, references.affine_embedding(*table, ids, family.bits))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"group_size": 36},
            "the rule whole_groups is broken. A group cannot straddle two rows. "
            "Expected hidden % group_size == 0, got hidden=96, group_size=36",
        ),
        (
            {"hidden": 12, "group_size": 4},
            "the rule whole_words is broken. A row must fill whole 32-bit words. "
            "Expected hidden * bits % 32 == 0, got hidden=12, bits=3",
        ),
        *(
            (
                {"output_scale": scale},
                "the rule positive_scale is broken. The output scale must be finite and positive. "
                f"Expected isfinite(output_scale) and output_scale > 0, got output_scale={scale}",
            )
            for scale in (0.0, -1.0, float("inf"), float("nan"))
        ),
        ({"output_scale": 1e-50}, "output_scale is outside the range of f32, got 1e-50"),
        ({"bits": 7}, "bits must be one of 2, 3, 4, 5, 6, 8, got 7"),
        ({"bits": 4.0}, "bits must be one of 2, 3, 4, 5, 6, 8, got 4.0"),
        ({"vocab": 0}, "vocab must be a positive integer, got 0"),
        ({"group_size": True}, "group_size must be a positive integer, got True"),
    ],
)
def test_refuses_a_bad_geometry(fields, message):
    with pytest.raises(mirgen.ArgumentError) as refusal:
        AffineEmbedding(**FAMILY._values() | fields)
    assert str(refusal.value) == f"AffineEmbedding: {message}"


@pytest.mark.parametrize("bits", real_tables.BITS)
def test_a_real_table_matches_mlx(device, bits):
    weight, scales, biases, digest = real_tables.load(bits)
    vocab, groups = scales.shape
    family = AffineEmbedding(vocab=vocab, hidden=64 * groups, group_size=64, bits=bits)
    output = family.execute(*map(device.array, (weight, scales, biases, np.arange(vocab))))
    assert real_tables.digest(device.numpy(output)) == digest
