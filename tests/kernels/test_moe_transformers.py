"""The MoE layer against the eager experts modules of Transformers."""

import importlib

import pytest

from mirgen.ops import ClampedSilu, Moe
from mirgen.testing import assert_close

MODELS = {
    "GptOss": ("gpt_oss", {"num_local_experts": 6, "intermediate_size": 96}),
    "Qwen3Moe": ("qwen3_moe", {"num_experts": 6, "moe_intermediate_size": 96}),
    "Mixtral": ("mixtral", {"num_local_experts": 6, "intermediate_size": 96}),
}


@pytest.mark.parametrize("name", MODELS)
def test_matches_the_eager_module(device, request, torch, name):
    transformers = pytest.importorskip("transformers", minversion="5.17")
    place = "cuda" if device.name == "gpu" and request.getfixturevalue("cuda_torch") else "cpu"
    folder, sizes = MODELS[name]
    modeling = importlib.import_module(f"transformers.models.{folder}.modeling_{folder}")
    config = getattr(transformers, f"{name}Config")(hidden_size=128, **sizes)
    config._experts_implementation = "eager"
    module = getattr(modeling, f"{name}Experts")(config).to(place, torch.bfloat16)
    torch.manual_seed(0)
    for parameter in module.requires_grad_(False).parameters():
        # Large enough for GPT-OSS's clamp at 7 to matter.
        parameter.normal_(0, 0.4)

    weights = {"gate_up": module.gate_up_proj, "down": module.down_proj}
    if name == "GptOss":
        moe = Moe(
            **weights,
            gate_up_bias=module.gate_up_proj_bias,
            down_bias=module.down_proj_bias,
            layout="fused_interleaved",
            transposed=True,
            activation=ClampedSilu(1.702, 7, 1),
        )
    else:
        moe = Moe(**weights, layout="fused_contiguous")
    x = torch.randn(12, 128, device=place).bfloat16()
    routing, ids = torch.randn(12, 6, device=place).softmax(1).topk(2)
    routing = routing if name == "Mixtral" else routing.bfloat16()
    ours, eager = moe(x, ids, routing), module(x, ids, routing)

    # Eager rounds to bf16 after every step, so both are also held against it in float64.
    exact = module.double()(x.double(), ids, routing.double())
    assert_close(ours, eager, atol=2**-5 * exact.std().item())
    assert (ours - exact).norm() <= (eager - exact).norm()
