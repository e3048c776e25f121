import itertools

import attrs
import numpy as np
import pytest

import mirgen
from mirgen.emulator.program import Emulator
from mirgen.ops import ClampedSilu, Moe
from mirgen.ops.moe import references as moe_references
from mirgen.ops.moe import steps
from mirgen.ops.moe.layer import layer_for
from mirgen.ops.references import bf16
from mirgen.runtime.call.shapes import Call
from mirgen.runtime.device.arrays import HOST, View, dense_strides
from mirgen.testing import assert_close, assert_same_bits
from mirgen_kernels import SelectedDenseMoe
from tests.kernels.data import BF16, normal
from tests.kernels.moe_checks import Layer, routes

LAYOUTS = ("separate", "fused_contiguous", "fused_interleaved")


def launch_of(name, hidden, **options):
    """The geometry for 7 tokens, with I = 100 and K = 3."""
    family = SelectedDenseMoe(
        input_features=hidden, output_features=100, expert_count=4, selected_count=3, **options
    )
    kernel = getattr(family, name)
    shape = {"gated": (7, hidden), "finalize": (7, 3, hidden)}.get(name, (7, 3, 100))
    first = kernel._buffers[0]
    views = {first.name: View(first.dtypes[0], 2, shape, dense_strides(shape, 2), HOST)}
    call = Call(name, kernel._by_name, views, HOST, Emulator(check_races=True))
    call.expect = lambda *arguments, **keywords: None
    launch = kernel._plan(family, call)
    return launch.grid, launch.block, launch.shared


BOTH = {"gate_transposed": True, "up_transposed": True}
DOWN = {"down_transposed": True}


@pytest.mark.parametrize(
    ("name", "hidden", "options", "expected"),
    [
        ("gated", 300, {"gate_up_layout": LAYOUTS[2], **BOTH}, ((4, 3, 7), (32, 2, 1), 512)),
        ("gated", 300, {"gate_up_layout": LAYOUTS[2]}, ((13, 3, 7), (32, 8, 1), 0)),
        ("gated", 300, {"gate_up_layout": LAYOUTS[1], **BOTH}, ((13, 3, 7), (32, 8, 1), 0)),
        ("gated", 300, BOTH, ((13, 3, 7), (32, 8, 1), 0)),
        ("reduce", 300, DOWN, ((10, 7, 1), (32, 8, 1), 1024)),
        ("reduce", 300, {}, ((38, 7, 1), (32, 8, 1), 0)),
        ("project", 300, DOWN, ((5, 3, 7), (32, 8, 1), 2048)),
        ("project", 301, DOWN, ((10, 3, 7), (32, 8, 1), 1024)),
        ("project", 300, {}, ((38, 3, 7), (32, 8, 1), 0)),
        ("finalize", 300, {}, ((2, 7, 1), (256, 1, 1), 0)),
    ],
)
def test_the_general_kernels_geometry(name, hidden, options, expected):
    assert launch_of(name, hidden, **options) == expected


def make(device, random, hidden=72, inner=40, layout=LAYOUTS[1], transposed=False, **options):
    """A random layer, and the op for it."""
    biased, activation = options.get("biased", False), options.get("activation", "silu")
    clamp = isinstance(activation, ClampedSilu)
    family = SelectedDenseMoe(
        input_features=hidden,
        output_features=inner,
        expert_count=options.get("experts", 3),
        selected_count=options.get("selected", 2),
        gate_up_layout=layout,
        **{f"{part}_transposed": transposed for part in ("gate", "up", "down")},
        **{f"{part}_bias": biased for part in ("gate", "up", "down")},
        **{"activation": "clamped_silu", **attrs.asdict(activation)}
        if clamp
        else {"activation": activation},
    )
    layer = Layer(family, random)
    first, second = layer.stored(device)
    gate = "gate" if layout == "separate" else "gate_up"
    return layer, Moe(
        **{gate: first["gate_weight"], f"{gate}_bias": first.get("gate_biases")},
        up=first.get("up_weight"),
        up_bias=first.get("up_biases"),
        down=second["down_weight"],
        down_bias=second["down_biases"],
        layout=layout,
        transposed=transposed,
        activation=activation,
    )


def check(layer, output, x, ids, routing):
    inner, slack = layer.gated(x, ids)
    projected, rounding = layer.projected(bf16(inner), ids)
    # An inner activation near a rounding boundary may go either way, and carries that along.
    doubt = slack + 2.0**-20 * abs(inner)
    doubt = bf16(inner + doubt) - bf16(inner - doubt)
    moved = moe_references.expert_products(
        doubt.reshape(ids.size, -1), ids.ravel(), layer.down, None
    )[1]
    moved = moved.reshape(projected.shape)
    rounding += moved + (moved > 0) * 2.0**-7 * abs(projected)
    expected, tolerances = layer.combined(projected, rounding, ids, routing)
    assert_close(output, expected, **tolerances)


def run(device, random, layer, moe, tokens):
    x, (ids, routing) = (
        normal(random, (tokens, layer.family.input_features)),
        routes(layer.family, random, tokens),
    )
    output = device.poisoned(x.shape, "bf16")
    garbage = device.poisoned(moe.workspace_elements(*ids.shape), "u32")
    assert moe(*map(device.array, (x, ids, routing)), output, workspace=garbage) is output
    check(layer, output, x, ids, routing)


ACTIVATIONS = itertools.cycle(["silu", "gelu_tanh", ClampedSilu(1.702, 1.5, 1), "silu"])


@pytest.mark.parametrize(("hidden", "inner"), [(72, 40), (37, 22)], ids=["aligned", "ragged"])
@pytest.mark.parametrize(
    ("layout", "transposed", "activation"),
    [(*pair, next(ACTIVATIONS)) for pair in itertools.product(LAYOUTS, (False, True))],
)
def test_every_layout(device, random, layout, transposed, activation, hidden, inner):
    options = {"activation": activation, "biased": activation != "silu"}
    run(device, random, *make(device, random, hidden, inner, layout, transposed, **options), 9)


@pytest.mark.parametrize(("tokens", "batch_slots"), [(1, 1), (9, 32), (40, 128), (200, 128)])
def test_every_batch_size_of_any_card(device, random, tokens, batch_slots, monkeypatch):
    monkeypatch.setattr("mirgen.ops.moe.steps.runs_on", lambda *_: False)
    layer_for.cache_clear()
    layer, moe = make(device, random)
    layer_for.cache_clear()
    assert moe._layer.dry_run("", tokens, 2).families[-2 + (tokens > 64)].batch_slots == batch_slots
    run(device, random, layer, moe, tokens)


@pytest.mark.parametrize("sizes", [(72, 40), (37, 22)], ids=["aligned", "ragged"])
@pytest.mark.parametrize("pair", [[0, -1], [-1, -1], [0, 3], [1, 1], [2**32, 2]])
@pytest.mark.parametrize("tokens", [1, 18])
def test_every_token_takes_the_same_odd_pair_of_ids(device, random, sizes, pair, tokens):
    layer, moe = make(device, random, *sizes)
    x, ids = normal(random, (tokens, sizes[0])), np.array([pair] * tokens)
    routing = normal(random, ids.shape, "f32")
    check(layer, moe(*map(device.array, (x, ids, routing))), x, ids, routing)


def test_a_token_has_the_same_bits_alone_and_in_a_strided_batch(device, random):
    layer, moe = make(device, random)
    states, (ids, routing) = normal(random, (60, 2, 72)), routes(layer.family, random, 60)
    batch = moe(device.array(states)[:, 1], device.array(ids), device.array(routing))
    alone = moe(*map(device.array, (states[-1, 1], ids[-1], routing[-1])))
    assert_same_bits(alone, batch[-1])


@pytest.mark.parametrize("sizes", [(72, 40), (37, 22)], ids=["aligned", "ragged"])
def test_a_long_batch_goes_in_chunks(device, random, monkeypatch, sizes):
    monkeypatch.setattr(steps, "MAX_SLOTS", 20)
    layer, moe = make(device, random, *sizes, experts=4)
    assert moe.workspace_elements(25, 2) == moe.workspace_elements(10, 2)
    run(device, random, layer, moe, 25)


def test_no_tokens_are_refused_and_the_next_call_works(device, random):
    layer, moe = make(device, random)
    arrays = normal(random, (1, 72)), *routes(layer.family, random, 1)
    with pytest.raises(mirgen.ArgumentError, match="tokens must be at least 1"):
        moe(*(device.array(array)[:0] for array in arrays))
    run(device, random, layer, moe, 1)


def test_a_kernel_refuses_more_tokens_than_its_grid_holds(device):
    family = SelectedDenseMoe(input_features=8, output_features=8, expert_count=2, selected_count=1)
    with pytest.raises(mirgen.ArgumentError, match="65535"):
        family.finalize(device.array(np.zeros((70_000, 1, 8), "f4")))


def test_the_workspace_is_bounded_and_never_shrinks(emulator):
    down, gate_up = np.empty((4, 2880, 2880), BF16), np.empty((4, 5760, 2880), BF16)
    moe = Moe(gate_up=gate_up, down=down, layout="fused_contiguous")
    sizes = [moe.workspace_elements(tokens, 4) for tokens in (1, *range(2, 70_000, 499))]
    assert sizes == sorted(sizes)
    assert 4 * sizes[-1] <= 2**28


on_gpu = pytest.mark.parametrize(
    "device", [pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)


@on_gpu
@pytest.mark.parametrize("sizes", [(72, 40), (37, 22)], ids=["aligned", "ragged"])
def test_70000_tokens(device, random, sizes):
    run(device, random, *make(device, random, *sizes), 70_000)


@on_gpu
@pytest.mark.parametrize(
    "options",
    [
        {"hidden": 2880, "inner": 2880, "layout": LAYOUTS[2], "transposed": True, "biased": True}
        | {"activation": ClampedSilu(1.702, 7, 1), "experts": 4, "selected": 4},
        {"hidden": 2048, "inner": 768, "experts": 16, "selected": 8},
    ],
    ids=["gpt_oss", "qwen3"],
)
def test_real_models_experts_at_full_size(device, random, options):
    layer, moe = make(device, random, **options)
    for tokens in (1, 8, 40, 150):
        run(device, random, layer, moe, tokens)


@on_gpu
@pytest.mark.parametrize("tokens", [1, 30])
def test_replays_of_chained_layers_follow_their_inputs(device, random, tokens):
    """Launches overlap, and each call reads the last one's output and reuses its workspace."""
    layer, moe = make(device, random, 512, 256, experts=8)
    ids, routing = routes(layer.family, random, tokens)
    arrays = [device.array(array) for array in (normal(random, (tokens, 512)), ids, routing)]
    workspace = device.poisoned(moe.workspace_elements(tokens, 2), "u32")
    with mirgen.capture() as graph:
        states = [arrays[0]]
        for _ in range(4):
            states.append(moe(states[-1], *arrays[1:], workspace=workspace))
    for _ in range(20):
        arrays[0].set(normal(random, (tokens, 512), scale=2))
        arrays[1].set(ids := random.integers(0, 8, (tokens, 2)))
        arrays[2].set(routing := random.uniform(0.5, 1, ids.shape).astype("f4"))
        graph.replay()
        for before, after in itertools.pairwise(map(device.numpy, states)):
            check(layer, after, before, ids, routing)


ONES = np.ones((3, 16, 8), BF16)
FUSED = {"gate_up": ONES, "down": ONES[:, :8].copy(), "layout": "fused_contiguous"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layout": None}, "with gate_up, layout must say where its gate rows are"),
        ({"layout": "separate"}, "the separate layout has no gate_up"),
        ({"up": ONES}, "the fused_contiguous layout has no up"),
        ({"gate_up": None}, "gate_up must be a NumPy array or a PyTorch tensor, got None"),
        (
            {"transposed": True},
            "gate_up must be bf16[experts=3, hidden=8, 2 * inner=16], got bf16[3, 16, 8]: its last "
            "two axes are swapped",
        ),
        ({"down_bias": ONES[:2, 0].copy()}, "down_bias must be bf16[experts=3, hidden=8], got"),
        ({"activation": "relu"}, "activation must be 'silu', 'gelu_tanh' or a ClampedSilu"),
        ({"activation": ClampedSilu(1, -7, 0)}, "the rule sound_clamp is broken"),
    ],
)
def test_a_layer_that_is_refused(emulator, change, message):
    with pytest.raises(mirgen.ArgumentError) as refusal:
        Moe(**FUSED | change)
    assert str(refusal.value).startswith(f"Moe: {message}")


@pytest.mark.parametrize(
    ("ids", "routing", "message"),
    [
        ((2, 4), (2, 4), "the rule enough_experts is broken"),
        ((3, 2), (3, 2), "ids must be u32|i32|i64[tokens=2, selected=2], got i64[3, 2]"),
        ((2, 2), (2, 3), "routing must be bf16|f32[tokens=2, selected=2], got f32[2, 3]"),
    ],
)
def test_a_call_that_is_refused(emulator, ids, routing, message):
    with pytest.raises(mirgen.ArgumentError) as refusal:
        Moe(**FUSED)(ONES[0, :2], np.zeros(ids, int), np.ones(routing, "f4"))
    assert str(refusal.value).startswith(f"Moe: {message}")
