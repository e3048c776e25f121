import copy
import gc
import importlib
import json
import re
import weakref

import numpy as np
import pytest

import mirgen
from mirgen.ops import Linear, Moe
from mirgen.testing import assert_same_bits
from tests.head.common import COLUMNS, ROWS
from tests.integrations.models import forced, tiny
from tests.integrations.quantized_models import PROJECTIONS, write
from tests.integrations.spellings import BF16, SPELLINGS, method, named, save

EVERY = f"{PROJECTIONS}|embed_tokens|lm_head|mlp.gate$|router"
IDS = [[5, 9, 200], [7, 7, 100]]
UP = "model.layers.0.mlp.up_proj"


@pytest.fixture
def load(transformers):
    return importlib.import_module("mirgen.integrations.transformers").load


@pytest.fixture
def assert_like(torch):
    """The error must be about that of the twin itself in the model's dtype."""

    def check(model, twin):
        assert not any(tensor.is_meta for tensor in (*model.parameters(), *model.buffers()))
        ids = torch.tensor(IDS)
        with torch.no_grad():
            got, exact = model(ids.to(model.device)).logits.cpu(), twin(ids).logits
            rounded = copy.deepcopy(twin).to(model.dtype)(ids).logits
        error, usual = ((own.float() - exact).norm() / exact.norm() for own in (got, rounded))
        assert error < min(2 * usual, 0.03), f"{error=}, and {usual} in PyTorch"

    return check


def ops_of(model):
    return [module._op for module in model.modules() if hasattr(module, "_op")]


def slow(*values, **settings):
    return pytest.param(*values, settings, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("kind", "spelling", "style", "settings"),
    [
        ("Qwen3Moe", "mlx", "switch_mlp", {"layers": EVERY}),
        slow("GptOss", "mxfp4", "gpt_oss", layers="nothing"),
        slow("GptOss", "mlx mxfp4", "experts", layers=EVERY),
        slow("Qwen3Moe", "fp8", "fused"),
        slow("Mixtral", "gptq act-order", "numbered", floats="f2"),
        slow("Qwen3Moe", "compressed nvfp4", "separate"),
        slow("Qwen2", "awq", None, floats="f2"),
        slow("Gemma3Text", "mlx", None, layers=EVERY),
    ],
)
def test_a_model_gives_the_logits_of_its_decoded_weights(
    torch, load, assert_like, place, random, tmp_path, kind, spelling, style, settings
):
    twin, *_ = write(tmp_path, random, kind, spelling, style, **settings)
    model = load(tmp_path, place)
    assert type(model) is type(twin) and not model.training
    assert model.dtype == (torch.float16 if "floats" in settings else torch.bfloat16)
    assert_like(model, twin)
    ops = ops_of(model)
    assert sum(isinstance(op, Moe) for op in ops) == bool(style)
    assert all(isinstance(op, Linear | Moe) and op.prepared_bytes for op in ops)
    assert not [name for name in model.state_dict() if re.search(r"experts|mlp.*_proj", name)]


@pytest.mark.parametrize(
    ("kind", "style"),
    [
        ("Llama", None),
        ("Mixtral", "numbered"),
        ("Qwen3Moe", "separate"),
        ("Qwen3Moe", "switch_mlp"),
        ("Qwen3Moe", "fused"),
        ("GptOss", "gpt_oss"),
        ("GptOss", "experts"),
    ],
)
def test_floats_load_as_transformers_has_them(torch, load, place, random, tmp_path, kind, style):
    twin, *_ = write(tmp_path, random, kind, "bf16", style, tie_word_embeddings=kind == "Llama")
    model = load(tmp_path, place)
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == (kind == "Llama")
    model.save_pretrained(tmp_path / "again")
    for own in (model, load(tmp_path / "again", place)):
        held = own.state_dict() | dict(own.named_buffers())
        for name, tensor in (twin.state_dict() | dict(twin.named_buffers())).items():
            torch.testing.assert_close(held[name].float().cpu(), tensor, rtol=1e-6, atol=0)


def test_transformers_own_rules_rename_and_convert(torch, transformers, load, place, tmp_path):
    """GPT-NeoX's head is renamed, and Nemotron-H's experts, which have no gate, are merged."""
    experts = {"n_routed_experts": 4, "moe_intermediate_size": 8, "layers_block_type": ["moe"]}
    for kind, settings in (("GPTNeoX", {}), ("NemotronH", experts)):
        tiny(kind, "cpu", **settings).save_pretrained(folder := tmp_path / kind)
        expected = transformers.AutoModelForCausalLM.from_pretrained(folder).state_dict()
        held = load(folder, place).cpu().state_dict()
        torch.testing.assert_close(held, expected, rtol=0, atol=0)


@pytest.fixture
def moe(load, place, random, tmp_path):
    """A model whose every matrix is quantized, and its twin."""
    twin, *_ = write(tmp_path, random, "Qwen3Moe", "mlx", "switch_mlp", EVERY)
    return load(tmp_path, place), twin


def test_a_tied_table_is_the_head_too(load, assert_like, place, random, tmp_path):
    twin, tensors, config = write(
        tmp_path, random, "Llama", "mlx", layers=EVERY, tie_word_embeddings=True
    )
    assert not [name for name in tensors if "lm_head" in name]
    model = load(tmp_path, place)
    model.tie_weights()
    assert_like(model, twin)
    assert isinstance(model.lm_head._op, Linear)

    # A head that the file has counts, whatever the config says.
    twin, tensors, config = write(tmp_path, random, "Llama", "mlx", layers=f"{PROJECTIONS}|head")
    model = load(save(tmp_path, tensors, config | {"tie_word_embeddings": True}), place)
    model.tie_weights()
    assert_like(model, twin)


@pytest.mark.parametrize("head", ["equal", "other", "alone"])
def test_a_tied_head_that_the_file_has(torch, load, random, tmp_path, head):
    _, tensors, config = write(tmp_path, random, "Llama", "bf16", tie_word_embeddings=True)
    table = tensors["model.embed_tokens.weight"]
    tensors["lm_head.weight"] = -table if head == "other" else table
    if head == "alone":
        del tensors["model.embed_tokens.weight"]
    model = load(save(tmp_path, tensors, config), "cpu")
    model.tie_weights()
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == (head != "other")
    assert_same_bits(model.lm_head.weight.detach(), tensors["lm_head.weight"])
    assert_same_bits(model.model.embed_tokens.weight.detach(), table)


def test_accelerate_takes_the_experts_that_are_floats(load, accelerate, emulator, random, tmp_path):
    _, floats, _ = write(tmp_path, random, "Qwen3Moe", "bf16", "fused", num_hidden_layers=2)
    _, mixed, config = write(tmp_path, random, "Qwen3Moe", "mlx", "switch_mlp", num_hidden_layers=2)
    without(r"layers\.1\.")(mixed, config)
    mixed |= {name: array for name, array in floats.items() if "layers.1." in name}
    decision = accelerate(load(save(tmp_path, mixed, config), "cpu")).experts
    assert decision.changed
    assert re.match("1 layers of Qwen3MoeExperts run .*, and 1 quantized", decision.reason)


def test_modules_take_any_axes_and_refuse_backward(torch, moe, place):
    layer = moe[0].model.layers[0]
    x = torch.randn(2, 3, 2 * COLUMNS, device=place).bfloat16()[..., ::2]
    ids = torch.tensor([3, 1], device=place).expand(2, 3, 2)
    calls = {
        "Linear": lambda x, ids: layer.self_attn.q_proj(x),
        "Moe": lambda x, ids: layer.mlp.experts(x, ids, ids / 4),
    }
    for name, call in calls.items():
        flat = call(x.reshape(6, -1).contiguous(), ids.reshape(6, 2))
        assert_same_bits(call(x, ids), flat.view(x.shape))
        with torch.no_grad():
            assert_same_bits(
                call(x.transpose(0, 1), ids.transpose(0, 1)), call(x, ids).transpose(0, 1)
            )
            assert call(x[:, :0], ids[:, :0]).shape == (2, 0, COLUMNS)
            with torch.autocast(place, torch.bfloat16):
                assert_same_bits(call(x.float(), ids), flat.view(x.shape))
        with pytest.raises(mirgen.MirgenError, match=f"{name} is an inference kernel"):
            call(x.clone().requires_grad_(), ids).sum().backward()
        with pytest.raises(mirgen.ArgumentError, match=r"must be \[..., 64\], got \[2, 3, 32\]"):
            call(x[..., :32], ids)
        with pytest.raises(mirgen.ArgumentError, match=r"x must be bf16\|f16"):
            call(x.float(), ids)
    table = moe[0].model.embed_tokens
    assert table(ids[:, :0]).shape == (2, 0, 2, COLUMNS)
    assert_same_bits(table(ids.int())[1, 2, 0], moe[1].model.embed_tokens.weight[3].bfloat16())


def test_a_weight_has_a_shape_and_no_values(torch, moe):
    weight = moe[0].lm_head.weight
    assert (weight.shape, weight.dtype) == ((ROWS, COLUMNS), torch.bfloat16)
    x = torch.ones(COLUMNS)
    for use in (
        lambda: weight.data,
        lambda: weight[0],
        lambda: torch.nn.functional.linear(x, weight),
    ):
        with pytest.raises(mirgen.MirgenError, match="this weight is quantized"):
            use()


def test_copies_moves_and_casts(torch, moe, assert_like, place, tmp_path):
    model, twin = moe
    arrays = [weakref.ref(buffer) for buffer in model.buffers()]
    assert_like(model, twin)
    torch.save(model, tmp_path / "whole")
    copies = [copy.deepcopy(model), torch.load(tmp_path / "whole", weights_only=False)]
    for buffer in model.buffers():
        buffer.view(torch.uint8).zero_()
    del buffer
    model.to("meta")
    gc.collect()
    assert not any(array() is not None for array in arrays)
    copies[0].to(torch.float64).to("cpu").to(place, torch.bfloat16)
    for own in copies:
        assert_like(own, twin)
        linear, x = (
            own.model.layers[0].self_attn.q_proj,
            torch.ones(6, COLUMNS).to(own.lm_head._like),
        )
        assert_same_bits(linear._op(x), linear(x))


def test_saving_is_refused_before_anything_is_written(moe, tmp_path):
    for model in (moe[0], moe[0].model):
        with pytest.raises(mirgen.FileError, match="never saved"):
            model.save_pretrained(tmp_path / "saved")
    assert not (tmp_path / "saved").exists()


@pytest.mark.slow
def test_a_model_compiles_whole(torch, moe, compiled, place):
    model, ids = moe[0], torch.tensor(IDS, device=place)
    with torch.no_grad():
        run = compiled(lambda ids: model(ids, use_cache=False).logits)
        for step in range(3):
            expected = model(ids + step).logits
            error = (run(ids + step) - expected).float().norm() / expected.float().norm()
            assert error < 0.03


@pytest.mark.gpu
def test_modules_replay_in_a_graph(cuda_torch, load, random, tmp_path):
    torch = cuda_torch
    write(tmp_path, random, "Qwen3Moe", "mlx", "switch_mlp", EVERY)
    model, ids = load(tmp_path).model, torch.tensor(IDS, device="cuda")
    layer = model.layers[0]

    def run():
        return layer.mlp(layer.self_attn.q_proj(model.embed_tokens(ids)))

    with torch.no_grad():
        run()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = run()
        ids += 1
        graph.replay()
        assert_same_bits(result, run())


def test_accelerate_says_what_runs_already(moe, accelerate):
    report = accelerate(moe[0], forced())
    assert not report.experts.changed and not report.head.changed
    assert report.experts.reason == "1 quantized layers already run on mirgen's kernels"
    assert report.head.reason.startswith("it is quantized")


@pytest.mark.slow
def test_accelerate_takes_a_plain_head(load, accelerate, generate, ks, place, random, tmp_path):
    write(tmp_path, random, "Llama", "mlx", layers=f"{PROJECTIONS}|embed_tokens")
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [1, 2]}))
    model = load(tmp_path, place)
    assert model.generation_config.eos_token_id == [1, 2]
    before = generate(model)
    assert (report := accelerate(model, forced())).head.changed, report
    assert generate(model) == before and ks


def test_an_embedding_of_another_format(torch, modules, place, random, tmp_path):
    config, writer = SPELLINGS["mlx mxfp4"]
    parts, values = writer(random, (ROWS, COLUMNS))
    save(tmp_path, named("model.embed_tokens", parts), config)
    table = modules.QuantizedEmbedding.from_pretrained(tmp_path, device=place, output_scale=3)
    rows = table(torch.tensor([300, 4, -1], device=place))
    assert_same_bits(rows, np.vstack([values[[300, 4]] * 3, np.zeros(COLUMNS)]).astype(BF16))


def without(pattern):
    return lambda tensors, config: [tensors.pop(n) for n in [*tensors] if re.search(pattern, n)]


def adding(name, shape=64, dtype="f2"):
    return lambda tensors, config: tensors.update({name: np.ones(shape, dtype)})


def setting(**values):
    return lambda tensors, config: config.update(values)


@pytest.mark.parametrize(
    ("kind", "damage", "message"),
    [
        ("Qwen2", without("up_proj.scales"), f"has no tensor {UP}.scales"),
        ("Qwen2", without("up_proj.qweight"), f"has no tensor {UP}.qweight"),
        ("Qwen2", without("up_proj"), f"has no tensor {UP}.weight"),
        ("Qwen2", without("q_proj.bias"), "has no tensor .*q_proj.bias"),
        ("Qwen2", without("model.norm"), "has no tensor model.norm.weight"),
        ("Qwen2", without("lm_head"), "has no tensor lm_head.weight"),
        ("Qwen2", adding(f"{UP}.mystery"), f"has {UP}.mystery, which is not known"),
        ("Qwen2", adding(f"{UP}.lora_A.weight"), "lora_A.weight, which Qwen2ForCausalLM does not"),
        ("Qwen2", adding("model.layers.0.mlp.act_fn.scales"), "act_fn.scales, which Qwen2"),
        ("Qwen2", adding("lm_head.bias", ROWS), "has lm_head.bias, which Qwen2"),
        ("Qwen2", adding("model.norm.weight", 63), r"model.norm.weight \[64\], but .* \[63\]"),
        ("Qwen2", adding("model.norm.weight", dtype="i1"), "model.norm.weight of .* got I8"),
        ("Qwen2", setting(intermediate_size=32), r"gate_proj.qweight.* \[32, 64\], but .* 64\]"),
        ("Qwen2", setting(**method("bitsandbytes")), "quant_method .* got 'bitsandbytes'"),
        ("Qwen2", setting(quantization_config=None), "does not say that .* is quantized"),
        ("Qwen2", setting(model_type="novel"), "model_type novel, which this Transformers does"),
        ("Qwen2", setting(model_type=None), "has no model_type"),
        ("Qwen2", setting(hidden_size="wide"), "Transformers refuses the config.json"),
        ("Qwen2", setting(auto_map={"AutoModelForCausalLM": "own.Model"}), "its own code"),
        ("Qwen3Moe", without(r"experts\.3\."), r"experts.0.down_proj \[4, 64, 64\], but .* \[3,"),
        ("Qwen3Moe", without(r"\.2\.up_proj.qzeros"), r"has no tensor .*\.2\.up_proj.qzeros"),
        ("Qwen3Moe", without("experts"), "has no tensor .*experts.gate_up_proj"),
        ("Qwen3Moe", adding("model.layers.0.mlp.experts.1.norm.weight"), "1.norm.weight, which"),
        ("Qwen3Moe", setting(hidden_act="relu"), "its activation, ReLU, is unknown"),
    ],
)
def test_a_fault_is_named_before_any_weight_is_read(
    load, emulator, random, tmp_path, capsys, kind, damage, message
):
    _, tensors, config = write(tmp_path, random, kind, "gptq", "separate")
    damage(tensors, config)
    with pytest.raises(mirgen.FileError, match=message):
        load(save(tmp_path, tensors, config), "cpu")
    assert "Loading" not in capsys.readouterr().err


def test_what_the_model_does_without(torch, load, random, tmp_path, capsys):
    """It also loads for the CPU outside the emulator, and only running needs that."""
    _, tensors, config = write(tmp_path, random, "Llama", "mlx")
    for name in ("self_attn.k_scale", "self_attn.rotary_emb.inv_freq", "mlp.up_proj.input_scale"):
        adding(f"model.layers.0.{name}")(tensors, config)
    adding(f"{UP}.bias")(tensors, config)
    adding("vision.layer.weight")(tensors, config)
    with pytest.warns(UserWarning, match="leaves out vision.layer.weight, since"):
        model = load(save(tmp_path, tensors, config), device="cpu", dtype=torch.float16)
    assert model.dtype == torch.float16 and model.get_submodule(UP).bias.sum() == 64
    assert re.search("Loading weights: 100%", capsys.readouterr().err)
    with pytest.raises(mirgen.ArgumentError, match=r"mirgen\.emulate"):
        model(torch.tensor(IDS))


def test_architectures_that_are_no_list_name_no_class(torch):
    """Some releases of Transformers refuse such a config, and others let it through."""
    transformers = pytest.importorskip("transformers")
    from mirgen.integrations.checkpoints.trial import model_class

    vars(config := transformers.LlamaConfig())["architectures"] = 1
    assert model_class(config) is transformers.LlamaForCausalLM


def test_wrong_arguments(torch, load, tmp_path):
    for options in ({"device": "card"}, {"device": "meta"}, {"dtype": torch.float32}):
        with pytest.raises(mirgen.ArgumentError, match=f"load: {next(iter(options))} must be"):
            load(tmp_path, **{"device": "cpu"} | options)
