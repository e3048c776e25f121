"""A program gives what its function would, and traces no more often than it must."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mirgen
from mirgen.runtime.device.libraries import NUMPY
from mirgen.runtime.program import program as programs
from mirgen.runtime.program import views
from mirgen.testing import assert_same_bits
from mirgen_kernels import DenseCast
from tests.projects import python

X = np.arange(1, 25, dtype=np.float32)


class Pair(NamedTuple):
    first: object
    second: object


def test_nested_results_and_views_are_never_overwritten(device, k):
    @mirgen.program
    def inner(x, alpha):
        return k.scale(k.scale(x), alpha=alpha)

    @mirgen.program
    def outer(x, rest, *, alpha):
        table = inner(x, alpha).reshape(4, -1)
        return table, (Pair(table[1:3, ::2], k.add(table[-1], rest["b"][0])), {"x": x}, 2 * alpha)

    calls = [(device.array(X + n), device.array(X[:6] * n), 1.5 + n) for n in range(3)]
    results = [outer(x, {"b": [b]}, alpha=alpha) for x, b, alpha in calls]
    for (x, b, alpha), (table, (pair, echo, doubled)) in zip(calls, results, strict=True):
        expected = (device.numpy(x) * 2 * np.float32(alpha)).reshape(4, 6)
        assert_same_bits(table, expected)
        assert_same_bits(pair.first, expected[1:3, ::2])
        assert_same_bits(pair.second, expected[-1] + device.numpy(b))
        assert echo["x"] is x and doubled == 2 * alpha


def test_a_scalar_costs_a_trace_only_if_it_shapes_a_launch_or_a_branch(device, k):
    traces = []

    @mirgen.program
    def step(x, alpha, start, count):
        traces.append(count)
        part = k.window(x, start=start + 1, count=count)
        return k.scale(part, alpha=1 / alpha if alpha > 0 else alpha)

    x = device.array(X)
    for alpha, start, count, expected in [
        (2.0, 0, 4, 1),
        (4.0, 7, 4, 1),
        (0.5, 19, 4, 1),
        (-3.0, 1, 4, 2),
        (0.0, 2, 4, 2),
        (-0.0, 2, 4, 2),
        (2.0, 0, 5, 3),
        (8.0, 3, 4, 3),
    ]:
        factor = np.float32(1 / alpha if alpha > 0 else alpha)
        assert_same_bits(step(x, alpha, start, count), X[start + 1 :][:count] * factor)
        assert len(traces) == expected
    with pytest.raises(mirgen.ArgumentError, match=r"^step: Steps\.window: The window must lie"):
        step(x, 2.0, 20, 4)
    with pytest.raises(mirgen.ArgumentError, match="alpha is outside the range of f32"):
        step(x, 1e-60, 0, 4)


@pytest.mark.parametrize("read", [float, np.sqrt, np.float32, round, lambda a: float(f"{a:.1f}")])
def test_a_scalar_whose_plain_value_is_read_is_never_stale(emulator, k, read):
    step = mirgen.program(lambda x, alpha: k.scale(x, alpha=read(alpha)))
    for alpha in (4.0, 9.0, 4.0):
        assert_same_bits(step(X, alpha), X * np.float32(read(alpha)))


def test_the_cache_of_traces_is_bounded(emulator, k, monkeypatch):
    monkeypatch.setattr(programs, "MAX_TRACES", 4)
    traces = []
    step = mirgen.program(lambda x: traces.append(len(x)) or k.scale(x))
    for n in (1, 2, 1, 3, 4, 5, 1):
        assert_same_bits(step(X[:n]), 2 * X[:n])
    assert traces == [1, 2, 3, 4, 5, 1]


@pytest.mark.parametrize(("overlap", "arrays"), [(False, 2), (True, 3)])
def test_scratch_is_reused_and_an_overlap_lengthens_a_life(device, k, overlap, arrays):
    @mirgen.program
    def chain(x, one):
        for _ in range(10):
            x = k.add(x, one) if overlap else k.scale(x)
        return x

    x, one = device.array(X), device.array(np.ones_like(X))
    assert chain.workspace_elements(x, one) == arrays * X.size
    workspace = device.poisoned(arrays * X.size, "u32")
    assert_same_bits(chain(x, one, workspace=workspace), X + 10 if overlap else X * 1024)
    with pytest.raises(
        mirgen.ArgumentError, match=f"chain: workspace .* at least {workspace.size}"
    ):
        chain(x, one, workspace=workspace[1:])
    with pytest.raises(mirgen.ArgumentError, match=r"chain: workspace is written .* overlaps x"):
        chain(workspace[: X.size].view("f4"), one, workspace=workspace)


def test_zeroed_scratch_is_zeroed_at_every_call(device, k):
    step, x = mirgen.program(lambda x: k.scale(k.total(x))), device.array(X)
    assert [device.numpy(step(x)).item() for _ in range(3)] == [600] * 3


def test_the_emulator_checks_a_program_s_overlaps(emulator, k):
    step = mirgen.program(lambda x: k.hasty(k.scale(x)))
    with pytest.raises(mirgen.EmulationError, match=r"Steps\.hasty: .*Steps\.scale"):
        step(X)


def test_a_refusal_comes_before_any_write_under_the_outermost_name(emulator, k):
    inner = mirgen.program(lambda x, other, y: k.add(k.scale(x, y), other), name="inner")
    outer = mirgen.program(lambda x, b, y: inner(x, b, y), name="outer")
    y = np.zeros(8, "f4")
    for b, message in [
        (X[:7], "outer: Steps.add: other must be f32[n=8], got f32[7]"),
        (X[1:9], "outer: b must be aligned to 16 bytes, got an address 4 past that"),
        ([1.0], "outer: Steps.add: other must be a NumPy array or a PyTorch tensor, got list"),
    ]:
        with pytest.raises(mirgen.ArgumentError) as refusal:
            outer(X[:8], b, y)
        assert str(refusal.value).startswith(message) and not y.any()


def test_arguments_overlap_only_where_the_kernels_allow(emulator, k):
    weight = X.copy()
    scale, add = (
        mirgen.program(lambda x, y: k.scale(x, y)),
        mirgen.program(lambda x, y: k.add(x, weight, y)),
    )
    x = X.copy()
    assert scale(X, x) is x and scale(x, x) is x
    assert_same_bits(x, 4 * X)
    assert add(X, x) is x
    for call in (lambda: scale(x[:8], x[4:12]), lambda: add(x, x), lambda: add(X, weight)):
        with pytest.raises(mirgen.ArgumentError, match="y is written by the kernel, but overlaps"):
            call()


def test_expect_checks_and_names_an_argument(emulator, k):
    @mirgen.program
    def last_row(x):
        return k.scale(mirgen.expect("x", x, "f32", {"rows": None, "width": 6}, strided=1)[-1])

    assert_same_bits(last_row(X), 2 * X[-6:])
    assert_same_bits(last_row(X.reshape(2, 12)[:, :6]), 2 * X[12:18])
    with pytest.raises(mirgen.ArgumentError) as refusal:
        last_row(X.reshape(6, 4))
    assert str(refusal.value) == "last_row: x must be f32[rows=6, width=6], got f32[6, 4]"
    with pytest.raises(mirgen.ArgumentError, match="only inside a function under"):
        mirgen.empty(3, "f32")


def test_a_bound_program_follows_its_arrays_contents(device, k):
    x = device.array(X)
    again = mirgen.program(lambda x, alpha: k.scale(k.scale(x), alpha=alpha)).bind(x, 3)
    for n in range(3):
        x[...] = device.array(X + n)
        assert_same_bits(again(), 6 * (X + n))


def test_tensors_come_back_and_their_versions_rise(emulator, k, torch):
    calls, written = torch.zeros(1), torch.zeros(4, 6)

    @mirgen.program
    def step(x, y):
        k.scale(x.view(x.size(0) // 6, 6), y)
        return k.total(y.flatten(), calls=calls[:1]).unsqueeze(0)

    for n in (1, 2):
        assert step(torch.from_numpy(X), written).tolist() == [[600]]
        assert calls.item() == n and calls._version >= n and written._version >= n


def test_threads_share_a_program(k):
    step = mirgen.program(lambda x, alpha: k.scale(k.scale(x), alpha=alpha))

    def work(n):
        with mirgen.emulate():
            for i in range(20):
                assert_same_bits(step(X[: 1 + i % 3] + n, float(i)), 2 * i * (X[: 1 + i % 3] + n))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_another_thread_launches_during_a_trace(emulator, k):
    bound, done = k.scale.bind(X), []

    def work():
        with mirgen.emulate():
            done.extend([bound(), k.scale(X)])

    @mirgen.program
    def step(x):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(work).result()
        return k.scale(x, alpha=3.0)

    assert_same_bits(step(X), 3 * X)
    assert_same_bits(np.stack(done), np.stack([2 * X] * 2))


class Layer:
    def __init__(self, k, bias):
        self.k, self.bias = k, bias

    @mirgen.program
    def step(self, x):
        return self.k.add(x, self.bias)


@attrs.frozen(eq=False)
class Slotted:
    k: object
    bias: object
    step = mirgen.program(Layer.step.__wrapped__)


def test_a_method_is_a_program_for_each_instance(emulator, k):
    first = Layer(k, X.copy())
    assert_same_bits(first.step(X), 2 * X)
    for twin in (copy.copy(first), copy.deepcopy(first), pickle.loads(pickle.dumps(first))):
        twin.bias = 2 * X
        assert_same_bits(twin.step(X), 3 * X)
    assert_same_bits(first.step.bind(X)(), 2 * X)
    assert_same_bits(Slotted(k, 3 * X).step(X), 4 * X)
    bias = weakref.ref(first.bias)
    del first
    gc.collect()
    assert bias() is None


@mirgen.program
def to_bf16(x, scale: float = 1.0):
    """Its docstring."""
    return DenseCast().f32_to_bf16(x)


def test_a_program_looks_like_its_function():
    assert (to_bf16.__name__, to_bf16.__doc__) == ("to_bf16", "Its docstring.")
    assert pickle.loads(pickle.dumps(to_bf16)) is to_bf16


@pytest.mark.slow
def test_mypy_sees_the_function_s_signature(tmp_path):
    (tmp_path / "use.py").write_text(
        "import mirgen\n"
        "@mirgen.program\n"
        "def step(x: bytes, k: int) -> tuple[bytes, bytes]: return x, x\n"
        "class Layer:\n"
        "    @mirgen.program\n"
        "    def run(self, x: bytes) -> int: return 1\n"
        "first: bytes = step(b'', 3)[0]\n"
        "count: int = Layer().run(b'') + len(step(b'', 3, stream=0)) + Layer().run.bind(b'')()\n"
        "step(b'', 'three')\n"
        "wrong: str = Layer().run(b'')\n"
    )
    report = python("-m", "mypy", "--strict", tmp_path / "use.py").stdout
    lines = [line.split(":")[1] for line in report.splitlines() if ": error:" in line]
    assert lines == ["9", "10"], report


slices = st.builds(slice, *[st.none() | st.integers(-5, 5)] * 2, st.none() | st.integers(1, 3))


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    key=st.lists(slices | st.integers(-2, 1) | st.none(), max_size=3),
    gap=st.integers(0, 3),
    shape=st.lists(st.sampled_from([-1, 1, 2, 3, 4, 6]), min_size=1, max_size=3),
)
def test_views_are_numpy_s(key, gap, shape):
    whole = np.arange(48, dtype=np.int16).reshape(2, 4, 6)
    key = (*key[:gap], ..., *key[gap:])

    def elements(offset, view):
        return np.ndarray(view.shape, np.int16, whole, offset * bool(view.size), view.strides)

    offset, view = views.indexed(NUMPY.view(whole), key)
    assert np.array_equal(elements(offset, view), whole[key])
    try:
        expected = whole[key].reshape(shape)
    except ValueError:
        expected = None
    if expected is not None and (np.shares_memory(expected, whole) or not expected.size):
        assert np.array_equal(elements(offset, views.reshaped(view, tuple(shape))), expected)
    else:
        with pytest.raises(ValueError, match="shape"):
            views.reshaped(view, tuple(shape))
