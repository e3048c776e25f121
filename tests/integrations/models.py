"""Tiny models of Transformers, with random weights."""

from mirgen.ops import OutputHead, Policy
from mirgen.testing import assert_same_bits
from tests.head.common import COLUMNS, ROWS

SIZES = {
    "hidden_size": COLUMNS,
    "vocab_size": ROWS,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    # Large enough for GPT-OSS's clamp at 7 to matter.
    "initializer_range": 0.4,
    **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
}
EXPERTS = {
    "GptOss": {"num_local_experts": 4, "num_experts_per_tok": 2},
    "Qwen3Moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    "Mixtral": {"num_local_experts": 4},
}


def tiny(name, place, experts_implementation=None, **settings):
    import torch
    import transformers

    config = getattr(transformers, f"{name}Config")(**SIZES | EXPERTS.get(name, {}) | settings)
    chosen = {"experts_implementation": experts_implementation} if experts_implementation else {}
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, **chosen)
    return model.to(place).eval()


def forced(execution="int8_bounded"):
    return Policy("throughput", "experimental", execution)


def assert_current(head):
    """So small a head recomputes most rows, and its results would hide a stale copy."""
    kept = head._prepared.current(head.weight, head.bias)._engine.arrays
    for name, array in OutputHead(head.weight, head.plan.execution)._engine.arrays.items():
        assert_same_bits(kept[name], array)
