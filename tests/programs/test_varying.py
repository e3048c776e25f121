"""One trace serves many batch sizes, and never one for which the function would do otherwise."""

import numpy as np
import pytest

import mirgen
from mirgen.testing import assert_same_bits


def rows(count):
    return np.arange(1, 4 * count + 1, dtype=np.float32).reshape(count, 4)


def test_one_trace_serves_each_side_of_a_branch(device, k):
    traces = []

    def function(x, other, alpha):
        traces.append(0)
        inner = k.scale(x, alpha=alpha / x.shape[0] if x.shape[0] > 8 else alpha)
        return k.add(inner[1:], other[:-1]), k.total(inner[-2:].ravel()), x.shape[0]

    step = mirgen.program(function, varying=("x", "other"))
    for count in (4, 3, 7, 16, 8, 32, 64, 5):
        x = rows(count)
        added, total, seen = step(device.array(x), device.array(-x), 64.0 * count)
        inner = x * (64 if count > 8 else 64 * count)
        assert_same_bits(added, inner[1:] - x[:-1])
        assert total.item() == inner[-2:].sum() and seen == count
    assert len(traces) <= 3


@pytest.mark.parametrize(
    "function",
    [
        lambda k, x: k.scale(x[len(x) // 2]),
        lambda k, x: k.scale(x[: x.shape[0] // 2 + 1]),
        lambda k, x: k.scale(x)[x.shape[0] - 1],
        lambda k, x: k.scale(x).reshape(-1, 2)[1:],
        lambda k, x: k.scale(x[::2][-1]),
        lambda k, x: [k.scale(row) for row in x][-1],
        lambda k, x: k.scale(x[:3][-9:]),
        lambda k, x: k.window(x.ravel(), start=x.shape[0], count=2 * x.shape[0]),
        lambda k, x: k.scale(x, alpha=np.sqrt(x.shape[0])),
        lambda k, x: k.scale(inner := k.scale(x), inner),
    ],
)
def test_any_use_of_the_extent_gives_what_the_function_does(emulator, k, function):
    step = mirgen.program(lambda x: function(k, x), varying="x")
    for count in (5, 6, 1, 2, 9, 5):
        assert_same_bits(step(rows(count)), function(k, rows(count)))


def test_a_scalar_that_shapes_an_array_with_the_extent_is_never_stale(emulator, k):
    step = mirgen.program(
        lambda x, each: k.window(x.ravel(), start=0, count=each * x.shape[0]), varying="x"
    )
    for count, each in ((2, 3), (3, 2), (3, 3), (2, 1), (6, 1)):
        assert_same_bits(step(rows(count), each), rows(count).ravel()[: count * each])


def test_a_fitted_trace_still_refuses(emulator, k):
    step = mirgen.program(lambda x, y, out: k.add(k.scale(x), y, out), varying=("x", "y", "out"))
    memory = np.zeros((12, 4), np.float32)
    step(rows(2), memory[:2], memory[4:6], workspace=np.zeros(8, np.uint32))
    with pytest.raises(mirgen.ArgumentError, match="workspace must be"):
        step(rows(3), memory[:3], memory[4:7], workspace=np.zeros(8, np.uint32))
    step(rows(2), memory[:2], memory[4:6])
    with pytest.raises(mirgen.ArgumentError, match="overlaps"):
        step(rows(5), memory[:5], memory[4:9])
    with pytest.raises(mirgen.ArgumentError, match=r"other must be f32\[n=12\]"):
        step(rows(3), rows(4), rows(3))
    with pytest.raises(mirgen.ArgumentError, match="at least 1"):
        step(rows(0), rows(0), rows(0))


def test_varying_names_parameters():
    with pytest.raises(mirgen.ArgumentError, match="varying names 'y', which is no parameter"):
        mirgen.program(lambda x: x, varying="y")
