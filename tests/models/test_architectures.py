"""Each config is read as Transformers reads it, or refused by the name of a key."""

import copy
import inspect
import re

import pytest

import mirgen
from mirgen.models.architectures import KINDS, describe
from tests.models.published import PUBLISHED

YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
TYPES = ["sliding_attention", "full_attention", "full_attention"]
SLIDING = {"use_sliding_window": True, "sliding_window": 7}


def small(kind, **settings):
    return {"model_type": kind, "num_hidden_layers": 3, **settings}


CONFIGS = (
    PUBLISHED
    | {f"the defaults of {kind}": {"model_type": kind} for kind in KINDS if kind != "ministral"}
    | {
        "biases": small("llama", attention_bias=True, mlp_bias=True, hidden_act="gelu_new"),
        "nulls": small("llama", head_dim=None, num_key_value_heads=None, rope_scaling=None),
        "keys of no effect": small("llama", sliding_window=9, auto_map={}, pretraining_tp=2),
        "old linear": small("llama", rope_scaling={"type": "linear", "factor": 2.0}),
        "new theta": small("llama", rope_theta=5.0, rope_parameters={"rope_theta": 7.0}),
        "yarn": small("qwen3", rope_scaling=YARN | {"finetuned": True}, attention_bias=True),
        "outer original": small("qwen2", rope_scaling=YARN, original_max_position_embeddings=99),
        "yarn's factor": small("qwen2", rope_parameters={"rope_type": "yarn", "factor": None}),
        "late windows": small("qwen2", max_window_layers=1, **SLIDING),
        "listed windows": small("qwen3", layer_types=TYPES, **SLIDING),
        "ministral": small("ministral", layer_types=TYPES, head_dim=128),
        "dense layers": small("qwen3_moe", mlp_only_layers=[1], num_local_experts=9, **SLIDING),
        "sparse step": small("qwen3_moe", decoder_sparse_step=2, norm_topk_prob=True),
        "no experts": small("qwen3_moe", num_experts=0),
        "a pattern": small("gemma3_text", sliding_window_pattern=2, query_pre_attn_scalar=168),
        "a softcap": small("gemma3_text", final_logit_softcapping=30.0, layer_types=TYPES),
        "no biases": small("gpt_oss", attention_bias=False, layer_types=TYPES, hidden_act="relu"),
    }
)


def parsed(values):
    transformers = pytest.importorskip("transformers")
    return transformers.CONFIG_MAPPING[values["model_type"]].from_dict(copy.deepcopy(values))


@pytest.mark.parametrize("name", CONFIGS)
def test_old_and_new_spellings_and_defaults_agree(name):
    assert describe(parsed(CONFIGS[name]).to_dict()) == describe(CONFIGS[name])


@pytest.mark.parametrize("name", CONFIGS)
def test_an_architecture_is_what_transformers_builds(name, torch):
    transformers = pytest.importorskip("transformers")
    config = parsed(CONFIGS[name]).get_text_config()
    config.num_hidden_layers = min(config.num_hidden_layers, 6)
    with torch.device("meta"):
        body = transformers.AutoModel.from_config(config)
    found = describe(CONFIGS[name])
    left = {name: tuple(weight.shape) for name, weight in body.named_parameters()}
    for role in found.roles():
        if role.kind == "head" or (role.layer or 0) >= len(body.layers):
            continue
        place = found.places(role)[0]
        if role.kind == "experts":
            experts, _, _ = shape = left.pop(f"{place}.experts.down_proj")
            assert (experts, sorted(shape[1:])) == (role.shape[0], sorted(role.shape[1:]))
            del left[f"{place}.experts.gate_up_proj"]
            for bias in ("gate_up_proj_bias", "down_proj_bias") * role.has_bias:
                del left[f"{place}.experts.{bias}"]
            continue
        assert left.pop(place + ".weight" * (role.kind != "vector")) == role.shape
        assert not role.has_bias or left.pop(f"{place}.bias") == role.shape[:1]
    assert not left
    is_uniform = config.model_type in ("mistral", "mixtral")
    for layer, block in zip(body.layers, found.blocks, strict=False):
        attention = layer.self_attn
        assert attention.scaling == found.attention_scale
        assert block.window == getattr(config if is_uniform else attention, "sliding_window", None)
        rope = config.rope_parameters
        rope = rope.get(getattr(attention, "layer_type", ""), rope)
        ours = {"rope_theta": block.rope.theta, "rope_type": "default", **dict(block.rope.scaling)}
        assert all(ours[key] == rope[key] for key in ours if rope.get(key) is not None)
        assert rope.keys() - ours.keys() <= {"type", "finetuned"}


def test_every_key_that_the_models_read_is_accounted_for(torch):
    """A new release of Transformers may read more."""
    transformers = pytest.importorskip("transformers")
    from mirgen.models import architectures, rope

    ours = set(re.findall(r'"(\w+)"', inspect.getsource(architectures) + inspect.getsource(rope)))
    training = {"attention_dropout", "initializer_range", "pad_token_id", "router_aux_loss_coef"}
    training |= {"router_jitter_noise", "output_router_logits", "_attn_implementation"}
    images = {"vision_config", "mm_tokens_per_image", "image_token_id", "get_text_config"}
    for kind in KINDS:
        module = inspect.getmodule(transformers.MODEL_MAPPING[transformers.CONFIG_MAPPING[kind]])
        read = set(re.findall(r'\bconfig(?:\.|, ")(\w+)', inspect.getsource(module)))
        assert read - ours - training - images - {"num_labels", "use_cache"} == set(), kind


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("phi3", {}, "model_type to 'phi3'.* It knows llama, "),
        (None, {}, "has no model_type"),
        (["llama"], {}, r"model_type to \['llama'\]"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor to 0.5"),
        ("qwen3", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "rope_parameters.partial"),
        ("llama", {"rope_scaling": {"type": "dynamic"}}, "rope_scaling.type to 'dynamic'"),
        ("mistral", {"rope_parameters": {"rope_type": "longrope"}}, "rope_type to 'longrope'"),
        ("llama", {"rope_scaling": {"type": "linear"}}, "rope_scaling.factor in .* got None"),
        ("qwen2", {"rope_scaling": {"type": "yarn", "attention_factor": 0}}, "attention_factor"),
        ("llama", {"rope_scaling": "linear"}, "rope_scaling in .* must be an object"),
        ("qwen2", {"rope_parameters": {"full_attention": {}}}, "rope_parameters.full_attention"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act to 'gelu'"),
        ("mixtral", {"hidden_act": "relu"}, "hidden_act to 'relu'"),
        ("llama", {"is_causal": False}, "is_causal to False"),
        ("llama", {"per_layer_config": {"0": {}}}, "per_layer_config"),
        ("llama", {"head_dim": 100}, "head_dim to 100"),
        ("llama", {"hidden_size": 32 * 512}, "head_dim to 512"),
        ("llama", {"num_key_value_heads": 5}, "num_key_value_heads .* a divisor of the 32"),
        ("llama", {"hidden_size": "4096"}, "hidden_size .* got '4096'"),
        ("llama", {"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ("llama", {"rms_norm_eps": float("nan")}, "rms_norm_eps"),
        ("llama", {"eos_token_id": ["</s>"]}, "eos_token_id"),
        ("llama", {"mlp_bias": "false"}, "mlp_bias .* true or false"),
        ("qwen2", {"layer_types": TYPES}, "sliding_attention in layer_types, but no sliding_w"),
        ("qwen3", {"layer_types": ["linear_attention"] * 3}, "layer_types to"),
        ("gpt_oss", {"layer_types": TYPES[:2]}, "layer_types .* each of the 3 layers"),
        ("mixtral", {"num_experts_per_tok": 9}, "num_experts_per_tok .* at most the 8"),
        ("qwen3_moe", {"num_experts_per_tok": 33}, "up to 32, of up to 1024 experts"),
        ("gemma3_text", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma3_text", {"hidden_activation": "gelu"}, "hidden_activation"),
        ("gemma3", {"text_config": {"use_bidirectional_attention": True}}, "text_config.use_bi"),
        ("gemma3", {"text_config": {"model_type": "gemma2"}}, "text_config.model_type"),
    ],
)
def test_a_refusal_names_the_key(kind, settings, message):
    with pytest.raises(mirgen.FileError, match=message):
        describe(small(kind, **settings))


def test_yarn_stretches_the_context():
    assert describe(PUBLISHED["Qwen3-8B"]).context == 40960
    assert describe(PUBLISHED["Qwen3-8B"] | {"rope_scaling": YARN}).context == 131072


def test_mistral_heeds_layer_types_as_autoconfig_does():
    found = describe(small("mistral", layer_types=TYPES))
    assert [block.window for block in found.blocks] == [4096, None, None]
