import copy
import ctypes
import json
import re
import types

import numpy as np
import pytest

import mirgen
from mirgen.integrations.checkpoints import Checkpoint, transfer
from mirgen.ops import Moe
from mirgen.ops.formats.quantized import Quantized
from mirgen.testing import assert_close, assert_same_bits
from tests.head.common import COLUMNS, ROWS
from tests.integrations import spellings
from tests.integrations.spellings import BF16, E4M3, MAIN, SPELLINGS, method, named, save
from tests.kernels.data import normal
from tests.linear.shipped import e2m1, e4m3, stream

LAYER, MLP = "model.layers.0.mlp.up_proj", "model.layers.0.mlp"


def written(folder, random, name, shape=(40, 96), layer=LAYER):
    config, writer = SPELLINGS[name]
    parts, values = writer(random, shape)
    return Checkpoint(save(folder, named(layer, parts), config)), values


def shapes_of(name):
    """Rows and columns that fill no word, group or block, wherever the spelling allows it."""
    if name.startswith("awq"):
        return (8, 1), (136, 163)
    if name.startswith(("mxfp4", "mlx", "gptq")):
        return (1, 32), (131, 160)
    return ((1, 2), (131, 166)) if "nvfp4" in name or name == "modelopt" else ((1, 1), (131, 163))


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_weight_is_its_formula(device, random, tmp_path, name):
    for shape in shapes_of(name):
        checkpoint, values = written(tmp_path, random, name, shape)
        assert_same_bits(checkpoint._tensors.stored(LAYER, None).decode(), values)
        assert_same_bits(checkpoint.weight(LAYER), values.astype(BF16))


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n != "gptq")) for n in MAIN]
)
def test_a_linear_with_its_bias(device, random, tmp_path, name):
    config, writer = SPELLINGS[name]
    (parts, values), bias = writer(random, (64, 64)), normal(random, 64, "f16")
    linear = Checkpoint(save(tmp_path, named(LAYER, parts | {"bias": bias}), config)).linear(LAYER)
    x = normal(random, (3, 64))
    assert linear.prepared_bytes
    assert_close(linear(device.array(x)), x.astype(float) @ values.T + bias, atol=1e-4)


@pytest.mark.parametrize(("dtype", "kept"), [(BF16, BF16), ("f2", "f2"), ("f4", BF16)])
def test_floats_keep_sixteen_bits(torch, place, random, tmp_path, dtype, kept):
    parts, _ = spellings.plain(random, (5, 7), dtype)
    checkpoint = Checkpoint(save(tmp_path, named(LAYER, parts), method("awq")))
    linear = checkpoint.linear(LAYER, device=place)
    assert_same_bits(linear._matrix.words, parts["weight"].astype(kept))
    assert_same_bits(checkpoint._tensors.floats(f"{LAYER}.weight", place), parts["weight"])
    assert checkpoint._tensors.bias(LAYER, place) is None


def assert_same_values(got, expected):
    got, expected = np.asarray(got, "f4"), expected.astype(BF16).astype("f4")
    assert_same_bits(*(np.where(np.isnan(each), np.nan, each) for each in (got, expected)))


def test_every_code_under_every_scale(device, tmp_path):
    every, codes = np.arange(256, dtype="u1")[:, None], np.tile(np.arange(16), (256, 2))
    parts = {"blocks": stream(codes, 4)[:, None], "scales": every}
    weight = Checkpoint(save(tmp_path, named(LAYER, parts), method("mxfp4"))).weight(LAYER)
    with np.errstate(over="ignore"):
        powers = np.where(every == 255, np.nan, 2.0 ** (every - 127.0))
        assert_same_values(device.numpy(weight), (e2m1(codes) * powers).astype("f4"))

    parts = {"weight": stream(codes[:, :16], 4), "weight_scale": every.view(E4M3)}
    parts["weight_scale_2"] = whole = np.array(0.37, "f4")
    save(tmp_path, named(LAYER, parts), SPELLINGS["modelopt"][0])
    weight = Checkpoint(tmp_path).weight(LAYER)
    assert_same_values(device.numpy(weight), e2m1(codes[:, :16]) * e4m3(every) * whole)

    parts = {"weight": every.T.view(E4M3), "weight_scale_inv": np.full((1, 2), whole)}
    weight = Checkpoint(save(tmp_path, named(LAYER, parts), method("fp8"))).weight(LAYER)
    assert_same_values(device.numpy(weight), e4m3(every.T) * whole)


def test_blocks_beside_a_layer_of_any_name(emulator, random, tmp_path):
    parts, values = spellings.mxfp4(random, (3, 32))
    save(tmp_path, spellings.beside("mlp.fc", parts), method("mxfp4"))
    assert_same_bits(Checkpoint(tmp_path).weight("mlp.fc"), values.astype(BF16))


def test_a_stored_15_of_gptq_is_16_and_carries_nowhere(emulator, tmp_path):
    parts = {"qweight": np.zeros((1, 8), "i4"), "qzeros": np.array([[0x7000FF0F]], "i4")}
    save(tmp_path, named(LAYER, parts | {"scales": np.ones((1, 8), "f2")}), method("gptq", bits=4))
    assert (-Checkpoint(tmp_path).weight(LAYER)[:, 0]).tolist() == [16, 1, 16, 16, 1, 1, 1, 8]


def with_groups(**groups):
    return method("compressed-tensors", format="mixed-precision", config_groups=groups)


def group(name, *targets):
    settings = SPELLINGS[name][0]["quantization_config"]
    return settings["config_groups"]["group_0"] | {"targets": targets, "format": settings["format"]}


MIXED = {LAYER: {"quant_algo": "FP8"}, "model.layers.1.mlp": {"quant_algo": "W4A16_NVFP4"}}
OVERRIDES = {
    "compressed": (
        with_groups(
            a=group("compressed fp8 channel", "Linear"),
            b=group("compressed", r"re:.*\.[01]\.mlp", "re:mlp"),
            c=group("compressed nvfp4", LAYER),
            d={"targets": ["Linear"], "weights": None},
        ),
        ["compressed nvfp4", "compressed", "compressed fp8 channel"],
    ),
    "gptq": (
        method(
            "gptq",
            bits=4,
            group_size=32,
            dynamic={r"+:.*\.0\.": {"bits": 8}, r".*\.[01]\.": {"bits": 2}, r"-:.*\.2\.": {}},
        ),
        ["gptq 8 bits", "gptq 2 bits", "gptq"],
    ),
    "mlx": (
        spellings.mlx(
            bits=4, group_size=32, mode="mxfp4", **{LAYER: {"bits": 8, "group_size": 32}}
        ),
        ["mlx 8 bits", "mlx mxfp4"],
    ),
    "modelopt": (
        method("modelopt", quant_algo="MIXED_PRECISION", quantized_layers=MIXED),
        ["modelopt fp8", "modelopt"],
    ),
}


@pytest.mark.parametrize("kind", OVERRIDES)
def test_layers_with_settings_of_their_own(emulator, random, tmp_path, kind):
    config, names = OVERRIDES[kind]
    writers = [SPELLINGS[name][1] for name in names] + [spellings.plain]
    layers = {LAYER.replace("0", str(n)): own(random, (16, 64)) for n, own in enumerate(writers)}
    tensors = {k: v for layer, own in layers.items() for k, v in named(layer, own[0]).items()}
    checkpoint = Checkpoint(save(tmp_path, tensors, {"text_config": config}))
    for layer, (_, values) in layers.items():
        assert_same_bits(checkpoint.weight(layer), values.astype(BF16))


@pytest.mark.parametrize(
    ("own", "bits", "size"),
    [
        ({"bits": 2}, 2, 64),
        ({"bits": None, "group_size": 128}, 4, 128),
        ({"mode": "affine"}, 4, 64),  # Its tensors have the shapes of the model's settings too.
        (True, 8, 32),
    ],
)
def test_an_entry_of_mlx_has_the_package_s_defaults(emulator, random, tmp_path, own, bits, size):
    parts, values = spellings.affine(random, (8, 128), bits, size)
    save(tmp_path, named(LAYER, parts), spellings.mlx(bits=8, group_size=32, **{LAYER: own}))
    assert_same_bits(Checkpoint(tmp_path).weight(LAYER), values.astype(BF16))


@pytest.mark.parametrize("inner", [None, {}, {"quant_method": "gptq", "bits": 4, "group_size": -1}])
def test_the_whole_model_s_settings_come_first(emulator, random, tmp_path, inner):
    config, writer = SPELLINGS["gptq v2"]
    parts, values = writer(random, (8, 32))
    save(tmp_path, named(LAYER, parts), config | {"text_config": {"quantization_config": inner}})
    assert_same_bits(Checkpoint(tmp_path).weight(LAYER), values.astype(BF16))


def test_modelopt_s_own_file_is_enough(emulator, random, tmp_path):
    _, values = written(tmp_path, random, "modelopt")
    (tmp_path / "config.json").write_text("{}")
    settings = {"quant_algo": "NVFP4", "group_size": 16, "exclude_modules": ["lm_head"]}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": settings}))
    assert_same_bits(Checkpoint(tmp_path).weight(LAYER), values.astype(BF16))


@pytest.mark.parametrize("name", ["gptq", "compressed", "modelopt", "mlx mxfp4"])
def test_a_quantized_head_is_found(emulator, random, tmp_path, name):
    config, writer = SPELLINGS[name]
    parts, values = writer(random, (ROWS, COLUMNS))
    table = {"model.embed_tokens.weight": normal(random, (ROWS, COLUMNS))}
    checkpoint = Checkpoint(save(tmp_path, table | named("lm_head", parts), config))
    assert checkpoint.head_name == "lm_head"
    assert_same_bits(checkpoint._head_arguments(None, {})["weight"], values.astype(BF16))
    with pytest.raises(mirgen.FileError, match="not a matrix in MLX's affine format"):
        checkpoint.quantized("lm_head")

    # With its codes gone, it is still not taken for a tied one.
    del parts[codes := max(parts, key=lambda part: parts[part].nbytes)]
    with pytest.raises(mirgen.FileError, match=f"has no tensor lm_head.{codes}"):
        Checkpoint(save(tmp_path, table | named("lm_head", parts), config)).output_head()


# Nothing but the weight says how many columns these have.
UNBLOCKED = "fp8 one scale", "modelopt fp8", "compressed fp8 tensor", "compressed fp8 channel"


def damages(array):
    yield None
    yield array.astype("f8") if array.dtype.kind in "iu" else np.zeros(array.shape, "i2")
    yield np.stack([array] * 2)[None]
    for axis in range(array.ndim):
        yield np.concatenate([array, array.take([0], axis)], axis)
        yield array.take([], axis)


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_missing_or_misshapen_tensor_is_named(emulator, random, tmp_path, name):
    config, writer = SPELLINGS[name]
    parts = writer(random, (128, 128))[0] | {"bias": np.zeros(128, "f2")}
    changes = [{part: own} for part in parts if "input" not in part for own in damages(parts[part])]
    changes += [{part: np.ones(1, "f4")} for part in ("pre_quant_scale", "mystery")]
    for change in changes:
        ((part, array),) = change.items()
        if array is None and (part == "bias" or (part == "g_idx" and "act-order" not in name)):
            continue
        if name in UNBLOCKED and part == "weight" and np.shape(array) == (128, 129):
            continue
        damaged = {own: value for own, value in (parts | change).items() if value is not None}
        with pytest.raises(mirgen.FileError, match=re.escape(f"{LAYER}.{part}")):
            Checkpoint(save(tmp_path, named(LAYER, damaged), config)).linear(LAYER)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("awq", {"quant_method": "hqq"}, "quant_method in .* must be 'mxfp4' or .* got 'hqq'"),
        ("awq", {"quant_method": ["awq"]}, r"got \['awq'\]"),
        ("awq", {"quant_method": "fp8"}, r"no tensor .*\.weight, which is needed for FP8"),
        ("awq", {"version": "gemv"}, "version in .* got 'gemv'"),
        ("awq", {"format": "llm-awq"}, "format in .* got 'llm-awq'"),
        ("awq", {"bits": 8}, "bits in .* must be 4, got 8"),
        ("awq", {"group_size": 0}, "group_size in .* got 0"),
        ("awq", {"group_size": 64}, r"scales of .* of \[2, 40\] for AWQ's 4 bits in groups of 64"),
        ("gptq", {"bits": None}, "bits in .* got None"),
        ("gptq", {"bits": "4"}, "bits in .* got '4'"),
        ("gptq", {"checkpoint_format": "marlin"}, "got 'marlin'"),
        ("gptq", {"checkpoint_format": "gptq", "format": "gptq_v2"}, "disagree"),
        ("gptq", {"dynamic": {"+:(": {}}}, "must be a regular expression"),
        ("gptq", {"dynamic": {f"a{{{2**70}}}": {}}}, "must be a regular expression"),
        ("gptq", {"dynamic": []}, "dynamic in .* must be an object"),
        ("fp8", {"fmt": "e5m2"}, "got 'e5m2'"),
        ("fp8", {"weight_block_size": [128]}, "must be two positive integers"),
        ("fp8", {"weight_block_size": [16, 16]}, r"of \[3, 6\] for FP8 with blocks of \[16, 16\]"),
        ("modelopt", {"quant_algo": "INT4_AWQ"}, "got 'INT4_AWQ'"),
        ("modelopt", {"quant_algo": "MIXED_PRECISION"}, "does not say how .* is quantized"),
        ("modelopt", {"group_size": 32}, "must be 16, got 32"),
        ("compressed", {"format": "marlin-24"}, "got 'marlin-24'"),
        ("compressed", {"config_groups": {}}, "has no weights whose targets take"),
        ("compressed", {"transform_config": {"config_groups": {"u": {}}}}, "no transform is run"),
        ("compressed", {"sparsity_config": {"format": "sparse-bitmask"}}, "sparse-bitmask"),
        (
            "compressed zeros",
            SPELLINGS["compressed"][0]["quantization_config"],
            "zero_point, which",
        ),
        ("mlx", {LAYER: False}, "does not say that .* is quantized"),
        ("mlx", {"mode": "nvfp4"}, "got 'nvfp4'"),
        ("mlx", {"bits": 7}, "got 7"),
    ],
)
def test_an_unknown_scheme_is_named(emulator, random, tmp_path, name, change, message):
    written(tmp_path, random, name)
    settings = SPELLINGS[name][0]["quantization_config"] | change
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": settings}))
    with pytest.raises(mirgen.FileError, match=message):
        Checkpoint(tmp_path).weight(LAYER)


@pytest.mark.parametrize(
    ("name", "part", "value"),
    [("gptq", "g_idx", 3), ("gptq", "g_idx", -1), ("compressed", "weight_shape", 7)],
)
def test_an_impossible_value_is_named(emulator, random, tmp_path, name, part, value):
    config, writer = SPELLINGS[name]
    parts, _ = writer(random, (40, 96))
    parts[part][1] = value
    with pytest.raises(mirgen.FileError, match=f"{LAYER}.{part} of .* must"):
        Checkpoint(save(tmp_path, named(LAYER, parts), config)).weight(LAYER)


SIZES = 3, 64, 32
SEPARATE = [name for name in SPELLINGS if not name.startswith(("mlx", "mxfp4"))]
STYLES = [
    *((name, "separate") for name in ("bf16", *SEPARATE)),
    *((name, "numbered") for name in ("bf16", "awq")),
    *((name, "gpt_oss") for name in ("bf16", "mxfp4")),
    *((name, "fused") for name in ("bf16", "fp8", "fp8 bf16 scales", "fp8 one scale")),
    *((name, "switch_mlp") for name in ("bf16", "mlx", "mlx 3 bits")),
    ("mlx mxfp4", "experts"),
]


def with_experts(random, name, style, sizes=SIZES):
    config, writer = SPELLINGS.get(name, ({}, spellings.plain))
    biased = style in ("gpt_oss", "experts", "numbered")
    return config, *spellings.experts(writer, random, MLP, sizes, style, biased)


@pytest.mark.parametrize(("name", "style"), STYLES)
def test_experts_in_every_spelling(device, random, tmp_path, name, style):
    config, tensors, matrices, biases = with_experts(random, name, style)
    found = Checkpoint(save(tmp_path, tensors, config))._tensors.experts(MLP, None)
    if name in ("bf16", "mxfp4", "gptq"):
        assert repr(Moe(**found)).startswith("<Moe of 3 experts, 64 -> 32")
    layout, transposed = found.pop("layout"), found.pop("transposed")
    for key, own in found.items():
        found[key] = own.decode() if isinstance(own, Quantized) else device.numpy(own).astype("f4")
        if transposed and not key.endswith("bias"):
            found[key] = found[key].swapaxes(1, 2)
    for key in {"gate_up", "gate_up_bias"} & found.keys():
        both = found.pop(key)
        pair = (both[:, ::2], both[:, 1::2]) if "interleaved" in layout else np.split(both, 2, 1)
        found[key.replace("_up", "")], found[key.replace("gate_", "")] = pair
    for role, values, bias in zip(("gate", "up", "down"), matrices, biases, strict=True):
        assert np.array_equal(found[role], values)
        assert np.array_equal(found.get(f"{role}_bias", 0 * bias), bias)


def test_stacked_experts_are_a_weight_and_no_linear(device, random, tmp_path):
    for name, style, layer in [
        ("mxfp4", "gpt_oss", "experts.down_proj"),
        ("fp8", "fused", "experts.down_proj"),
        ("bf16", "fused", "experts.down_proj"),
        ("mlx", "switch_mlp", "switch_mlp.down_proj"),
    ]:
        config, tensors, matrices, _ = with_experts(random, name, style)
        checkpoint = Checkpoint(save(tmp_path, tensors, config))
        assert_same_bits(checkpoint.weight(f"{MLP}.{layer}"), matrices[2].astype(BF16))
        with pytest.raises(mirgen.FileError, match="must be one matrix"):
            checkpoint.linear(f"{MLP}.{layer}")


@pytest.mark.parametrize(
    ("name", "style"), [("gptq act-order", "separate"), ("bf16", "numbered"), *STYLES[-10:]]
)
def test_a_damaged_expert_is_named(emulator, random, tmp_path, name, style):
    config, tensors, *_ = with_experts(random, name, style)
    for key, array in tensors.items():
        for damaged in ({}, {key: np.concatenate([array, array])}):
            if damaged or not key.endswith(("_bias", ".bias")) or style == "numbered":
                save(tmp_path, {k: v for k, v in tensors.items() if k != key} | damaged, config)
                with pytest.raises(mirgen.FileError, match=re.escape(key)):
                    Checkpoint(tmp_path)._tensors.experts(MLP, None)


def test_experts_that_differ_or_leave_a_gap(emulator, random, tmp_path):
    config, tensors, *_ = with_experts(random, "gptq", "separate")
    gap = {name: array for name, array in tensors.items() if ".experts.1." not in name}
    with pytest.raises(mirgen.FileError, match=r"no tensor .*experts\.1\.gate_proj\.qweight"):
        Checkpoint(save(tmp_path, gap, config))._tensors.experts(MLP, None)
    config = copy.deepcopy(config)
    config["quantization_config"]["dynamic"] = {r".*experts\.2": {"bits": 8}}
    with pytest.raises(
        mirgen.FileError, match=r"stored alike, .*experts\.2\.gate_proj is GPTQ's 8"
    ):
        Checkpoint(save(tmp_path, tensors, config))._tensors.experts(MLP, None)


def test_tensors_of_many_chunks(device, random, tmp_path):
    """Their edges fall inside the chunks, and several threads read them."""
    tensors = {f"{n}.weight": normal(random, (1031, 1001), "f16") for n in range(11)}
    found = Checkpoint(save(tmp_path, tensors, {}))._tensors.find([*map(str, range(11))])
    assert_same_bits(found.read(None), np.stack([*tensors.values()]))


def test_chunks_pass_through_pinned_memory(random, tmp_path, monkeypatch):
    """The way to a card, with host memory in its place."""
    values = normal(random, (3001, 1001), "f16")
    entry = Checkpoint(save(tmp_path, {"x": values}, {}))._files.entry("x")

    def pinned(size):
        return types.SimpleNamespace(own=(own := np.empty(size, "u1")), ptr=own.ctypes.data)

    runtime = types.SimpleNamespace(memcpyHostToDevice=1, streamSynchronize=lambda _: None)
    runtime.memcpyAsync = lambda *given: ctypes.memmove(*given[:3])
    cuda = types.SimpleNamespace(alloc_pinned_memory=pinned, runtime=runtime)
    monkeypatch.setattr(transfer, "cupy", lambda: types.SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(transfer, "on_device", lambda _: memoryview(b""))
    place, card, told = types.SimpleNamespace(device=0, stream=0), np.stack([-values] * 2), []
    targets = [([entry], own.ctypes.data) for own in card]
    transfer._fill(targets, lambda *rest: transfer._to_card(place, *rest), told.append)
    assert_same_bits(card, np.stack([values] * 2))
    assert sum(told) == card.nbytes


def test_a_file_that_changes_after_it_was_opened(emulator, random, tmp_path):
    checkpoint, _ = written(tmp_path, random, "fp8")
    found = checkpoint._tensors.find(LAYER)
    _, values = written(tmp_path, random, "fp8", (8, 8))
    with pytest.raises(mirgen.FileError, match="cut short while it was being read"):
        found.read(None)
    assert_same_bits(checkpoint.weight(LAYER), values.astype(BF16))
