"""The settings of a published model of each architecture, spelled as its config.json has them."""


def _sizes(kind, vocabulary, hidden, inner, layers, heads, kv_heads, context, **others):
    return {
        "model_type": kind,
        "vocab_size": vocabulary,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "max_position_embeddings": context,
        **others,
    }


_MISTRAL = {"rms_norm_eps": 1e-5, "rope_theta": 1e6, "sliding_window": None}
_QWEN = {"rope_theta": 1000000, "use_sliding_window": False, "eos_token_id": 151645}
_GEMMA = {"head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window_pattern": 6}
_GEMMA |= {"rope_theta": 1000000, "rope_local_base_freq": 10000}
_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_YARN = {"rope_type": "yarn", "factor": 32.0, "beta_fast": 32.0, "beta_slow": 1.0}

PUBLISHED = {
    "Llama-3.1-8B": _sizes("llama", 128256, 4096, 14336, 32, 32, 8, 131072, rms_norm_eps=1e-5)
    | {"rope_theta": 5e5, "rope_scaling": _LLAMA3 | {"original_max_position_embeddings": 8192}},
    "Mistral-7B-v0.3": _sizes("mistral", 32768, 4096, 14336, 32, 32, 8, 32768, **_MISTRAL),
    "Mixtral-8x7B": _sizes("mixtral", 32000, 4096, 14336, 32, 32, 8, 32768, **_MISTRAL)
    | {"num_local_experts": 8, "num_experts_per_tok": 2},
    "Qwen2.5-7B": _sizes("qwen2", 152064, 3584, 18944, 28, 28, 4, 32768, **_QWEN)
    | {"sliding_window": 131072, "max_window_layers": 28},
    "Qwen3-8B": _sizes("qwen3", 151936, 4096, 12288, 36, 32, 8, 40960, head_dim=128, **_QWEN),
    "Qwen3-30B-A3B": _sizes("qwen3_moe", 151936, 2048, 6144, 48, 32, 4, 40960, **_QWEN)
    | {"head_dim": 128, "moe_intermediate_size": 768, "mlp_only_layers": []}
    | {"num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": True},
    "Gemma-3-1B": _sizes("gemma3_text", 262144, 1152, 6912, 26, 4, 1, 32768, **_GEMMA)
    | {"sliding_window": 512, "rope_scaling": None, "eos_token_id": [1, 106]},
    "Gemma-3-12B": {
        "model_type": "gemma3",
        "eos_token_id": [1, 106],
        "text_config": _sizes("gemma3_text", 262208, 3840, 15360, 48, 16, 8, 131072, **_GEMMA)
        | {"sliding_window": 1024, "rope_scaling": {"factor": 8.0, "rope_type": "linear"}},
    },
    "GPT-OSS-20B": _sizes("gpt_oss", 201088, 2880, 2880, 24, 64, 8, 131072, rms_norm_eps=1e-5)
    | {"head_dim": 64, "attention_bias": True, "sliding_window": 128, "rope_theta": 150000}
    | {"rope_scaling": _YARN | {"original_max_position_embeddings": 4096, "truncate": False}}
    | {"layer_types": ["sliding_attention", "full_attention"] * 12, "swiglu_limit": 7.0}
    | {"num_local_experts": 32, "num_experts_per_tok": 4, "experts_per_token": 4},
}
