"""Rotary embedding, against Transformers' own rates."""

import numpy as np
import pytest

import mirgen
from mirgen.ops import RmsNorm, Rotary
from mirgen.testing import assert_close
from tests.kernels.data import normal

ORIGINAL = {"original_max_position_embeddings": 4096}
POSITIONS = np.array([0, 1, 77, 5000, 131071])


def rotated(x, rates, magnitude=1.0):
    turn = magnitude * np.exp(1j * POSITIONS[:, None, None] * rates)
    first, second = np.split(x.astype(float), 2, -1)
    both = (first + 1j * second) * turn
    return np.concatenate([both.real, both.imag], -1)


def test_a_norm_and_a_rotation_in_place(device, random):
    whole, weight = normal(random, (5, 20, 96)), normal(random, (96,), "f32")
    heads = device.array(whole)[:, 1:19]
    norm = RmsNorm(device.array(weight), 0.1, offset=1.0)
    assert Rotary(96, 500.0)(heads, device.array(POSITIONS), heads, norm=norm) is heads
    x = whole[:, 1:19].astype(float)
    x *= (weight + 1) / np.sqrt((x * x).mean(-1, keepdims=True) + 0.1)
    assert_close(heads, rotated(x, 500.0 ** -(np.arange(48) / 48)), atol=1e-5)


@pytest.mark.parametrize(
    "scaling",
    [
        {"rope_type": "linear", "factor": 8.0},
        {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
        {"rope_type": "yarn", "factor": 32.0, "truncate": False, "beta_fast": 32.0},
        {"rope_type": "yarn", "factor": 32.0, "mscale": 0.7, "mscale_all_dim": 1.2},
        {"rope_type": "yarn", "factor": 32.0, "attention_factor": 1.1, "beta_slow": 2.0},
    ],
)
def test_scalings(device, random, torch, scaling):
    transformers = pytest.importorskip("transformers")
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    scaling = scaling | {"rope_theta": 150000.0} | (ORIGINAL if len(scaling) > 2 else {})
    config = transformers.LlamaConfig(
        head_dim=96, max_position_embeddings=131072, rope_parameters=dict(scaling)
    )
    rates, magnitude = ROPE_INIT_FUNCTIONS[scaling["rope_type"]](config, "cpu")
    x = normal(random, (5, 2, 96))
    got = Rotary(96, scaling=scaling)(device.array(x), device.array(POSITIONS))
    # Its rates are rounded to f32.
    slack = 1e-5 + 1e-6 * POSITIONS[:, None, None] * np.tile(rates.numpy(), 2) * 4
    assert_close(got, rotated(x, rates.double().numpy(), magnitude), atol=slack)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((40,), "multiple of 16"),
        ((64, 0), "theta must be positive"),
        ((64, 1e4, {"rope_type": "dynamic"}), "rope_type must be one of"),
        ((64, 1e4, {"type": "linear"}), "needs 'factor'"),
        ((64, 1e4, {"partial_rotary_factor": 0.5}), "no setting 'partial_rotary_factor'"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(mirgen.ArgumentError, match=f"^Rotary: .*{message}"):
        Rotary(*arguments)
