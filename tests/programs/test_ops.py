"""The library's ops as programs, and inside programs."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import mirgen
import mirgen_kernels
from mirgen.ops import Fp8Refinement, Moe, OutputHead
from mirgen.testing import assert_same_bits
from tests.head.common import COLUMNS, ROWS, every_execution
from tests.kernels.data import normal


@every_execution
def test_a_head_s_later_calls_equal_a_new_head_s_first(device, random, execution):
    weight, bias = device.array(normal(random, (ROWS, COLUMNS))), device.array(normal(random, ROWS))
    head = OutputHead(weight, execution, bias=bias)

    def results(head, x, mask, heat):
        drawn = head.sample(x, temperature=heat, mask=mask, generator=device.array([1, 2]))
        return head.logits(x), *head.top_k(x, 3, mask=mask), drawn

    # The first tokens lie inside the weight, so an address of theirs could be taken for its.
    others = [device.array(normal(random, (2, COLUMNS)), offset=n) for n in (0, 1, 0)]
    for x, heat in zip([weight[:2], *others, weight[5:7]], (9, 9, 9, 0.1, 9), strict=True):
        arguments = x, device.array(random.random((2, ROWS)) < 0.5), heat
        fresh = results(OutputHead(weight, execution, bias=bias), *arguments)
        for ours, expected in zip(results(head, *arguments), fresh, strict=True):
            assert_same_bits(ours, expected)


@pytest.mark.parametrize("tokens", [1, 9])
def test_a_layer_s_later_calls_skip_its_kernels_checks(device, random, monkeypatch, tokens):
    gate_up, down = (device.array(normal(random, shape)) for shape in ((4, 32, 64), (4, 64, 16)))
    moe, fresh = (Moe(gate_up=gate_up, down=down, layout="fused_contiguous") for _ in range(2))

    def inputs():
        ids, routing = random.integers(0, 4, (tokens, 2)), random.random((tokens, 2), np.float32)
        return [device.array(each) for each in (normal(random, (tokens, 64)), ids, routing)]

    moe(*inputs())
    expected = fresh(*(later := inputs()))
    monkeypatch.delattr("mirgen.runtime.program.trace.Trace.record")
    assert_same_bits(moe(*later), expected)


def small_moe(device, random):
    gate_up, down = (device.array(normal(random, shape)) for shape in ((4, 32, 64), (4, 64, 16)))
    ids, routing = random.integers(0, 4, (9, 2)), random.random((9, 2), np.float32)
    arrays = [device.array(each) for each in (normal(random, (9, 64)), ids, routing)]
    return Moe(gate_up=gate_up, down=down, layout="fused_contiguous"), arrays


@every_execution
def test_nested_ops_lose_no_launch(device, random, execution):
    head = OutputHead(device.array(normal(random, (ROWS, COLUMNS))), execution)
    moe, (x, ids, routing) = small_moe(device, random)

    def step(x, ids, routing):
        return head.top_k(moe(moe(x, ids, routing), ids, routing), 3)

    traced = mirgen.program(step)
    for _ in range(2):
        x = device.array(normal(random, x.shape, scale=0.01))
        for ours, expected in zip(traced(x, ids, routing), step(x, ids, routing), strict=True):
            assert_same_bits(ours, expected)


def test_a_new_temperature_costs_no_trace(emulator, random, monkeypatch):
    weight = normal(random, (ROWS, COLUMNS))
    head, fresh = OutputHead(weight), OutputHead(weight)
    settings = [{"temperature": t, "top_p": p} for t, p in ((9, 1), (40, 0.9), (0.1, 0.5))]
    x = normal(random, (8, COLUMNS))

    def draw(head, n):
        return head.sample(
            x, generator=np.array([1, 2]), **{k: float(v) for k, v in settings[n].items()}
        )

    expected = [draw(copy.deepcopy(fresh), n) for n in range(3)]
    draw(head, 0)
    monkeypatch.delattr("mirgen.runtime.program.trace.Trace.record")
    for n in range(3):
        assert_same_bits(draw(head, n), expected[n])


@every_execution
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda head: pickle.loads(pickle.dumps(head))])
def test_a_copy_of_a_head_shares_nothing_with_it(device, random, execution, clone):
    weight = device.array(normal(random, (ROWS, COLUMNS)))
    x, head = weight[7].copy(), OutputHead(weight, execution)
    head.top_k(x, 1)
    twin = clone(head)
    weight[...] = device.array(device.numpy(weight)[::-1])
    head.refresh(weight)
    assert [device.numpy(each.top_k(x, 1)[1]).item() for each in (twin, head)] == [7, ROWS - 8]


def test_other_ops_kernels_and_families_are_pickled_after_a_call(emulator, random):
    moe, arrays = small_moe(mirgen.testing.Device("emulator"), random)
    expected = moe(*arrays)
    assert_same_bits(pickle.loads(pickle.dumps(moe))(*arrays), expected)
    refinement = Fp8Refinement(input_features=64, output_features=9)
    x, logits = arrays[0], refinement.execute(arrays[0][0], arrays[0], np.zeros(9, "f4"))
    twin = pickle.loads(pickle.dumps(refinement))
    assert_same_bits(twin.execute(x[0], x, np.zeros(9, "f4")), logits)
    cast = mirgen_kernels.DenseCast().f32_to_bf16
    assert_same_bits(pickle.loads(pickle.dumps(cast))(logits), cast(logits))


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@every_execution
def test_a_head_s_memory_is_freed_at_del(emulator, random, no_collector, execution):
    weight, x = normal(random, (ROWS, COLUMNS)), normal(random, COLUMNS)
    head = OutputHead(weight, execution)
    head.logits(x), head.top_k(x, 2), head.sample(x, temperature=0), head.workspace_elements(1, 2)
    references = [weakref.ref(each) for each in (head, weight, *head._engine.arrays.values())]
    del head, weight
    assert [reference() for reference in references] == [None] * len(references)


def test_a_layer_s_weights_and_inputs_are_freed_at_del(emulator, random, no_collector):
    weights = normal(random, (4, 32, 64)), normal(random, (4, 64, 16))
    moe, x = Moe(gate_up=weights[0], down=weights[1], layout="fused_contiguous"), normal(random, 64)
    moe(x, np.array([0, 1]), np.ones(2, "f4"))
    references = [weakref.ref(each) for each in (moe, x, *weights)]
    del moe, x, weights
    assert [reference() for reference in references] == [None] * 4
