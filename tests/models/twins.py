"""Transformers' models with random weights, and the logits that our decoder gives beside them."""

import copy

import numpy as np

import mirgen
from mirgen.models.decoder import PAGE, Decoder
from mirgen.ops import Linear
from mirgen.runtime.device.place import place_of, to_host

# Every matrix has 64 columns, so that one compile serves many.
TINY = {
    "vocab_size": 301,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "max_position_embeddings": 96,
    **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
_STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 24, "rope_theta": 100.0}
_LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_WINDOW = {"sliding_window": 20, "use_sliding_window": True}
_GEMMA = {"sliding_window": 20, "sliding_window_pattern": 2, "query_pre_attn_scalar": 20}
_GEMMA |= {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "rope_local_base_freq": 50.0}
_VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
_VISION |= {"num_attention_heads": 1, "image_size": 8, "patch_size": 4}
_SETTINGS = {
    "llama": {"rope_parameters": _LLAMA3 | _STRETCHED, "tie_word_embeddings": True},
    "mistral": {"sliding_window": 20},
    "qwen2": _WINDOW | {"max_window_layers": 1},
    "qwen3": {"rope_parameters": {"rope_type": "yarn"} | _STRETCHED, "attention_bias": True},
    "qwen3_moe": _EXPERTS | {"mlp_only_layers": [0]},
    "mixtral": _EXPERTS,
    "gemma3_text": _GEMMA | {"final_logit_softcapping": 3.0},
    "gpt_oss": _EXPERTS
    | {
        "sliding_window": 20,
        "rope_parameters": {"rope_type": "yarn", "truncate": False} | _STRETCHED,
    },
}
CONFIGS = {kind: {"model_type": kind} | TINY | own for kind, own in _SETTINGS.items()}
CONFIGS["gemma3"] = {
    "model_type": "gemma3",
    "text_config": CONFIGS["gemma3_text"],
    "vision_config": _VISION,
    "mm_tokens_per_image": 4,
}


def twin(values, place="cpu", dtype="bfloat16", spread=1.0):
    """No weight keeps its initial value, so that each norm, bias and sink counts."""
    import torch
    import transformers

    config = transformers.CONFIG_MAPPING[values["model_type"]].from_dict(copy.deepcopy(values))
    torch.manual_seed(0)
    with torch.device(place):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype))
    hidden = config.get_text_config().hidden_size
    for name, weight in model.requires_grad_(False).named_parameters():
        if "norm" in name:
            weight.add_(torch.randn_like(weight), alpha=0.2)
        elif name.endswith(("bias", "sinks")):
            weight.normal_(0, 2.0 if name.endswith("sinks") else 0.2)
        else:
            weight.normal_(0, spread * hidden**-0.5)
    return model.eval()


def their_logits(model, ids, last=0):
    import torch

    with torch.no_grad():
        output = model(torch.tensor(ids[None], device=model.device), logits_to_keep=last)
    return output.logits[0].float().cpu().numpy()


def our_logits(parts, ids, chunks, last=0):
    """Run the first ids as chunks of a prompt, through shuffled pages, and the rest as steps."""
    decoder, place = Decoder(parts.network), place_of("test", parts.network.embedding)

    def array(values, dtype):
        made = place.empty(np.shape(values), dtype)
        place.upload(made, np.array(values, {"i32": "i4", "i64": "i8"}[dtype]))
        return made

    def finish(hidden):
        if isinstance(parts.head, Linear):
            return to_host(parts.head(hidden)).astype("f4")
        return to_host(
            parts.head.logits(hidden, place.empty((len(hidden), parts.vocabulary), "f32"))
        )

    pages = len(ids) // PAGE + 1
    shape = 2, pages, decoder.kv_heads, PAGE, decoder.head_dim
    cache = [place.empty(shape, decoder.dtype) for _ in range(decoder.layers)]
    table, rows, done = array([np.random.default_rng(0).permutation(pages)], "i32"), [], 0
    for size in chunks:
        chunk, length = array(ids[done : done + size], "i64"), array([done := done + size], "i32")
        hidden = decoder.prompt(chunk, cache, table, length)
        rows += [finish(hidden)] if not last or done > len(ids) - last else []
    step = mirgen.program(lambda token: decoder.step(token, cache, table, length))
    rows += [finish(step(array([token], "i64"))) for token in ids[done:]]
    logits = np.concatenate(rows)
    return parts.softcap * np.tanh(logits / parts.softcap) if parts.softcap else logits


def error(logits, exact):
    return float(np.sqrt(np.mean((logits - exact) ** 2)))
