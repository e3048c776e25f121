"""A long program becomes a graph, and gives what its launches would."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mirgen
from mirgen.runtime.device.chains import ChainGraph
from mirgen.testing import assert_same_bits

pytestmark = pytest.mark.gpu

X = np.arange(1, 41, dtype=np.float32)


@pytest.fixture
def runs(monkeypatch):
    """The graph of each run."""
    seen, run = [], ChainGraph.run
    monkeypatch.setattr(ChainGraph, "run", lambda *a: (seen.append(a[0]), run(*a)))
    return seen


@pytest.fixture
def step(k):
    @mirgen.program
    def step(x, alpha):
        y = x
        for _ in range(20):
            y = k.add(k.scale(x, alpha=alpha), y)
        return y, k.total(y[3:]), k.scale(k.total(x), alpha=alpha + 1)

    return step


def check(result, x, alpha):
    y = x + 20 * alpha * x
    for got, want in zip(result, (y, [y[3:].sum()], [x.sum() * (alpha + 1)]), strict=True):
        assert_same_bits(got, np.array(want, np.float32))


def test_new_inputs_and_scalars_reach_every_launch(cupy, step, runs):
    inputs = [cupy.asarray(X + n) for n in range(30)]
    results = [step(x, float(n)) for n, x in enumerate(inputs)]
    for n, result in enumerate(results):
        check(result, X + n, n)
    assert len(runs) == 28 and len(set(runs)) == 1


def test_tensors_too(cupy, torch, step, runs):
    for n in range(6):
        check(step(torch.from_numpy(X + n).cuda(), n), X + n, n)
    assert runs


def test_zeroing_touches_just_its_bytes(cupy, k, runs):
    @mirgen.program
    def step(x, sums):
        for n in range(1, 18):
            k.total(x, sums[n : n + 1])

    for n in range(5):
        step(cupy.asarray(X + n), sums := cupy.full(19, 7, np.float32))
        assert sums.tolist() == [7, *[(X + n).sum()] * 17, 7]
    assert runs


def test_threads_and_streams_share_a_program(cupy, step, runs):
    def work(n):
        with cupy.cuda.Stream(non_blocking=True) if n % 2 else cupy.cuda.Stream.null:
            inputs = [cupy.asarray(X + n + i) for i in range(40)]
            results = [step(x, float(i)) for i, x in enumerate(inputs)]
            for i, result in enumerate(results):
                check([each.get() for each in result], X + n + i, i)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert len(set(runs)) == 4


def test_a_bound_program_is_a_graph_of_its_own(cupy, step, runs):
    x = cupy.asarray(X)
    bound = step.bind(x, 2.0)
    for n in range(6):
        x[...] = cupy.asarray(X + n)
        step(cupy.asarray(X), 5.0)
        check(bound(), X + n, 2)
    assert len(set(runs)) == 2


def test_it_can_be_captured_once_it_is_a_graph(cupy, step):
    x, stream = cupy.asarray(X), cupy.cuda.Stream()
    with stream:
        for _ in range(4):
            step(x, 1.0)
        stream.begin_capture()
        result = step(x, 3.0)
        graph = stream.end_capture()
        step(x, 1.0)
        x += 1
        graph.launch()
    stream.synchronize()
    check(result, X + 1, 3)


def test_freeing_a_graph_spoils_no_capture(cupy, k, step):
    x = cupy.asarray(X)
    bound = [step.bind(x, 1.0)]
    for _ in range(4):
        bound[0]()
    with mirgen.capture() as graph:
        bound.clear()
        gc.collect()
        result = step(x, 2.0)
    graph.replay()
    check(result, X, 2)


def test_a_graph_s_call_is_still_checked_and_never_stale(cupy, k):
    settings = {"alpha": 2.0}

    @mirgen.program
    def step(x, y, *, n):
        for _ in range(20):
            inner = k.scale(x, alpha=settings["alpha"] * (n if n > 0 else 1))
        return k.add(x, inner, y)

    memory = cupy.asarray(np.tile(X, 3))
    x, y = memory[:40], memory[80:]
    for n in range(1, 7):
        assert step(x, y, n=n) is y
    assert_same_bits(y, 13 * X)
    with pytest.raises(mirgen.ArgumentError, match="overlaps"):
        step(x, memory[20:60], n=1)
    with pytest.raises(mirgen.ArgumentError, match="range of f32"):
        step(x, y, n=10**40)
    assert_same_bits(step(x, y, n=4), 9 * X)
    settings["alpha"] = 3.0
    assert_same_bits(step(x, y, n=4), 13 * X)
    assert_same_bits(step(x, y, n=-4), 4 * X)
    assert_same_bits(step(x[:8], y[:8], n=1), 4 * X[:8])
