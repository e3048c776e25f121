"""The kernels of the tile loop, on their own trials, and those that go with them."""

import numpy as np

from mirgen.ops.linear import trials
from mirgen.ops.linear.references import activate
from mirgen.ops.moe.trials import experts as expert_trials
from mirgen.testing import assert_close, assert_same_bits
from tests.kernels.data import normal


def on_trials(make):
    def check(device, family, random, input="bf16", offset=0):
        tokens = max(1, family.token_bucket * 5 // 8)
        (trial,) = make(family, random, input, tokens)
        arguments = {
            name: device.array(value, offset=offset * (name == "input"))
            if np.ndim(value)
            else value
            for name, value in trial.arguments.items()
        }
        (check,), results = trial.expected.values(), family.multiply(**arguments)
        results = results if isinstance(results, tuple) else [results]
        check(device.numpy(next(each for each in results if each is not None)))

    return check


linear, experts = on_trials(trials.linear), on_trials(expert_trials)


def gather(device, family, random, input="bf16", offset=0):
    x, order = normal(random, (3, 50), input), random.integers(-1, 50, (2, 1100), "i4")
    ids = np.array([0, 1, 1, 2, 0, 0], "u4")
    output = device.array(np.full((6, 1100), 7), input)
    family.gather(
        device.array(x, offset=offset), *map(device.array, (order, ids)), output, sharers=2
    )
    padded = np.pad(np.repeat(x, 2, axis=0), ((0, 0), (0, 1)))
    expected = np.take_along_axis(padded, order[ids % 2], 1)
    expected[3] = 7
    assert_same_bits(output, expected)


def gate(device, family, random, gates="bf16", offset=0):
    both = normal(random, (2, 3, 101), gates, 3)
    output = family.gate(*(device.array(each, offset=offset) for each in both))
    options = family.activation, family.alpha, family.limit, family.up_shift
    assert_close(output, activate(*both.astype(float), *options), atol=1e-7)
