"""Optional, in-place and strided buffers, workspaces, scalars and `bind`, at work."""

import copy
import gc
import inspect
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mirgen
from mirgen import runtime
from mirgen.testing import assert_close, assert_same_bits
from mirgen_kernels import DenseVector
from tests.kernels.data import BF16

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(scope="module")
def features(trial):
    return trial.Features()


def test_an_optional_buffer(device, features):
    x = device.array(X)
    assert_close(features.add(x), X / 2)
    assert_close(features.add(x, x), X / 2 + X)


def test_a_buffer_that_a_field_calls_for(device, trial, features):
    x, bias, biased = device.array(X), device.array(X[1]), trial.Features(biased=True)
    assert_close(biased.add(x, bias=bias), X / 2 + X[1])
    with pytest.raises(
        mirgen.ArgumentError, match=r"bias \(f32\[width=4\]\) must be given when bi"
    ):
        biased.add(x)
    with pytest.raises(mirgen.ArgumentError, match="bias must be omitted: it is used only when bi"):
        features.add(x, bias=bias)


def test_in_place_only_where_declared_and_only_exactly(device, features):
    x = device.array(X)
    assert features.add(x, total=x) is x
    assert_close(x, X / 2)
    with pytest.raises(mirgen.ArgumentError, match="overlaps x without being the same array as x"):
        features.add(x[:2], total=x[1:])
    with pytest.raises(mirgen.ArgumentError, match=r"total is written .* overlaps other$"):
        features.add(x, x, total=x)


def test_interleaved_views_do_not_overlap(device, features):
    cache = device.array(np.stack([X, -X], axis=1))
    features.add(cache[:, 0], total=cache[:, 1])
    assert_close(cache, np.stack([X, X / 2], axis=1))
    shifted = cache.reshape(3, 8)[:, 3:7]
    with pytest.raises(mirgen.ArgumentError, match="overlaps x"):
        features.add(cache[:, 0], total=shifted)


def test_broadcast_and_reversed_views(emulator, features):
    repeated = np.lib.stride_tricks.as_strided(X[1].copy(), (3, 4), (0, 4))
    assert_close(features.add(repeated), repeated / 2)
    with pytest.raises(mirgen.ArgumentError, match="total must not overlap itself"):
        features.add(X, total=repeated)
    with pytest.raises(mirgen.ArgumentError, match="x must have no negative stride"):
        features.add(X[::-1])


def test_a_grid_that_cannot_hold_the_batch(device, features):
    with pytest.raises(mirgen.ArgumentError) as refusal:
        features.add(device.poisoned((70_000, 4), "f32"))
    assert str(refusal.value) == (
        "Features.add: the grid would be (1, 70000, 1), but its y must be from 1 to 65535"
    )


def test_scalars_arrive_whole(device, features):
    values = {
        "a": -(2**31),
        "b": 2**32 - 1,
        "c": -(2**62),
        "d": 2**63,
        "e": 0.5,
        "f": 0.1,
        "g": True,
    }
    seen = features.scalars(device.array(np.zeros(8)), **values)
    assert device.numpy(seen).tolist() == [*values.values(), 0]


@pytest.mark.parametrize("two", [2, 2.0, np.float64(2), np.float32(2), np.int8(2), BF16(2)])
def test_any_kind_of_two_is_2f(device, features, two):
    assert device.numpy(features.scalars(device.poisoned(7, "f64"), e=two))[4] == 2


def test_scalars_that_are_refused(emulator, features):
    with pytest.raises(mirgen.ArgumentError, match="e must be a number, got nothing"):
        features.scalars(np.zeros(7))
    with pytest.raises(mirgen.ArgumentError, match="g must be True or False, got 1"):
        features.scalars(np.zeros(7), e=0, g=1)
    with pytest.raises(mirgen.ArgumentError, match="f is outside the range of f64"):
        features.scalars(np.zeros(7), e=0, f=10**400)
    with pytest.raises(mirgen.ArgumentError, match="give at least one array"):
        features.scalars(e=0)


def test_narrow_scalars_and_ones_that_are_worked_out(device, features):
    seen = device.poisoned(16, "f64")[::2]
    # The bf16 is just above a tie, which rounding through f32 would miss.
    features.narrow(seen, a=-128, b=255, c=-32768, d=16383, e=65519, f=1 + 2**-8 + 2**-40)
    assert device.numpy(seen).tolist() == [-128, 255, -32768, 16383, 65504, 1 + 2**-7, 32766, 2]
    for value in (-0.0, 0.1, -3e38, 2**-133, 1e-39, np.inf, np.nan):
        features.narrow(seen, f=value)
        assert_same_bits(seen[5:6], np.float32([value]).astype(BF16).astype(float))


@pytest.mark.parametrize(
    ("scalars", "message"),
    [
        ({"a": 128}, r"a must be an integer from -128 to 127 \(i8\)"),
        ({"b": -1}, r"b must be an integer from 0 to 255 \(u8\)"),
        ({"e": 65520.0}, "e is outside the range of f16"),
        ({"f": 3.4e38}, "f is outside the range of bf16"),
        ({"d": 16384}, r"g must be an integer from -32768 to 32767 \(i16\), got 32768"),
    ],
)
def test_a_narrow_scalar_that_does_not_fit(emulator, features, scalars, message):
    with pytest.raises(mirgen.ArgumentError, match=message):
        features.narrow(np.zeros(8), **scalars)


def test_lengths_that_the_data_decides(device, features):
    values = device.array([5, 6, 7], "f32")
    firsts, found = map(device.numpy, features.select(device.array([0, 2, 2, 3], "i32"), values))
    assert len(firsts) == 3 and firsts[: found[0]].tolist() == [5, 7]
    with pytest.raises(mirgen.ArgumentError, match="segments must be at least 1"):
        features.select(device.array([0], "i32"), values)


def test_a_workspace_is_zeroed_before_every_launch(device, features):
    start = np.arange(-100, 900, dtype=np.int32)
    values, garbage = device.array(start), device.array([7, 7, 7], "u32")
    bound = features.count.bind(values)
    for call in (bound, bound, lambda: features.count(values, counters=garbage)):
        assert device.numpy(call()).tolist() == [899]
    assert_same_bits(values, start * 8)
    assert device.numpy(garbage)[2] == 7
    with pytest.raises(mirgen.ArgumentError, match="999 is not a multiple of 2"):
        features.count(values[1:])


def test_shared_memory_past_48_kb_works_and_past_the_card_is_refused(device, features):
    x = np.arange(20_000, dtype=np.float32)
    assert_same_bits(features.reverse(device.array(x)), x[::-1])
    with pytest.raises(mirgen.ArgumentError, match="would need 400000 bytes of dynamic shared"):
        features.reverse(device.poisoned(100_000, "f32"))


def test_a_block_that_the_call_decides(device, features):
    x = device.array(X.ravel())
    assert_same_bits(features.reverse(x[:4], threads=1), X[0, ::-1])
    with pytest.raises(mirgen.ArgumentError, match=r"A long array needs a whole warp\. Expected"):
        features.reverse(x, threads=1)
    with pytest.raises(mirgen.ArgumentError, match="its x must be from 1 to 1024"):
        features.reverse(x, threads=1025)


def test_an_enum_reaches_cuda(device, trial):
    for layout, flag in (("fused_interleaved", 1), (trial.Layout.fused_contiguous, 0)):
        family = trial.Experts(hidden=1, inner=1, experts=1, selected=1, layout=layout)
        assert family.layout is trial.Layout(layout)
        arrays = device.array([1], "bf16"), device.array([0], "i32"), device.array([1, 1], "bf16")
        assert device.numpy(family.gated(*arrays)).item() == flag


def test_a_bound_call_launches_on_the_arrays_as_they_are_now(device, features):
    x, total = device.array(X), device.array(np.zeros_like(X))
    bound = features.add.bind(x, total=total)
    assert not device.numpy(total).any()
    x += 2
    assert bound() is total
    assert_close(total, X / 2 + 1)


def test_a_bound_call_keeps_its_arrays_alive(emulator, features):
    x = X.copy()
    bound, reference = features.add.bind(x), weakref.ref(x)
    del x
    gc.collect()
    assert reference() is not None
    assert_close(bound(), X / 2)


def test_a_bound_call_keeps_a_tensor_s_storage_alive(emulator, features, torch):
    x = torch.ones(3, 4)
    bound = features.add.bind(x)
    x.data = torch.zeros(3, 4)
    reuse = [torch.full((3, 4), 9.0) for _ in range(50)]
    assert_close(bound(), np.full((3, 4), 0.5))
    assert all((tensor == 9).all() for tensor in reuse)


def test_eight_threads_on_the_emulator(features):
    def work(seed):
        with mirgen.emulate():
            return all((features.add(X + seed + i) == (X + seed + i) / 2).all() for i in range(50))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(0, 800, 100)))


def test_a_family_is_a_value():
    family = DenseVector(input_features=np.int64(8), output_features=3)
    assert repr(family.execute) == "DenseVector(input_features=8, output_features=3).execute"
    assert {family, copy.deepcopy(family), pickle.loads(pickle.dumps(family))} == {family}
    assert family != DenseVector(input_features=8, output_features=4)
    with pytest.raises(AttributeError, match="fixed at construction"):
        family.input_features = 9


def test_help_shows_the_true_signature():
    parameters = inspect.signature(
        DenseVector(input_features=8, output_features=3).execute
    ).parameters
    assert list(parameters) == ["input", "weight", "output", "bias", "alpha", "beta", "stream"]
    assert parameters["weight"].default is inspect.Parameter.empty


def test_a_module_from_a_later_mirgen_is_refused():
    runtime.require_interface(1, "kernels.old")
    with pytest.raises(mirgen.MirgenError, match=r"kernels\.new needs runtime interface 99"):
        runtime.require_interface(99, "kernels.new")
