"""What a program cannot repeat is refused, and what has changed is traced again."""

import types

import numpy as np
import pytest

import mirgen
from mirgen.ops import OutputHead
from mirgen.testing import assert_same_bits
from tests.kernels.data import normal

X = np.arange(1, 9, dtype=np.float32)
FACTOR = 2.0


def assign(array, value):
    array[...] = value


@pytest.mark.parametrize(
    "operation",
    [
        lambda y: y + 1,
        lambda y: 2 * y,
        lambda y: -y,
        lambda y: y.sum(),
        lambda y: y.astype("f2"),
        lambda y: y.copy(),
        lambda y: float(y[0]),
        lambda y: y[0] > 0,
        lambda y: bool(y),
        lambda y: y[[0, 1]],
        lambda y: assign(y, 0),
        lambda y: np.asarray(y),
        lambda y: np.exp(y),
        lambda y: np.concatenate([y, y]),
        lambda y: X + y,
        lambda y: np.from_dlpack(y),
        lambda y: types.SimpleNamespace(y=y),
    ],
)
def test_an_operation_on_an_intermediate_is_refused(device, k, operation):
    written = device.array(np.zeros_like(X))
    step = mirgen.program(lambda x, y: operation(k.scale(x, y)), name="step")
    with pytest.raises(mirgen.ArgumentError, match=r"^step: .*cannot be recorded in a program"):
        step(device.array(X), written)
    assert not device.numpy(written).any()


def held_operations(xp, k, held):
    return {
        "arithmetic": lambda x: k.add(x, held * 2),
        "a new input": lambda x: k.add(x, xp.ones_like(held)),
        "a new output": lambda x: k.scale(x, xp.empty_like(held)),
        "a new result": lambda x: (k.scale(x), xp.zeros_like(held)),
        "in place": lambda x: (held.__iadd__(1), k.add(x, held))[1],
        "a view in place": lambda x: (assign(held[:2], 0), k.add(x, held))[1],
        "on a stand-in": lambda x: xp.add(k.scale(x), held),
    }


@pytest.mark.parametrize("name", held_operations(None, None, None))
def test_an_operation_on_an_array_that_it_holds_is_refused(device, k, name):
    held = device.array(X)
    step = mirgen.program(held_operations(device._xp, k, held)[name])
    with pytest.raises(mirgen.ArgumentError, match="cannot be recorded in a program"):
        step(device.array(X))
    assert_same_bits(held, X)
    held += 1


@pytest.mark.parametrize("name", [*held_operations(None, None, None), "a host read"])
def test_an_operation_of_pytorch_is_refused(emulator, k, torch, name):
    held = torch.tensor(X)
    operations = held_operations(torch, k, held)
    operations["a host read"] = lambda x: k.scale(x, alpha=held[0].item())
    with pytest.raises(mirgen.ArgumentError, match=r"PyTorch's `\w+` cannot be recorded"):
        mirgen.program(operations[name])(torch.tensor(X))
    assert held.tolist() == X.tolist()


@pytest.mark.gpu
def test_a_host_read_by_cupy_is_refused(cupy, k):
    held = cupy.asarray(X)
    with pytest.raises(mirgen.ArgumentError, match="cannot be recorded in a program"):
        mirgen.program(lambda x: k.scale(x, alpha=float(held[0])))(held + 1)
    assert_same_bits(k.scale(held), 2 * X)


def test_mirgen_s_own_work_that_is_not_a_launch_is_refused(emulator, k, random):
    weight, y = normal(random, (40, 64)), X.copy()
    bound, head = k.scale.bind(X, y), OutputHead(weight, "int8_bounded")
    for step, what in [
        (bound, "a bound call"),
        (lambda: k.scale.bind(X, y), "`bind`"),
        (head.refresh, "OutputHead.refresh"),
        (lambda: OutputHead(weight), "OutputHead"),
        (lambda: k.scale(X, y, stream=0), "stream= of Steps.scale"),
    ]:
        with pytest.raises(mirgen.ArgumentError, match=f"{what}.* cannot be recorded"):
            mirgen.program(lambda x, step=step: step())(X)
    assert_same_bits(y, X)


def test_a_launch_on_held_arrays_alone_is_repeated(device, k):
    held, calls = device.array(X), device.array([0], "f32")
    step = mirgen.program(lambda: k.total(held[2:], calls=calls))
    for n in (1, 2, 3):
        assert device.numpy(step()).item() == X[2:].sum() + 6 * (n - 1)
        assert device.numpy(calls).item() == n
        held += 1


def test_a_stand_in_that_escapes_is_refused(emulator, k):
    kept = []
    mirgen.program(lambda x: kept.append(k.scale(x)))(X)
    for use in (lambda: k.scale(kept[0]), lambda: mirgen.program(lambda x: k.add(x, kept[0]))(X)):
        with pytest.raises(mirgen.ArgumentError, match="kept from"):
            use()


def test_changed_python_state_is_traced_again(emulator, k, monkeypatch):
    bias, table = np.zeros_like(X), np.array([1.0])
    settings = types.SimpleNamespace(layers=[{"alpha": 1.0}])

    def factor():
        return FACTOR * float(table[0]) * settings.layers[-1]["alpha"]

    step = mirgen.program(lambda x: k.add(k.scale(x, alpha=factor()), bias))

    def check():
        assert_same_bits(step(X), np.float32(factor()) * X + bias)

    check()
    bias = X + 1
    check()
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    check()
    table[0] = 5
    check()
    settings.layers[0]["alpha"] = 0.5
    check()
    settings.layers.append({"alpha": 4.0})
    check()
    settings.layers = [{"alpha": 8.0}]
    check()


def test_a_head_s_new_weight_reaches_a_program_that_calls_it(emulator, random):
    weight = normal(random, (40, 64))
    head, other = OutputHead(weight, "int8_bounded"), weight[::-1].copy()
    step = mirgen.program(lambda x: head.top_k(x, 1)[1])
    assert step(weight[7].copy()).item() == 7
    head.refresh(other)
    assert step(weight[7].copy()).item() == 32


def test_a_module_s_new_parameter_or_memory_is_seen(emulator, k, torch):
    model = torch.nn.ModuleList([torch.nn.Linear(1, 8)])
    step, x = mirgen.program(lambda x: k.add(x, model[0].bias.detach()[:])), torch.tensor(X)
    for change in (
        lambda: None,
        lambda: setattr(model[0].bias, "data", torch.ones(8)),
        lambda: setattr(model[0], "bias", torch.nn.Parameter(torch.full((8,), 3.0))),
    ):
        change()
        assert torch.equal(step(x), x + model[0].bias)
