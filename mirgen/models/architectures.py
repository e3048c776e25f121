"""The architectures that the decoder runs, and how each one's config is read.

Transformers' config classes import PyTorch wherever it is installed, which takes longer than to
load a model. So their defaults stand here, and a test holds them to the classes.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from mirgen.errors import FileError
from mirgen.models import rope
from mirgen.models.architecture import Architecture, Block, Mixture, Rope
from mirgen.models.rope import FULL, SLIDING
from mirgen.models.settings import Settings
from mirgen.ops import ClampedSilu

_LLAMA_NAMES: dict[str, tuple[str, ...]] = {
    "embedding": ("embed_tokens",),
    "attention_norm": ("input_layernorm.weight",),
    "query": ("self_attn.q_proj",),
    "key": ("self_attn.k_proj",),
    "value": ("self_attn.v_proj",),
    "output": ("self_attn.o_proj",),
    "feed_norm": ("post_attention_layernorm.weight",),
    "gate": ("mlp.gate_proj",),
    "up": ("mlp.up_proj",),
    "down": ("mlp.down_proj",),
    "router": ("mlp.gate", "block_sparse_moe.gate"),
    "experts": ("mlp", "block_sparse_moe"),
    "final_norm": ("norm.weight",),
}
_QWEN3_NAMES = _LLAMA_NAMES | {
    "query_norm": ("self_attn.q_norm.weight",),
    "key_norm": ("self_attn.k_norm.weight",),
}
_GEMMA3_NAMES = _QWEN3_NAMES | {
    "after_attention": ("post_attention_layernorm.weight",),
    "feed_norm": ("pre_feedforward_layernorm.weight",),
    "after_feed": ("post_feedforward_layernorm.weight",),
}
_GPT_OSS_NAMES = _LLAMA_NAMES | {"sinks": ("self_attn.sinks",), "router": ("mlp.router",)}

_ATTENTION, _FEED = ("query", "key", "value", "output"), ("gate", "up", "down")
_ACTIVATIONS: dict[str, Literal["silu", "gelu_tanh"]] = {
    "silu": "silu",
    "swish": "silu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_python_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_accurate": "gelu_tanh",
}
_MOST_LAYERS = 4096


class _Own(NamedTuple):
    """What sets a model apart from a plain Llama.

    Attributes:
        slides: Whether a layer has the window, by its number. With `lists_types`, the config's
            `layer_types` comes first.
        others: Fields of `Architecture`.
    """

    names: Mapping[str, tuple[str, ...]] = _LLAMA_NAMES
    biased: tuple[str, ...] = ()
    window: int | None = None
    slides: Callable[[int], bool] = lambda _: True
    lists_types: bool = False
    ropes: Callable[[Settings], dict[str, Rope]] = rope.one_rope
    activation: Literal["silu", "gelu_tanh"] | None = None
    mixture: Mixture | None = None
    has_experts: Callable[[int], bool] = lambda _: True
    others: Mapping[str, Any] = {}


def _activation(config: Settings, key: str = "hidden_act") -> Literal["silu", "gelu_tanh"]:
    return _ACTIVATIONS[config.choice(key, _ACTIVATIONS)]


def _window(config: Settings) -> int | None:
    return None if config.get("sliding_window") is None else config.count("sliding_window")


def _attention_biases(config: Settings) -> tuple[str, ...]:
    return _ATTENTION * config.flag("attention_bias")


def _mixture(config: Settings, inner: str, normalize: bool, activation: Any) -> Mixture:
    experts = config.count(config.spelling("num_experts", "num_local_experts"))
    if (selected := config.count("num_experts_per_tok")) > experts:
        raise config.misfit("num_experts_per_tok", f"at most the {experts} experts")
    if experts > 1024 or selected > 32:
        raise config.unknown("num_experts_per_tok", "It takes up to 32, of up to 1024 experts")
    return Mixture(experts, selected, config.count(inner), normalize, activation)


def _llama(config: Settings) -> _Own:
    return _Own(biased=_attention_biases(config) + _FEED * config.flag("mlp_bias"))


def _mistral(config: Settings) -> _Own:
    return _Own(window=_window(config), lists_types=True)


def _mixtral(config: Settings) -> _Own:
    mixture = _mixture(config, "intermediate_size", True, _activation(config))
    return _Own(window=_window(config), mixture=mixture)


def _qwen2(config: Settings) -> _Own:
    if not config.flag("use_sliding_window"):
        return _Own(biased=_ATTENTION[:3], lists_types=True)
    first = config.count("max_window_layers", least=0)
    return _Own(
        biased=_ATTENTION[:3], window=_window(config), slides=lambda n: n >= first, lists_types=True
    )


def _qwen3(config: Settings) -> _Own:
    return _qwen2(config)._replace(names=_QWEN3_NAMES, biased=_attention_biases(config))


def _qwen3_moe(config: Settings) -> _Own:
    window = _window(config) if config.flag("use_sliding_window") else None
    own = _Own(_QWEN3_NAMES, _attention_biases(config), window)
    if config.get(config.spelling("num_experts", "num_local_experts")) == 0:
        return own
    dense, step = config.integers("mlp_only_layers"), config.count("decoder_sparse_step")
    normalize = config.flag("norm_topk_prob")
    return own._replace(
        mixture=_mixture(config, "moe_intermediate_size", normalize, _activation(config)),
        has_experts=lambda n: n not in dense and (n + 1) % step == 0,
    )


def _gemma3(config: Settings) -> _Own:
    config.require("attn_logit_softcapping")
    config.require("use_bidirectional_attention", False)
    period, cap = config.count("sliding_window_pattern", 6), "final_logit_softcapping"
    return _Own(
        _GEMMA3_NAMES,
        _attention_biases(config),
        _window(config),
        slides=lambda n: (n + 1) % period > 0,
        lists_types=True,
        ropes=rope.two_ropes,
        activation=_activation(config, "hidden_activation"),
        others={
            "norm_offset": 1.0,
            "embedding_scale": config.count("hidden_size") ** 0.5,
            "attention_scale": config.number("query_pre_attn_scalar") ** -0.5,
            "softcap": None if config.get(cap) is None else config.number(cap),
        },
    )


def _gpt_oss(config: Settings) -> _Own:
    gate = ClampedSilu(config.number("swiglu_alpha"), config.number("swiglu_limit"), 1.0)
    yarn = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096}
    yarn |= {"beta_fast": 32.0, "beta_slow": 1.0, "truncate": False}
    if config.get("rope_parameters") is None:
        config = Settings({**config.stated, "rope_parameters": yarn}, _GPT_OSS, config.where)
    return _Own(
        _GPT_OSS_NAMES,
        (*_attention_biases(config), "router", "experts"),
        _window(config),
        slides=lambda n: n % 2 == 0,
        lists_types=True,
        ropes=lambda _: rope.one_rope(config),
        activation="silu",
        mixture=_mixture(config, "intermediate_size", True, gate),
    )


_LLAMA: dict[str, Any] = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "max_position_embeddings": 2048,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
    "eos_token_id": 2,
}
_MISTRAL = _LLAMA | {
    "intermediate_size": 14336,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "sliding_window": 4096,
}
_MIXTRAL = _MISTRAL | {
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e6,
    "sliding_window": None,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
}
_QWEN2 = _LLAMA | {
    "vocab_size": 151936,
    "intermediate_size": 22016,
    "num_key_value_heads": 32,
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
    "max_window_layers": 28,
    "eos_token_id": None,
}
_QWEN3_MOE = _QWEN2 | {
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_hidden_layers": 24,
    "num_key_value_heads": 4,
    "decoder_sparse_step": 1,
    "moe_intermediate_size": 768,
    "num_local_experts": 128,
    "num_experts_per_tok": 8,
}
_GEMMA3 = _MISTRAL | {
    "vocab_size": 262208,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "query_pre_attn_scalar": 256,
    "rope_theta": 1e6,
    "rope_local_base_freq": 1e4,
    "tie_word_embeddings": True,
    "eos_token_id": 1,
}
_GPT_OSS = _MIXTRAL | {
    "vocab_size": 201088,
    "hidden_size": 2880,
    "intermediate_size": 2880,
    "num_hidden_layers": 36,
    "num_attention_heads": 64,
    "head_dim": 64,
    "attention_bias": True,
    "rope_theta": 150000.0,
    "sliding_window": 128,
    "num_local_experts": 128,
    "num_experts_per_tok": 4,
    "swiglu_alpha": 1.702,
    "swiglu_limit": 7.0,
    "eos_token_id": None,
}

KINDS: dict[str, tuple[Callable[[Settings], _Own], dict[str, Any]]] = {
    "llama": (_llama, _LLAMA),
    "mistral": (_mistral, _MISTRAL),
    "ministral": (_mistral, _MISTRAL),
    "mixtral": (_mixtral, _MIXTRAL),
    "qwen2": (_qwen2, _QWEN2),
    "qwen3": (_qwen3, _QWEN2 | {"head_dim": 128}),
    "qwen3_moe": (_qwen3_moe, _QWEN3_MOE),
    "gemma3": (_gemma3, _GEMMA3),
    "gemma3_text": (_gemma3, _GEMMA3),
    "gpt_oss": (_gpt_oss, _GPT_OSS),
}
"""The reader and the defaults of each `model_type`."""


def describe(values: Mapping[str, Any], where: str = "the config") -> Architecture:
    """Return the architecture of a `config.json`. Keys that its model never reads are ignored."""
    if (kind := values.get("model_type")) is None:
        raise FileError(f"{where} is missing, or has no model_type")
    read, defaults = KINDS[Settings(values, {}, where).choice("model_type", KINDS)]
    outer = config = Settings(values, defaults, where)
    if kind == "gemma3":
        config = outer.inner("text_config", defaults | {"model_type": "gemma3_text"})
        config.choice("model_type", ["gemma3_text"])
    config.require("is_causal", True)
    config.require("per_layer_config", {})
    own = read(config)
    blocks, sizes = _blocks(config, own), _sizes(config)
    stretched = (rope.reach(block.rope) for block in blocks)
    others = {"attention_scale": sizes["head_dim"] ** -0.5, **own.others}
    if kind == "gemma3":  # Transformers' class that also takes images never applies it.
        del others["softcap"]
    return Architecture(
        kind=kind,
        names=own.names,
        context=max(config.count("max_position_embeddings"), *stretched),
        blocks=blocks,
        eps=config.number("rms_norm_eps"),
        activation=own.activation or _activation(config),
        tied=outer.flag("tie_word_embeddings"),
        end_tokens=(outer if "eos_token_id" in values else config).integers("eos_token_id"),
        biased=frozenset(own.biased),
        mixture=own.mixture,
        **sizes | others,
    )


def _sizes(config: Settings) -> dict[str, Any]:
    hidden, heads = config.count("hidden_size"), config.count("num_attention_heads")
    if heads % (kv_heads := config.count("num_key_value_heads", heads)):
        raise config.misfit("num_key_value_heads", f"a divisor of the {heads} heads")
    head_dim = config.count("head_dim", max(hidden // heads, 1))
    if head_dim % 16 or head_dim > 256:
        sized = Settings({"head_dim": head_dim}, {}, config.where)
        raise sized.unknown("head_dim", "It takes multiples of 16, up to 256")
    return {
        "vocabulary": config.count("vocab_size"),
        "hidden": hidden,
        "inner": config.count("intermediate_size"),
        "heads": heads,
        "kv_heads": kv_heads,
        "head_dim": head_dim,
    }


def _blocks(config: Settings, own: _Own) -> tuple[Block, ...]:
    if (count := config.count("num_hidden_layers")) > _MOST_LAYERS:
        raise config.misfit("num_hidden_layers", f"at most {_MOST_LAYERS}")
    types = config.get("layer_types") if own.lists_types else None
    if types is None:
        types = [SLIDING if own.window and own.slides(n) else FULL for n in range(count)]
    if not isinstance(types, list | tuple) or len(types) < count:
        raise config.misfit("layer_types", f"a list with a type for each of the {count} layers")
    types = [FULL if kind == "attention" else kind for kind in types[:count]]
    if any(kind not in (FULL, SLIDING) for kind in types):
        raise config.unknown("layer_types", f"It knows {FULL} and {SLIDING}")
    if SLIDING in types and not own.window:
        raise FileError(
            f"{config.where} has {SLIDING} in layer_types, but no sliding_window in use"
        )
    ropes = own.ropes(config)
    return tuple(
        Block(
            own.window if kind == SLIDING else None,
            ropes[kind],
            own.mixture is not None and own.has_experts(n),
        )
        for n, kind in enumerate(types)
    )
