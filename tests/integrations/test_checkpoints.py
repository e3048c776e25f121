import copy
import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

import mirgen
from mirgen.integrations.checkpoints import Checkpoint
from mirgen.ops import references
from mirgen.testing import assert_same_bits
from tests.head.common import COLUMNS, ROWS
from tests.head.real_heads import MODELS
from tests.kernels.data import BF16, normal

TABLE, HEAD = "model.embed_tokens", "lm_head"
SIZES = {"vocab_size": ROWS, "hidden_size": COLUMNS}


def write(folder, *shards, **config):
    if len(shards) == 1:
        save_file(shards[0], folder / "model.safetensors")
    else:
        for number, shard in enumerate(shards):
            save_file(shard, folder / f"{number}.safetensors")
        files = {name: f"{n}.safetensors" for n, shard in enumerate(shards) for name in shard}
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    (folder / "config.json").write_text(json.dumps(SIZES | config))
    return folder


def quantized(random, layer, bits, group_size, dtype="f16"):
    weight = random.integers(0, 2**32, (ROWS, COLUMNS * bits // 32), np.uint32)
    scales, biases = normal(random, (2, ROWS, COLUMNS // group_size), dtype)
    return {f"{layer}.weight": weight, f"{layer}.scales": scales, f"{layer}.biases": biases}


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32"])
def test_a_tied_head_of_any_float_type(device, random, tmp_path, dtype):
    table = normal(random, (ROWS, COLUMNS), dtype)
    checkpoint = Checkpoint(write(tmp_path, {f"{TABLE}.weight": table}))
    assert checkpoint.head_name == checkpoint.embedding_name == TABLE
    assert_same_bits(checkpoint.weight(TABLE), table.astype(BF16))
    head = checkpoint.output_head(execution="int8_bounded")
    assert device.numpy(head.top_k(device.array(table[7], "bf16"), 1)[1]).tolist() == [7]


def test_a_sharded_head_with_its_bias_and_settings(torch, modules, place, random, tmp_path):
    head = {f"{HEAD}.weight": normal(random, (ROWS, COLUMNS), "f32")}
    head[f"{HEAD}.bias"] = normal(random, ROWS, "f16")
    text = SIZES | {"final_logit_softcapping": 30.0, "logits_scaling": 4, "model_type": "granite"}
    write(tmp_path, {f"{TABLE}.weight": np.zeros(1)}, head, hidden_size=5, text_config=text)
    (tmp_path / "0.safetensors").unlink()
    module = modules.Head.from_pretrained(tmp_path, device=place, execution="int4_bounded")
    for name, tensor in module.state_dict().items():
        assert_same_bits(tensor, head[f"{HEAD}.{name}"].astype(BF16))
    plain = Checkpoint(tmp_path).output_head(device=place)
    assert (plain._sampler.logit_scale, plain._sampler.softcap) == (0.25, 30)
    x = module.weight[:9] / 4
    drawn = [h.sample(x, generator=torch.tensor([1, 0], device=place)) for h in (module, plain)]
    assert torch.equal(*drawn)


def test_mlx_layers_with_their_own_bits(torch, modules, place, random, tmp_path):
    table, head = quantized(random, TABLE, 6, 32), quantized(random, HEAD, 4, 64, "bf16")
    settings = {"bits": 4, "group_size": 64, TABLE: {"bits": 6, "group_size": 32}}
    write(tmp_path, table | head, quantization=settings)
    ids = np.arange(ROWS)
    embedding = modules.QuantizedEmbedding.from_pretrained(tmp_path, device=place)
    expected = references.affine_embedding(*table.values(), ids, 6)
    assert_same_bits(embedding(torch.tensor(ids, device=place)), expected)
    expected = references.affine_embedding(*head.values(), ids, 4)
    assert_same_bits(Checkpoint(tmp_path).weight(HEAD), expected)


def test_a_table_that_mlx_wrote(emulator, random, tmp_path):
    mx = pytest.importorskip("mlx.core")
    parts = mx.quantize(mx.array(normal(random, (ROWS, COLUMNS), "f16")), group_size=32, bits=3)
    write(tmp_path, {}, quantization={"bits": 3, "group_size": 32, "mode": "affine"})
    names = (f"{TABLE}.{part}" for part in ("weight", "scales", "biases"))
    mx.save_safetensors(str(tmp_path / "model.safetensors"), dict(zip(names, parts, strict=True)))
    rows = mx.dequantize(parts[0], *(p.astype(mx.float32) for p in parts[1:]), 32, 3)
    assert_same_bits(Checkpoint(tmp_path).weight(TABLE), np.array(rows).astype(BF16))


def test_a_model_on_the_hub(emulator):
    try:
        checkpoint = Checkpoint(MODELS["SmolLM2-135M"])
    except mirgen.FileError as error:
        pytest.skip(str(error))
    assert checkpoint.weight(checkpoint.head_name).shape == (49152, 576)


def cut(path):
    path.write_bytes(path.read_bytes()[:-10])


def index(text):
    return lambda folder: (folder / "model.safetensors.index.json").write_text(text)


def config(**settings):
    return lambda folder: (folder / "config.json").write_text(json.dumps(settings))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: cut(folder / "0.safetensors"), r"0\.safetensors is cut short"),
        (lambda folder: (folder / "0.safetensors").unlink(), r"lacks 0\.safetensors, which should"),
        (lambda folder: save_file({}, folder / "1.safetensors"), "should hold .*, but does not"),
        (lambda folder: cut(folder / "config.json"), r"config\.json cannot be read as JSON"),
        (lambda folder: (folder / "model.safetensors.index.json").unlink(), "are never read"),
        (index("{}"), "needs a weight_map"),
        (index('{"weight_map": {"wte.weight": "../0"}}'), "which is outside the model"),
        (index('{"weight_map": {}}'), "has no layer named embed_tokens or wte"),
        (config(), "disagrees with the tensors: it does not say that .* is quantized"),
        (config(tie_word_embeddings=False), "the head is not tied, and there is no lm_head"),
        (
            config(logit_scale=-1),
            "logit_scale in the config.json .* must be a positive number, got -1",
        ),
        (config(logits_scaling=2), "which some models divide by"),
        (config(quantization={"bits": 8, "group_size": 32}), r"8 bits in groups of 32, but the"),
        (config(quantization={"bits": 4}), "needs the bits and the group_size"),
        (config(quantization={"mode": "mxfp8"}), "mode in .* got 'mxfp8'"),
        (
            config(quantization={"bits": 4, "group_size": 32}, vocab_size=300),
            r"its vocab_size is 300, but model.embed_tokens is \[301, 64\]",
        ),
    ],
)
def test_a_damaged_checkpoint_names_the_cause(emulator, random, tmp_path, damage, message):
    weight, *affine = ({name: part} for name, part in quantized(random, TABLE, 4, 32).items())
    write(tmp_path, weight, affine[0] | affine[1], quantization={"bits": 4, "group_size": 32})
    damage(tmp_path)
    with pytest.raises(mirgen.FileError, match=message):
        Checkpoint(tmp_path).output_head()


def test_a_head_of_another_name_is_not_taken_for_a_tied_one(emulator, random, tmp_path):
    table = {"tok_embeddings.weight": normal(random, (ROWS, COLUMNS))}
    table["layers.0.output.weight"] = np.ones((2, 2))
    assert Checkpoint(write(tmp_path, table)).head_name == "tok_embeddings"
    other = normal(random, (ROWS, COLUMNS))
    assert Checkpoint(write(tmp_path, table | {"output.weight": other})).head_name == "output"
    for name, tensor in (("decoder.weight", other), ("decoder.bias", other[:, 0].copy())):
        with pytest.raises(mirgen.FileError, match=f"{name} of .* may belong to a head"):
            Checkpoint(write(tmp_path, table | {name: tensor})).output_head()


def test_other_refusals(emulator, tmp_path):
    checkpoint = Checkpoint(write(tmp_path, {f"{TABLE}.weight": np.ones((2, 2), "i1")}))
    for call, message in [
        (lambda: checkpoint.weight(TABLE), r"must be BF16 or F16 or F32, .* got I8\[2, 2\]"),
        (lambda: checkpoint.weight("absent"), r"has no tensor absent\.weight"),
        (lambda: checkpoint.quantized(TABLE), "is not quantized"),
        (lambda: Checkpoint(tmp_path / "absent"), "is not a folder"),
    ]:
        with pytest.raises(mirgen.FileError, match=message):
            call()


@pytest.fixture
def offline_hub(tmp_path, monkeypatch):
    """The snapshot of `me/tiny` in an empty cache."""
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    model = tmp_path / "hub/models--me--tiny"
    for folder in ("refs", f"snapshots/{'a' * 40}"):
        (model / folder).mkdir(parents=True)
    (model / "refs/main").write_text("a" * 40)
    return model / "snapshots" / ("a" * 40)


def test_shards_open_from_the_hub_s_cache(emulator, random, offline_hub):
    table, head = normal(random, (2, ROWS, COLUMNS))
    write(offline_hub, {f"{TABLE}.weight": table}, {f"{HEAD}.weight": head})
    for revision in (None, "main", "a" * 40):
        assert_same_bits(Checkpoint("me/tiny", revision=revision).weight(HEAD), head)

    # All files come from one commit, though the branch moves.
    checkpoint = copy.deepcopy(Checkpoint("me/tiny"))
    write(shutil.copytree(offline_hub, offline_hub.with_name("b" * 40)), {}, {})
    (offline_hub.parents[1] / "refs/main").write_text("b" * 40)
    assert_same_bits(checkpoint.weight(TABLE), table)

    # What the cache lacks may be on the hub, so it is not taken for absent.
    for name in ("config.json", "1.safetensors", "model.safetensors.index.json"):
        (offline_hub / name).unlink()
        with pytest.raises(mirgen.FileError, match="cannot be downloaded"):
            Checkpoint("me/tiny", revision="a" * 40).output_head()


def shard(number, count):
    return f"model-{number:05}-of-{count:05}.safetensors"


@pytest.mark.parametrize("count", [5, 2])
@pytest.mark.parametrize("on_the_hub", [False, True])
def test_an_index_from_before_a_conversion(emulator, random, offline_hub, count, on_the_hub):
    folder, table = offline_hub, quantized(random, TABLE, 4, 32)
    model = "me/tiny" if on_the_hub else folder
    save_file(table, folder / shard(1, 2))
    save_file({"model.norm.weight": np.ones(COLUMNS)}, folder / shard(2, 2))
    stale = {f"{TABLE}.weight": shard(count, count), "model.norm.weight": shard(1, count)}
    index(json.dumps({"weight_map": stale}))(folder)
    config(quantization={"bits": 4, "group_size": 32})(folder)
    expected = references.affine_embedding(*table.values(), np.arange(ROWS), 4)
    assert_same_bits(Checkpoint(model).weight(TABLE), expected)

    (folder / shard(1, 2)).unlink()
    with pytest.raises(mirgen.FileError, match=r"00001-of-00002|should hold"):
        Checkpoint(model).weight(TABLE)


def test_shards_of_an_older_save_do_not_stand_in_for_a_missing_one(emulator, random, tmp_path):
    table = {f"{TABLE}.weight": normal(random, (ROWS, COLUMNS))}
    save_file(table, tmp_path / shard(1, 1))
    save_file({"x": np.ones(1)}, tmp_path / shard(2, 2))
    names = {f"{TABLE}.weight": shard(1, 2), "x": shard(2, 2)}
    index(json.dumps({"weight_map": names}))(tmp_path)
    with pytest.raises(mirgen.FileError, match="lacks model-00001-of-00002"):
        Checkpoint(tmp_path).weight(TABLE)
