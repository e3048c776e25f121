"""Linear layers in every format."""

import copy
import itertools

import numpy as np
import pytest

import mirgen
from mirgen.ops import Fp8, Integers, Linear, Mxfp4, Nvfp4, references
from mirgen.ops.linear import steps
from mirgen.testing import Device, assert_close, assert_same_bits
from mirgen_kernels._long_linear import LongLinear
from tests.kernels.data import BF16, normal
from tests.linear import shipped
from tests.linear.shipped import FORMATS, MAIN, make

SHAPE = 40, 328


def check(device, random, linear, values, tokens, dtype="bf16", bias=0, offset=0):
    x = normal(random, (tokens, values.shape[1]), dtype)
    output = device.poisoned((tokens, len(values)), dtype, offset=offset)
    assert linear(device.array(x, offset=offset), output) is output
    sums, terms = references.product(x, values)
    # A product with offsets is the difference of two larger sums.
    assert_close(output, sums + bias, terms=4 * (terms + abs(bias)), atol=2.0**-25)


def as_multiplied(device, name, values, dtype="bf16"):
    """In a long batch on Hopper, a weight with a scale for each group is rounded."""
    is_exact = name in ("bf16", "f16", "nvfp4", "fp8 rows")
    if is_exact or not mirgen.runs_on(LongLinear, device.array(np.ones(1, "f4"))):
        return values
    return values.astype(BF16 if dtype == "bf16" else "f2")


def cases():
    """The main formats in one dtype each, and the rest in the slow run."""
    for (index, name), dtype in itertools.product(enumerate(FORMATS), ("bf16", "f16")):
        quick = name in MAIN and dtype == ("bf16", "f16")[index % 3 == 2]
        yield pytest.param(name, dtype, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize(("name", "dtype"), list(cases()))
def test_each_weight_is_decoded_exactly(device, random, name, dtype):
    weight, values = make(name, device, random, SHAPE)
    if hasattr(weight, "decode"):
        assert_same_bits(weight.decode(), values)
    units = np.eye(SHAPE[1], dtype="f4")[np.r_[0:16, 125:131, 318:328]]
    linear = Linear(weight)
    for part in np.split(units, 4):
        expected = (part @ values.T).astype(device.array(part, dtype).dtype)
        assert_close(linear(device.array(part, dtype)), expected, rtol=0)
    check(device, random, linear, values, 5, dtype, offset=1)


@pytest.mark.parametrize("name", ["bf16", "awq"])
@pytest.mark.parametrize(
    "tokens",
    [
        1,
        13,
        pytest.param(20, marks=pytest.mark.slow),
        pytest.param(50, marks=pytest.mark.slow),
        131,
    ],
)
def test_every_bucket_of_the_kernel_for_all_cards(device, random, monkeypatch, name, tokens):
    monkeypatch.setattr(steps, "runs_on", lambda *_: False)
    weight, values = make(name, device, random, (150, 200))
    bias = normal(random, 150, ("bf16", "f16", "f32")[tokens % 3])
    check(
        device, random, Linear(weight, device.array(bias)), values, tokens, bias=bias.astype(float)
    )


@pytest.mark.parametrize("name", ["bf16", "int4", "fp8 blocks"])
@pytest.mark.parametrize("shape", [(1, 1), (17, 37), (3, 1027)])
def test_ragged_sizes(device, random, name, shape):
    weight, values = make(name, device, random, shape)
    check(device, random, Linear(weight), values, 3)


@pytest.mark.gpu
@pytest.mark.parametrize("name", MAIN)
def test_real_sizes_at_full_size(random, name):
    with Device("gpu") as device:
        weight, values = make(name, device, random, (1500, 2880))
        linear = Linear(weight)
        for tokens in (1, 16, 64):
            check(device, random, linear, values, tokens)
        check(device, random, linear, as_multiplied(device, name, values), 700)


@pytest.mark.gpu
def test_70000_tokens(random):
    with Device("gpu") as device:
        weight, values = make("act-order", device, random, (24, 136))
        check(device, random, Linear(weight), as_multiplied(device, "act-order", values), 70_000)


def test_mxfp4_s_edge_scales(device):
    scales = np.array([[0], [1], [63], [145], [254], [255]], np.uint8)
    codes = np.tile(shipped.stream(np.array([1, 9] + [0] * 30), 4), (6, 1))
    weight = Mxfp4(device.array(codes), device.array(scales))
    expected = np.array([2.0**-128, 2.0**-127, 2.0**-65, 2.0**17, 2.0**126, np.nan], "f4")
    assert_same_bits(weight.decode()[:, 1], -expected)
    assert_same_bits(
        Linear(weight)(device.array(np.eye(32)[:2], "bf16")),
        np.stack([expected, -expected]).astype(BF16),
    )
    overflowing = Mxfp4(np.full((1, 16), 0x44, np.uint8), np.array([[254]], np.uint8))
    assert np.isposinf(overflowing.decode()).all()


def test_an_e4m3_nan_spoils_its_own_row_alone(device, random):
    codes, x = np.full((20, 256), 0x38, np.uint8), device.array(np.ones((2, 256)), "bf16")
    codes[3, 200], codes[17, 0] = 0x7F, 0xFF
    scales = device.array(codes[:, ::-1][:, np.r_[55, 255, 0:14]])
    for weight in (
        Fp8(device.array(codes), device.array(np.ones((1, 2), "f4")), (128, 128)),
        Nvfp4(device.array(np.full((20, 128), 0x22, np.uint8)), scales, 1.0),
    ):
        expected = np.where(np.isin(np.arange(20), (3, 17)), np.nan, 256)
        assert_close(Linear(weight)(x), [expected] * 2)
        assert np.isnan(weight.decode()).any(axis=1).tolist() == np.isnan(expected).tolist()


@pytest.mark.parametrize("name", [name for name in FORMATS if name not in ("bf16", "f16")])
def test_prepared_weights_are_about_as_large_as_shipped_ones(random, name):
    from mirgen_kernels._arrange import Arrange

    options = FORMATS[name][1]
    if options.get("bits", 4) not in (4, 8) or options.get("group") == 8 or "odd" in name:
        pytest.skip("it is widened")
    weight, _ = make(name, Device("emulator"), random, (128, 2048))
    # A file packs its zeros as tightly as its codes, and has no index unless it is shuffled.
    zeros = getattr(weight, "zeros", None)
    size = weight.nbytes - (0 if zeros is None else zeros.size * (2 - weight.bits / 8))
    prepared = 8 * 2 * Arrange(input_features=2048, **weight._shipped().fields).line_words
    assert prepared <= size * (1.1 if (options.get("group") or 128) < 128 else 1.04)


def test_a_short_last_group_of_shuffled_columns_stays_short(device, random):
    weight, values = make("act-order", device, random, (128, 2880))
    linear = Linear(weight)
    check(device, random, linear, values, 3)
    assert linear.prepared_bytes <= 1.04 * (weight.nbytes - 1.5 * weight.zeros.size)


def test_shapes_tensors_and_copies(emulator, random, torch):
    weight, values = make("int4", Device("emulator"), random, SHAPE)
    linear = Linear(
        Integers(
            torch.tensor(weight.codes),
            torch.tensor(weight.scales.astype("f4")).bfloat16(),
            bits=4,
            group_size=128,
        )
    )
    x = torch.randn(2, 3, SHAPE[1]).bfloat16()
    assert (linear.input_features, linear.output_features) == SHAPE[::-1]
    assert_close(linear(x), x.double().numpy() @ values.T, atol=1e-5)
    assert torch.equal(copy.deepcopy(linear)(x[0]), linear(x)[0])
    assert Linear(torch.ones(SHAPE).bfloat16())(x[0, 0:2]).shape == (2, 40)
    assert linear.prepared_bytes and not Linear(torch.ones(SHAPE).bfloat16()).prepared_bytes


W, CODES = np.ones(SHAPE, BF16), np.zeros((4, 32), np.uint8)
ONES = np.ones((4, 2), "f4")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: Linear(W.astype("f4")),
            "Linear: weight must be bf16|f16[output_features=40, input_features=328], got f32",
        ),
        (lambda: Linear(W, W[0]), "Linear: bias must be bf16[output_features=40], got bf16[328]"),
        (
            lambda: Linear(W)(W.T.copy()),
            "Linear: x must be bf16|f16[tokens=328, input_features=328], got bf16[328, 40]",
        ),
        (
            lambda: Linear(W)(W, W[:, :40].astype("f2")),
            "Linear: output must be bf16[tokens=40, output_features=40], got f16",
        ),
        (
            lambda: Linear(W)(W[:0]),
            "Linear: x must be bf16|f16[tokens, input_features=328], got bf16[0, 328]: "
            "tokens must be at least 1",
        ),
        (
            lambda: Linear(W)(W[:2], W.ravel()[:80]),
            "Linear: output is written by the kernel, but overlaps",
        ),
        (
            lambda: Linear(Mxfp4(CODES[None], CODES[None, :, :2].copy())),
            "Linear: weight must have two axes",
        ),
        (
            lambda: Mxfp4(CODES, CODES),
            "Mxfp4: scales must be u8|i8|u32|i32|float8_e4m3fn[4, 2], got u8[4, 32]",
        ),
        (lambda: Mxfp4(CODES.T, CODES), "Mxfp4: codes must be contiguous"),
        (
            lambda: Fp8(CODES, ONES),
            "Fp8: scales must be bf16|f16|f32[] or [1] or [1, 1] or [4] or [4, 1], got f32[4, 2]",
        ),
        (lambda: Fp8(CODES, ONES, 128), "Fp8: block must be (rows, columns), got 128"),
        (
            lambda: Integers(CODES, ONES, bits=9),
            "Integers: bits must be one of 2, 3, 4, 5, 6, 7, 8, got 9",
        ),
        (
            lambda: Integers(CODES, ONES, bits=4, group_size=16),
            "Integers: scales must be bf16|f16|f32[4, 4], got f32[4, 2]",
        ),
        (
            lambda: Integers(CODES, ONES, bits=4, group_size=32, zeros=17 * ONES.astype("i2")),
            "Integers: zeros must be from 0 to 16, got 17 to 17",
        ),
        (
            lambda: Integers(
                CODES, ONES, bits=4, group_size=32, group_index=np.arange(64, dtype="i4")
            ),
            "Integers: group_index must be from 0 to 1",
        ),
        (
            lambda: Integers.quantize(W, group_size=12),
            "Integers.quantize: a group of columns must be a multiple of 8, got 12",
        ),
        (
            lambda: Fp8.quantize(W, "column"),
            "Fp8.quantize: block must be one of 'tensor', 'row', got 'column'",
        ),
        (
            lambda: Mxfp4.quantize(W[:, :7].copy()),
            "Mxfp4.quantize: the columns must be a multiple of 2, got 7",
        ),
    ],
)
def test_refusals(emulator, call, message):
    with pytest.raises(mirgen.ArgumentError) as refusal:
        call()
    assert str(refusal.value).startswith(message)
