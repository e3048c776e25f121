"""Holds `Checkpoint` to what Transformers computes, on a tiny random model of any type.

`python -m tests.integrations.sweep [TYPE ...]` prints a line for each type, by default for all.
"""

import collections
import contextlib
import inspect
import re
import sys
import tempfile
import warnings
from unittest import mock

import numpy as np
import torch
import transformers
from transformers.models.auto import modeling_auto

import mirgen
from mirgen.integrations.checkpoints import Checkpoint, architectures, trial

VOCABULARY = 301
SIZES = {
    r"(.*_)?vocab_size(_per_layer_input)?": VOCABULARY,
    r"(.*_)?(hidden_size|hidden_dim|embed_dim|embedding_dim|embedding_size)|d_model|n_embd|dim"
    r"|emb_dim|word_embed_proj_dim|lru_width|embedding_length": 64,
    r".*(intermediate_size|ffn_dim|ffn_hidden_size|mlp_dim).*|d_ff|d_inner|dff|n_inner": 32,
    r"(num_|n_)?(.*_)?(attention|key_value|kv)_heads|n_heads?|num_heads|num_key_value_groups": 2,
    r"(global_|attention_)?head_dim|d_kv|d_head|kv_channels": 32,
    r"(q|kv|o)_lora_rank|qk_(rope|nope)_head_dim|v_head_dim|rotary_dim": 16,
    r"(moe_)?num_(local_)?experts|n_routed_experts|zero_expert_num": 4,
    r"num_experts_per_tok(en)?|moe_top_?k|moe_k|top_k_experts": 2,
    r"n_group|topk_group|n_groups|mamba_n_groups": 1,
    r"mamba_(n|num)_heads": 4,
    r"mamba_(d_head|head_dim)": 32,
    r"mamba_d_ssm": 128,
    r"(mamba_)?chunk_size|mamba_d_state|state_size|ssm_state_size": 8,
    r"(pad|bos|eos|decoder_start)_token_id": 2,
}
DEPTH = r"(num_|n_)(hidden_|decoder_|encoder_)?layers?|(en|de)coder_layers|depth|num_blocks"
# Each key that some head reads, at a value that is no default.
UNUSUAL = {"logit_scale": 0.7, "logits_scaling": 3.0, "lm_head_multiplier": 0.6}
UNUSUAL |= {"output_multiplier": 0.4, "dim_model_base": 24, "final_logit_softcapping": 1.5}
UNUSUAL |= {"logits_soft_cap": 1.25, "output_logit_soft_cap": 1.75}
# What a default config lacks, or what the rules above get wrong.
MENDS = {
    "chameleon": {"vocabulary_map": {"IMGIMGAZ": 7, "<image>": 8}},
    "codegen": {"n_head": 4},
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0, "kv_n_heads": 2}},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "emu3": {"vocabulary_map": {"<|visual token 000000|>": 7}},
    "lfm2_moe": {"layer_types": ["full_attention"] * 32},
    "mamba2": {"num_heads": 4, "hidden_size": 64, "head_dim": 32},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 16},
    "qwen2_5_omni": {"enable_audio_output": False},
    "nemotron": {"num_key_value_heads": 2},
    **{kind: {"head_dim": 32} for kind in ("hunyuan_v1_dense", "hunyuan_v1_moe", "ministral")},
}


def kinds():
    """Every type that has a language model."""
    names = [name for name in vars(modeling_auto) if re.search("(LM|TEXT|SEQ)_MAPPING_NAMES", name)]
    return sorted({kind for name in names for kind in getattr(modeling_auto, name)})


def shrunk(values, shallow, unusual, tied):
    found, depth = {}, values.get("num_hidden_layers")
    for name, value in values.items():
        size = next((size for pattern, size in SIZES.items() if re.fullmatch(pattern, name)), 0)
        if isinstance(value, dict) and ("config" in name or "model_type" in value):
            value = shrunk(value, shallow, unusual, tied)
        elif size and type(value) is int and value > 0:
            value = min(size, value) if "token_id" in name or "per_tok" in name else size
        elif shallow and re.fullmatch(DEPTH, name) and type(value) is int:
            value = min(value, 2)
        elif shallow and re.search("layer_types|layers_block_type", name) and value:
            value = value[:1] + value[-1:]
        elif name == "per_layer_config" and value and shallow:
            value = {"1": shrunk([*value.values()][-1], shallow, unusual, tied)}
        elif isinstance(value, list) and len(value) == depth:
            value = [size or each for each in value][: 2 if shallow else None]
        elif unusual and name in UNUSUAL:
            value = UNUSUAL[name]
        elif name == "tie_word_embeddings" and tied is not None:
            value = tied
        elif name == "rope_parameters" and value and "rope_theta" in value:
            part = int(16 * value.get("partial_rotary_factor", 1))
            value = value | {"mrope_section": [part // 4, part // 4, part - part // 4 * 2]}
        found[name] = value
    if "qk_rope_head_dim" in found:
        found |= {"qk_head_dim": 32, "head_dim": 16}
    if "num_kv_shared_layers" in found:
        found["num_kv_shared_layers"] = 0
    return found


def run(kind, unusual, tied):
    """Return a tiny model, the last hidden state of its body, and its logits."""
    config_class, failure = transformers.CONFIG_MAPPING[kind], None
    for shallow in (True, False):
        try:
            values = config_class(**MENDS.get(kind, {})).to_dict()
            values = shrunk(values, shallow, unusual, tied)
            values |= {k: v for k, v in MENDS.get(kind, {}).items() if type(v) is int}
            config = config_class.from_dict(values)
            with torch.device("meta"):
                if trial.model_class(config)(config).num_parameters() > 2e8:
                    raise MemoryError("too large")
            torch.manual_seed(0)
            model = trial.model_class(config)(config).eval()
            return model, *forward(model)
        except Exception as error:
            failure = failure or error
    raise LookupError(f"{type(failure).__name__}: {failure}".partition("\n")[0][:90])


@torch.no_grad()
def forward(model):
    # No bias is zero, no gain is one, and every value is a bf16.
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            noisy = tensor.dim() < 2 or re.search("head|embed|bias|wte|shared", name)
            tensor.copy_((tensor + 0.1 * torch.randn_like(tensor) * bool(noisy)).bfloat16())
    model, states = getattr(model, "thinker", model), []
    for module in model.modules():
        module.register_forward_hook(
            lambda _, __, output: states.append(getattr(output, "last_hidden_state", None))
        )
    takes, ids = inspect.signature(model.forward).parameters, torch.tensor([[5, 9, 11, 13]])
    inputs = {name: ids for name in ("input_ids", "decoder_input_ids") if name in takes}
    if model.config.is_encoder_decoder and model.main_input_name != "input_ids":
        encoded = transformers.modeling_outputs.BaseModelOutput(torch.randn(1, 4, 64))
        inputs = {"decoder_input_ids": ids, "encoder_outputs": encoded}
    logits = model(**inputs, **{"use_cache": False} if "use_cache" in takes else {}).logits
    return [state for state in states if state is not None][-1].double(), logits.double()


def without(package):
    """As if a package were not installed, for `Checkpoint` alone."""
    name = trial.__name__ if package == "torch" else package
    return mock.patch.dict(sys.modules, {name: None}) if package else contextlib.nullcontext()


def verdict(folder, model, hidden, logits):
    try:
        with mirgen.emulate():
            checkpoint = Checkpoint(folder)
            head = checkpoint._head_arguments(None, {})
    except mirgen.FileError as error:
        return f"refused ({str(error).replace(str(folder), 'it')[:110]})"
    weight, bias, cap = head["weight"].astype("f8"), head["bias"], head["softcap"]
    if weight.shape != (logits.shape[-1], hidden.shape[-1]):
        return "WRONG"
    ours = hidden.numpy() @ weight.T + (0 if bias is None else bias.astype("f8"))
    ours = ours * head["logit_scale"]
    ours = cap * np.tanh(ours / cap) if cap else ours
    if not np.allclose(ours, logits, atol=1e-4 * logits.abs().max().item()):
        return "WRONG"
    with contextlib.suppress(mirgen.FileError), mirgen.emulate():
        table = getattr(model, "thinker", model).get_input_embeddings().weight.detach().numpy()
        ours = checkpoint.weight(checkpoint.embedding_name).astype("f4")
        if not (model.config.is_encoder_decoder or np.array_equal(ours, table)):
            return "WRONG embedding"
    return "right"


def verdicts(kind, unusual=False, tied=None):
    """Return what `Checkpoint` gives with everything, with no PyTorch, and with no Transformers."""
    model, hidden, logits = run(kind, unusual, tied)
    found = []
    with tempfile.TemporaryDirectory() as folder:
        model.bfloat16().save_pretrained(folder)
        for package in (None, "torch", "transformers"):
            with without(package):
                found.append(verdict(folder, model.float(), hidden, logits))
    return found


def listing(kind):
    """Compare the lists with a trial at full size, which also serves where no tiny model runs."""
    try:
        found = trial.measure(transformers.CONFIG_MAPPING[kind]())
    except Exception:
        return ""
    plain = isinstance(found, trial.Product) and (found.logit_scale, found.softcap) == (1, None)
    return "WRONG list" if found and kind in architectures.PLAIN and not plain else ""


def main():
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    counts = collections.Counter()
    for kind in sys.argv[1:] or kinds():
        found = set(filter(None, [listing(kind)]))
        for unusual, tied in ((False, None), (True, True), (True, False)):
            try:
                found |= {" | ".join(dict.fromkeys(verdicts(kind, unusual, tied)))}
            except Exception as error:
                found |= {f"not run ({error})"[:120]}
        words = ("WRONG", "refused", "right", "not run")
        counts[next(word for word in words if any(word in each for each in found))] += 1
        print(kind, *sorted(found), sep="; ", flush=True)
    print(dict(counts))
    return bool(counts["WRONG"])


if __name__ == "__main__":
    sys.exit(main())
