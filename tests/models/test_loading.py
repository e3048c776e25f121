"""A checkpoint gives the logits that Transformers gives, or is refused before a weight is read."""

import gc
import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import mirgen
from mirgen.integrations.checkpoints import transfer
from mirgen.models import memory
from mirgen.models.architectures import describe
from mirgen.models.loading import load_parts
from mirgen.models.network import Experts
from mirgen.ops import Linear, OutputHead
from mirgen.runtime.device.place import to_host
from mirgen.testing import assert_same_bits
from tests.integrations import quantized_models
from tests.integrations.spellings import BF16, SPELLINGS, named, save
from tests.models.twins import CONFIGS, TINY, error, our_logits, their_logits, twin

LLAMA = {"model_type": "llama"} | TINY
QUERY = "model.layers.1.self_attn.q_proj"
slow = pytest.mark.slow


def tensors_of(values, random, dtype=BF16):
    """Return a dense model's, with no need of PyTorch."""
    architecture, tensors = describe(values), {}
    for role in architecture.roles():
        name = "lm_head" if role.kind == "head" else f"model.{architecture.places(role)[0]}"
        name += ".weight" * (role.kind != "vector")
        tensors[name] = random.standard_normal(role.shape, "f4").astype(dtype)
    return tensors


def assert_as_exact_as_transformers(parts, model, exact_model, random):
    """The steps pass the end of a page and, with the prompt, that of the window."""
    ids = random.integers(301, size=35)
    rough = their_logits(model, ids)
    exact, ours = their_logits(exact_model(), ids), our_logits(parts, ids, [15, 15])
    bound, kept = 1.5 * error(rough, exact), np.ones(35, bool)
    if isinstance(parts.network.layers[-1].feed, Experts):
        # Rounding may change one token's choice of expert.
        kept[np.argmax([*map(error, ours, exact)])] = False
    for rows in (kept & (np.arange(35) < 30), kept & (np.arange(35) >= 30)):
        assert error(ours[rows], exact[rows]) <= bound < 0.2 * exact.std()


@slow
@pytest.mark.parametrize("kind", CONFIGS)
def test_each_architecture(device, torch, random, tmp_path, kind):
    pytest.importorskip("transformers")
    (model := twin(CONFIGS[kind])).save_pretrained(tmp_path, max_shard_size="40KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    assert_as_exact_as_transformers(load_parts(tmp_path), model, model.float, random)


@slow
@pytest.mark.parametrize("kind", ["qwen3", "gpt_oss"])
def test_a_packed_model(device, torch, random, tmp_path, kind):
    pytest.importorskip("transformers")
    model = twin(CONFIGS[kind])
    # Some versions of PyTorch draw many exact zeros in bf16, and each would be an exception.
    for weight in model.parameters():
        weight[weight == 0] = 0.01
    model.model.layers[1].self_attn.q_proj.weight.data[:, ::2] = 0
    model.save_pretrained(tmp_path)
    assert not load_parts(tmp_path, pack=False).packing.packed
    parts = load_parts(tmp_path, pack=True)
    assert parts.packing.kept == ("layers.1.self_attn.q_proj",) and len(parts.packing.packed) > 10
    assert "stay in bf16: layers.1.self_attn.q_proj" in str(parts.packing)
    assert_as_exact_as_transformers(parts, model, model.float, random)


@slow
def test_a_model_in_f16_stays_so(device, torch, random, tmp_path):
    pytest.importorskip("transformers")
    (model := twin(CONFIGS["llama"] | {"mlp_bias": True}, dtype="float16")).save_pretrained(
        tmp_path
    )
    parts = load_parts(tmp_path)
    assert parts.network.dtype == "f16" and isinstance(parts.head, Linear)
    assert_as_exact_as_transformers(parts, model, model.float, random)


@slow
@pytest.mark.parametrize(
    ("kind", "spelling", "style", "layers"),
    [
        ("GptOss", "mxfp4", "gpt_oss", "nothing"),
        ("Qwen3Moe", "mlx", "switch_mlp", "."),
        ("Mixtral", "gptq act-order", "numbered", "[qv]_proj"),
    ],
)
def test_quantized_models(device, torch, random, tmp_path, kind, spelling, style, layers):
    """MLX quantizes the embedding, the router and the head too."""
    pytest.importorskip("transformers")
    model, *_ = quantized_models.write(tmp_path, random, kind, spelling, style, layers)
    parts = load_parts(tmp_path)
    assert isinstance(parts.head, Linear if spelling == "mlx" else OutputHead)
    rough = type(model)._from_config(model.config, dtype=torch.bfloat16).eval()
    rough.load_state_dict(model.state_dict())
    assert_as_exact_as_transformers(parts, rough, lambda: model, random)


@pytest.mark.parametrize("kept", ["lm_head", "model.embed_tokens"])
def test_a_tied_weight_is_read_once_under_either_name(emulator, random, tmp_path, kept):
    tensors, told = tensors_of(LLAMA, random, "f4"), []
    ends = {name: tensors.pop(f"{name}.weight") for name in ("lm_head", "model.embed_tokens")}
    tensors[f"{kept}.weight"] = ends[kept]
    save(tmp_path, tensors, LLAMA | {"tie_word_embeddings": True, "eos_token_id": [3, 4]})
    parts = load_parts(tmp_path, progress=lambda *news: told.append(news))
    assert parts.head._held is parts.network.embedding
    assert_same_bits(parts.network.embedding, ends[kept].astype(BF16))
    assert (parts.end_tokens, parts.context, parts.folder) == ((3, 4), 96, tmp_path)
    total = sum(tensor.nbytes for tensor in tensors.values())
    assert told == sorted(told) and told[-1] == ("loading", total, total)


@slow
def test_a_quantized_head_s_bias_counts(emulator, random, tmp_path):
    """GPTQ's writers give a bias to each layer that they quantize."""
    values, (config, writer) = LLAMA | {"vocab_size": 304}, SPELLINGS["gptq"]
    tensors = tensors_of(values, random)
    head, _ = writer(random, tensors.pop("lm_head.weight").shape)
    bias, logits = (100 * random.standard_normal(304)).astype("f2"), []
    for more in ({}, {"bias": bias}):
        save(tmp_path, tensors | named("lm_head", head | more), values | config)
        model = mirgen.models.load(tmp_path)
        logits.append(model.logits([5, 6])[-1])
    np.testing.assert_allclose(logits[1] - logits[0], bias, atol=1e-4)
    assert model.generate([[5, 6]], max_new_tokens=1) == [[logits[1].argmax()]]
    assert logits[1].argmax() != logits[0].argmax()


def test_what_changes_nothing_is_passed_over(emulator, random, tmp_path):
    """Files are saved as Windows does, and code that comes with them is never run."""
    folder, tensors = tmp_path / "modèle 2", tensors_of(LLAMA | {"num_hidden_layers": 3}, random)
    for name in ("rotary_emb.inv_freq", "k_scale", "k_proj.input_scale"):
        tensors[f"model.layers.0.self_attn.{name}"] = np.ones(1, "f4")
    folder.mkdir()
    save(folder, tensors | {"vision_tower.weight": np.ones(1, "f4")}, {})
    (folder / "own.py").write_text("raise SystemExit")
    config = LLAMA | {"auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(config, indent=1), "utf-8-sig", newline="\r\n")
    layers = load_parts(folder).network.layers
    assert len(layers) == 2
    assert_same_bits(layers[1].query._matrix.words, tensors[f"{QUERY}.weight"])


@pytest.fixture
def unread(monkeypatch):
    monkeypatch.setattr(transfer, "_fill", lambda *_: pytest.fail("a tensor was read"))


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({f"{QUERY}.weight": None}, {}, f"has no tensor {QUERY}.weight"),
        ({"model.norm.weight": None}, {}, "has no tensor model.norm.weight"),
        ({"lm_head.weight": None}, {}, "tie_word_embeddings, and there is no lm_head"),
        ({f"{QUERY}.weight": (64, 32)}, {}, rf"makes {QUERY} \[64, 64\], but .* \[64, 32\]"),
        ({f"{QUERY}.bias": (64,)}, {}, f"no use for {QUERY}.bias"),
        ({"lm_head.bias": (301,)}, {}, "no use for lm_head.bias"),
        ({f"{QUERY}.lora_A.weight": (4, 64)}, {}, "lora_A.weight, which a llama model"),
        ({"model.layers.0.self_attn.q_norm.weight": (32,)}, {}, "q_norm.weight, which a llama"),
        ({}, {"mlp_bias": True}, r"asks for model.layers.0.mlp.gate_proj.bias"),
        ({}, {"vocab_size": 300}, r"makes model.embed_tokens \[300, 64\]"),
        ({}, {"num_hidden_layers": 3}, "has no tensor model.layers.2."),
        ({}, {"model_type": "mixtral"}, "no tensors under model.layers.0.mlp.experts"),
        ({}, {"quantization_config": {"quant_method": "hqq"}}, "quant_method.*hqq"),
        ({}, {"model_type": "gpt2"}, "model_type to 'gpt2'"),
    ],
)
def test_files_that_do_not_agree(emulator, unread, random, tmp_path, changes, settings, message):
    tensors = tensors_of(LLAMA, random) | {n: s and np.ones(s, BF16) for n, s in changes.items()}
    save(tmp_path, {name: t for name, t in tensors.items() if t is not None}, LLAMA | settings)
    with pytest.raises(mirgen.FileError, match=message):
        load_parts(tmp_path)


def test_bad_arguments(emulator, unread, random, tmp_path):
    for name, message in ((tmp_path, "has no config.json"), (tmp_path / "no", "is not a folder")):
        with pytest.raises(mirgen.FileError, match=message):
            load_parts(name)
    with pytest.raises(mirgen.ArgumentError, match="a folder or a hub name, got None"):
        load_parts(None)
    save(tmp_path, tensors_of(LLAMA, random, "f2"), LLAMA)
    for head, message in (("fast", "head must be .*int4_bounded"), ("bf16", "f16 or quantized")):
        with pytest.raises(mirgen.ArgumentError, match=message):
            load_parts(tmp_path, head=head)


def test_weights_that_do_not_fit(emulator, unread, random, tmp_path, monkeypatch):
    save(tmp_path, tensors := tensors_of(LLAMA, random), LLAMA)
    needed = sum(tensor.nbytes for tensor in tensors.values())
    monkeypatch.setattr(memory, "free_bytes", lambda: needed - 1)
    with pytest.raises(mirgen.DeviceError, match=f"{needed:,} bytes .* {needed - 1:,} bytes"):
        load_parts(tmp_path)


def test_the_default_head_is_exact_on_every_card():
    """The planner's choice for this shape on compute capability 12 is not."""
    from mirgen.models.assembly import execution_for
    from tests.models.published import PUBLISHED

    def on(major, asked=None):
        card = type("Card", (), {"compute_capability": (major, 0), "card": "a card"})
        return execution_for(describe(PUBLISHED["Qwen3-8B"]), card, asked)

    assert (on(9), on(12), on(12, "int4_bounded")) == ("int8_bounded", "bf16", "int4_bounded")


def write_awq(folder, random, values):
    config, writer = SPELLINGS["awq defaults"]
    tensors, made = tensors_of(values, random), {}
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        shape = tensors.pop(name).shape
        made[shape] = made.get(shape) or writer(random, shape)[0]
        tensors |= named(name.removesuffix(".weight"), made[shape])
    save(folder, tensors, values | config)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [BF16, "f4", "awq"])
def test_the_peak_on_the_card(cupy, random, tmp_path, monkeypatch, dtype):
    values = LLAMA | {"hidden_size": 1024, "intermediate_size": 4096, "vocab_size": 32768}
    values |= {"num_hidden_layers": 4, "num_attention_heads": 32}
    if dtype == "awq":
        write_awq(tmp_path, random, values)
    else:
        save(tmp_path, tensors := tensors_of(values, random, dtype), values)
    load_parts(tmp_path)  # Kernels take memory too.
    gc.collect()
    before, lowest, needs = memory.free_bytes(), [], []

    class Watch(cupy.cuda.MemoryHook):
        def alloc_postprocess(self, **_):
            lowest.append(cupy.cuda.runtime.memGetInfo()[0])

    monkeypatch.setattr(memory, "require", lambda _, needed: needs.append(needed))
    used = cupy.get_default_memory_pool().used_bytes()
    with Watch():
        parts = load_parts(tmp_path)
    used = cupy.get_default_memory_pool().used_bytes() - used
    peak, kept = before - min(lowest), before - memory.free_bytes()
    assert peak <= 1.1 * kept and 0.95 < needs[0] / used < 1.1, (peak, kept, used, needs)
    if dtype != "awq":
        assert_same_bits(to_host(parts.head._held), tensors["lm_head.weight"].astype(BF16))


@slow
def test_the_peak_on_the_emulator(emulator, random, tmp_path):
    """Its arrays stand for the card's, so a whole copy on the host would show too."""
    values = LLAMA | {"hidden_size": 256, "intermediate_size": 256, "vocab_size": 8192}
    write_awq(tmp_path, random, values | {"num_attention_heads": 8})
    load_parts(tmp_path)
    tracemalloc.start()
    try:
        parts = load_parts(tmp_path)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 2 * parts.network.embedding.nbytes < kept <= peak <= 1.1 * kept


def test_loading_imports_neither_pytorch_nor_transformers(random, tmp_path):
    save(tmp_path, tensors_of(LLAMA, random), LLAMA)
    code = (
        "import sys, mirgen, mirgen.models.loading as loading\n"
        "with mirgen.emulate(): loading.load_parts(sys.argv[1])\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
