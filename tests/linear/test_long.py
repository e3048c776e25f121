"""Long batches, on Hopper's own kernels and on those of other cards."""

import numpy as np
import pytest

import mirgen
from mirgen.ops import Linear, Moe, Packed
from mirgen.ops.linear import steps
from mirgen.testing import Device, assert_same_bits
from mirgen_kernels._long_experts import LongExperts
from mirgen_kernels._long_linear import LongLinear
from tests.kernels.data import normal
from tests.linear import test_experts as experts
from tests.linear.shipped import FORMATS, MAIN, make
from tests.linear.test_linear import as_multiplied, check

slow = pytest.mark.slow


@pytest.fixture
def hopper(device, monkeypatch):
    """Small matrices take the tiles of large ones."""
    if not mirgen.runs_on(LongLinear, device.array(np.ones(1, "f4"))):
        pytest.skip("needs compute capability 9.0")
    monkeypatch.setattr(steps, "medium_tile", lambda *_: None)
    monkeypatch.setattr(steps, "long_tile", lambda _, tokens: (256, 128, 64)[tokens % 3])
    chosen, choose = [], steps._kernels
    monkeypatch.setattr(steps, "_kernels", lambda *a, **k: chosen.append(a[0]) or choose(*a, **k))
    yield
    assert set(chosen) <= {LongLinear}


def cases():
    for name in ["packed", *MAIN, "fp8 rows", "int2 by 16", "mlx f32"]:
        dtype = "f16" if name in ("f16", "awq", "mlx f32") else "bf16"
        yield pytest.param(name, dtype, marks=() if name == "int4" else slow)


@pytest.mark.parametrize(("name", "dtype"), list(cases()))
def test_every_format(device, hopper, random, name, dtype):
    weight, values = make(name if name in FORMATS else "bf16", device, random, (280, 200))
    values = as_multiplied(device, name, values, dtype)
    bias = normal(random, 280, "f32")
    linear = Linear(Packed(weight) if name == "packed" else weight, device.array(bias))
    check(device, random, linear, values, 150, dtype, bias)
    check(device, random, linear, values, 201, dtype, bias, offset=1)


@slow
@pytest.mark.parametrize(("tokens", "columns"), [(2400, 37), (2401, 72), (302, 40)])
def test_each_tile_in_several_bands(device, hopper, random, tokens, columns):
    weight, values = make("int4", device, random, (19, columns))
    check(device, random, Linear(weight), as_multiplied(device, "int4", values), tokens)


@slow
def test_an_input_may_lie_anywhere(device, hopper, random):
    """The copy engine takes only aligned rows, and a program knows those of its own arrays only."""
    linear = Linear(device.array(normal(random, (72, 72), "bf16", 0.1)))
    host = normal(random, (150, 72), "bf16")
    once = device.numpy(linear(device.array(host)))
    for before, after in (8, 8), (1, 7), (0, 3):
        wide = device.array(np.pad(host, ((0, 0), (before, after))))
        assert_same_bits(linear(wide[:, before : before + 72]), once)
    assert_same_bits(linear(device.array(host.reshape(2, 75, 72))), once.reshape(2, 75, 72))
    twice = mirgen.program(lambda x: linear(linear(x)))
    assert_same_bits(twice(device.array(host, offset=1)), linear(device.array(once)))


@slow
def test_three_matrices_side_by_side(device, hopper, random):
    layers = [Linear(device.array(normal(random, (rows, 72), "bf16"))) for rows in (136, 8, 200)]
    matrices, x = [each._matrix for each in layers], device.array(normal(random, (150, 72), "bf16"))
    together = mirgen.program(lambda x: steps.product(x, 344, matrices))
    assert_same_bits(together(x), np.hstack([device.numpy(each(x)) for each in layers]))


@pytest.mark.parametrize(
    ("names", "layout", "tokens", "dtype"),
    [
        (["mxfp4"], "fused_interleaved", 700, "bf16"),
        pytest.param(["fp8 blocks"], "fused_contiguous", 100, "bf16", marks=slow),
        pytest.param(["fp8 rows"] * 3, "separate", 700, "bf16", marks=slow),
        pytest.param(["bf16"], "fused_contiguous", 700, "bf16", marks=slow),
        pytest.param(["bf16"], "fused_interleaved", 200, "bf16", marks=slow),
        pytest.param(["act-order"] * 3, "separate", 300, "f16", marks=slow),
    ],
)
def test_experts(device, hopper, random, names, layout, tokens, dtype):
    moe, expected = experts.layer(device, random, names, layout)
    assert LongExperts in map(type, moe._layer.families(2, [tokens]))
    experts.check(device, random, moe, expected, tokens, dtype, long=True)


@slow
@pytest.mark.parametrize("transposed", [False, True])
def test_a_token_s_bits_are_those_of_a_short_batch(device, hopper, random, transposed):
    gate, up, down = (device.array(normal(random, (2, 136, 136), "bf16", 0.1)) for _ in range(3))
    moe = Moe(gate=gate, up=up, down=down, transposed=transposed)
    x, ids = normal(random, (300, 136), "bf16"), random.integers(0, 2, (300, 1))
    arrays = [device.array(each) for each in (x, ids, np.ones((300, 1), "f4"))]
    assert_same_bits(moe(*(each[-3:] for each in arrays)), device.numpy(moe(*arrays))[-3:])


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["bf16", "int4", "mxfp4"])
def test_real_sizes(random, name):
    with Device("gpu") as device:
        weight, values = make(name, device, random, (3000, 1088))
        linear = Linear(weight)
        for tokens in (500, 2500):
            check(device, random, linear, as_multiplied(device, name, values), tokens)


def test_other_cards_get_other_kernels(emulator, random):
    moe, _ = experts.layer(Device("emulator"), random, ["mxfp4"], "fused_interleaved")
    for capability in (8, 0), (12, 0):
        assert LongExperts not in map(type, moe._layer.families(2, [700], capability))
