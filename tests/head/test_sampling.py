import numpy as np
import pytest

import mirgen
from mirgen.ops import OutputHead, references
from mirgen.testing import assert_same_bits
from mirgen_kernels._sampler import Sampler
from tests.head.common import COLUMNS, ROWS, every_execution
from tests.kernels.data import BF16, normal
from tests.kernels.head_checks import probabilities


def assert_follows(drawn, ids, chances):
    """Each count must be within five standard deviations, and an impossible id never drawn."""
    counts = (drawn[:, None] == ids).sum(axis=0)
    assert counts.sum() == len(drawn)
    expected = len(drawn) * chances
    assert (abs(counts - expected) <= 5 * np.sqrt(expected * (1 - chances))).all()


@pytest.mark.parametrize(("temperature", "top_p"), [(1, 1), (0.5, 1), (2, 0.7), (1, 0.01)])
def test_the_kernel_s_distribution(device, temperature, top_p):
    tokens = 400_000 if device.name == "gpu" else 3000
    values, ids = np.float32([2, 1.5, 1.5, 0.7, 0, -1, -np.inf]), np.arange(10, 17, dtype="u4")
    rows = (device.array(np.tile(part, (tokens, 1))) for part in (values, ids))
    drawn = Sampler().execute(
        *rows, generator=device.array([1, 0]), temperature=temperature, top_p=top_p
    )
    assert_follows(device.numpy(drawn), ids, probabilities(values, temperature, top_p))


def test_scale_and_softcap_come_before_temperature_and_top_p_after_top_k(device, random):
    tokens = 20_000 if device.name == "gpu" else 200
    weight, x = normal(random, (ROWS, COLUMNS)), normal(random, COLUMNS)
    logits = references.product(x, weight)[0]
    best = references.largest(logits, 6)
    head = OutputHead(device.array(weight), logit_scale=0.25, softcap=3)
    settings = {"temperature": 0.2, "top_k": 6, "top_p": 0.8, "generator": device.array([7, 0])}
    drawn = head.sample(device.array(np.tile(x, (tokens, 1))), **settings)
    chances = probabilities(3 * np.tanh(logits[best] / 12), 0.2, 0.8)
    assert 2 < np.count_nonzero(chances) < 6
    assert_follows(device.numpy(drawn), best, chances)


@every_execution
def test_settings_for_each_token_and_masks(device, random, execution):
    head = OutputHead(device.array(normal(random, (ROWS, COLUMNS))), execution)
    x = device.array(normal(random, (5, COLUMNS)))
    best = device.numpy(head.top_k(x, 50)[1])
    assert_same_bits(head.sample(x, temperature=0), best[:, 0])

    mask = np.ones((5, ROWS), bool)
    mask[3:], mask[3, 299] = False, True
    drawn = head.sample(
        x,
        temperature=device.array([0, 99, 99, 99, 99], "f32"),
        top_p=device.array([1, 0, 1, 1, 1], "f32"),
        generator=device.array([3, 0]),
        mask=device.array(mask),
    )
    first, second, third, only, none = device.numpy(drawn)
    assert (first, second, only, none) == (best[0, 0], best[1, 0], 299, -1)
    assert third in best[2, 1:]


def test_a_run_can_be_repeated_however_it_is_batched(device, random):
    weight, x = (device.array(normal(random, (rows, COLUMNS))) for rows in (ROWS, 18))
    head, generator = OutputHead(weight, "int8_bounded"), device.array([5, 0])
    whole = head.sample(x, temperature=5, generator=generator)
    assert device.numpy(generator).tolist() == [5, 18]
    assert (head.sample(x, temperature=5, generator=generator) != whole).any()
    again = OutputHead(weight).sample(x[15:], temperature=5, generator=device.array([5, 15]))
    assert_same_bits(again, whole[15:])


@pytest.mark.gpu
@every_execution
def test_each_replay_of_a_graph_draws_fresh_numbers(cupy, random, execution):
    head = OutputHead(cupy.asarray(normal(random, (ROWS, COLUMNS))), execution)
    x, generator = cupy.asarray(normal(random, COLUMNS)), cupy.asarray([11, 0])
    eager = [head.sample(x, temperature=9, generator=generator).item() for _ in range(20)]
    generator[1] = 0
    with mirgen.capture() as graph:
        drawn = head.sample(x, temperature=9, generator=generator)
    assert [graph.replay() or drawn.item() for _ in range(20)] == eager
    assert len(set(eager)) > 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, r"generator \(i64\|u64\[2\]\) must be given when temperature is not 0"),
        ({"temperature": -1}, "temperature must be finite and not negative, got -1"),
        ({"temperature": np.nan}, "temperature must be finite and not negative, got nan"),
        ({"temperature": np.ones(2, "f4")}, r"temperature must be f32\[tokens=1\], got f32\[2\]"),
        ({"top_p": 1.5}, "top_p must be from 0 to 1, got 1.5"),
        ({"top_k": 0}, "top_k must be a positive integer, got 0"),
        ({"top_k": 1025}, "top_k is at most 1024"),
        ({"generator": np.zeros(1, "i8")}, r"generator must be i64\|u64\[2\], got i64\[1\]"),
        ({"generator": np.random.default_rng()}, "generator must be a .* array"),
    ],
)
def test_refusals(emulator, settings, message):
    head = OutputHead(np.ones((ROWS, COLUMNS), BF16))
    with pytest.raises(mirgen.ArgumentError, match=f"^OutputHead.sample: {message}"):
        head.sample(np.ones(COLUMNS, BF16), **settings)
