"""Layers of quantized experts."""

import numpy as np
import pytest

import mirgen
from mirgen.ops import ClampedSilu, Moe, references
from mirgen.ops.linear.references import activate
from mirgen.runtime.device.libraries import short_name
from mirgen.testing import Device, assert_close
from tests.kernels.data import normal
from tests.linear.shipped import MAIN, make
from tests.linear.test_linear import as_multiplied

EXPERTS, HIDDEN, INNER = 3, 136, 72
slow = pytest.mark.slow


def layer(device, random, names, layout, sizes=(EXPERTS, HIDDEN, INNER), bias="bf16"):
    """Return the op, and a function that gives its result in float64."""
    experts, hidden, inner = sizes
    down, down_values = make(names[-1], device, random, (experts, hidden, inner))
    biases = normal(random, (experts, 2 * inner), bias), normal(random, (experts, hidden), bias)
    if layout == "separate":
        parts = [make(name, device, random, (experts, inner, hidden)) for name in names[:2]]
        values = np.concatenate([values for _, values in parts], axis=1)
        first = {"gate": parts[0][0], "up": parts[1][0]}
        first |= dict(
            zip(("gate_bias", "up_bias"), map(device.array, np.split(biases[0], 2, 1)), strict=True)
        )
    else:
        weight, values = make(names[0], device, random, (experts, 2 * inner, hidden))
        first = {"gate_up": weight, "gate_up_bias": device.array(biases[0])}
    moe = Moe(
        **first,
        down=down,
        down_bias=device.array(biases[1]),
        layout=layout,
        activation=ClampedSilu(1.702, 2, 1),
    )

    def expected(x, ids, routing, long=False):
        firsts, downs = (
            as_multiplied(device, name, each, short_name(x.dtype)) if long else each
            for name, each in ((names[0], values), (names[-1], down_values))
        )

        def rounded(array):
            return array.astype(x.dtype).astype(float)

        total = np.zeros(x.shape)
        for expert in range(experts):
            tokens, places = np.nonzero(ids == expert)
            both = rounded(
                references.product(x[tokens], firsts[expert])[0] + biases[0][expert].astype(float)
            )
            halves = (
                (both[:, ::2], both[:, 1::2]) if "interleaved" in layout else np.split(both, 2, 1)
            )
            terms = references.product(
                rounded(activate(*halves, "clamped_silu", 1.702, 2, 1)), downs[expert]
            )[0]
            np.add.at(
                total,
                tokens,
                rounded(terms + biases[1][expert].astype(float))
                * routing[tokens, places, None].astype(float),
            )
        return total

    return moe, expected


def check(
    device, random, moe, expected, tokens, dtype="bf16", sizes=(EXPERTS, HIDDEN, INNER), long=False
):
    x, ids = (
        normal(random, (tokens, sizes[1]), dtype),
        random.integers(-1, sizes[0] + 1, (tokens, 2)),
    )
    ids[0] = 1, 0
    routing = random.uniform(0.2, 1, ids.shape).astype(x.dtype)
    workspace = device.poisoned(moe.workspace_elements(tokens, 2), "u32")
    output, wanted = (
        moe(*map(device.array, (x, ids, routing)), workspace=workspace),
        expected(x, ids, routing, long),
    )
    # A value that rounds the other way in an early step moves every later one a little.
    assert_close(output, wanted, atol=(2**-6 if dtype == "bf16" else 2**-9) * wanted[0].std())


@pytest.mark.parametrize(
    ("names", "layout", "tokens", "dtype"),
    [
        (["mxfp4"], "fused_interleaved", 1, "bf16"),
        (["fp8 blocks"], "fused_contiguous", 7, "bf16"),
        (["act-order"] * 3, "separate", 7, "f16"),
        pytest.param(["mxfp4"], "fused_interleaved", 150, "bf16", marks=slow),
        pytest.param(["mxfp4"], "fused_interleaved", 7, "f16", marks=slow),
        pytest.param(["act-order"], "fused_contiguous", 70, "bf16", marks=slow),
        pytest.param(["nvfp4"] * 3, "separate", 20, "bf16", marks=slow),
        pytest.param(["awq", "mlx 3 bits", "bf16"], "separate", 7, "bf16", marks=slow),
        pytest.param(["f16", "int8 zeros"], "fused_contiguous", 7, "bf16", marks=slow),
        pytest.param(["bf16"], "fused_contiguous", 7, "f16", marks=slow),
    ],
)
def test_formats_layouts_and_batches(device, random, names, layout, tokens, dtype):
    check(
        device,
        random,
        *layer(device, random, names, layout, bias=dtype),
        tokens,
        dtype,
        long=tokens > 64,
    )


@pytest.mark.gpu
@pytest.mark.parametrize("name", MAIN[2:7])
def test_real_sizes_at_full_size(random, name):
    sizes = 8, 2048, 768
    with Device("gpu") as device:
        moe, expected = layer(device, random, [name], "fused_contiguous", sizes)
        for tokens in (1, 8, 60, 600):
            check(device, random, moe, expected, tokens, sizes=sizes, long=tokens > 64)


def test_refusals(emulator, random):
    weight = make("mxfp4", Device("emulator"), random, (3, 64, 64))[0]
    with pytest.raises(mirgen.ArgumentError) as refusal:
        Moe(gate_up=weight, down=weight, layout="fused_contiguous")
    assert str(refusal.value) == (
        "Moe: gate_up must be [experts=3, 2 * inner=128, hidden=64], got a weight of [3, 64, 64]"
    )
    with pytest.raises(mirgen.ArgumentError, match="a quantized weight is never transposed"):
        Moe(gate=weight, up=weight, down=weight, transposed=True)
