"""`experts_implementation="mirgen"`, against the eager experts of Transformers."""

import copy

import pytest

from mirgen.testing import assert_close
from tests.integrations.models import EXPERTS, tiny


@pytest.fixture
def inputs(torch, place):
    routing, ids = torch.randn(12, 4, device=place).softmax(1).topk(2)
    return torch.randn(12, 64, device=place).bfloat16(), ids, routing.bfloat16()


def experts_of(model):
    return model.model.layers[0].mlp.experts


def eager(module):
    other = copy.deepcopy(module)
    other.config._experts_implementation = "eager"
    return other


@pytest.mark.parametrize(
    ("name", "settings"),
    [*((name, {}) for name in EXPERTS), ("Mixtral", {"hidden_act": "gelu_pytorch_tanh"})],
)
def test_matches_the_eager_module(torch, transformers, place, inputs, name, settings):
    module = experts_of(tiny(name, place, "mirgen", **settings)).requires_grad_(False)
    addresses = [parameter.normal_(0, 0.4).data_ptr() for parameter in module.parameters()]
    x, ids, routing = inputs
    routing = routing.float() if name == "Mixtral" else routing
    ours, theirs = module(x, ids, routing), eager(module)(x, ids, routing)
    assert addresses == [parameter.data_ptr() for parameter in module.parameters()]

    # Eager rounds to bf16 after every step, so both are also held against it in float64.
    exact = eager(module).double()(x.double(), ids, routing.double())
    assert_close(ours, theirs, atol=2**-5 * exact.std().item())
    assert (ours - exact).norm() < (theirs - exact).norm()


def test_a_saved_model_loads_with_it_and_compiles(torch, transformers, compiled, place, tmp_path):
    tiny("GptOss", "cpu").save_pretrained(tmp_path)
    load = transformers.AutoModelForCausalLM.from_pretrained
    model = load(tmp_path, experts_implementation="mirgen").to(place)
    layer, x = model.model.layers[0].mlp, torch.randn(1, 3, 64, device=place).bfloat16()
    with torch.no_grad():
        expected = layer(x)[0]
        assert_close(compiled(layer)(x)[0], expected, atol=2**-5 * expected.std().item())


def with_another_gate(module, torch):
    gate = {"_apply_gate": lambda self, both: both.chunk(2, -1)[0].relu()}
    module.__class__ = type("Other", (type(module),), gate)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (with_another_gate, r"its gate function, .*<lambda>, is unknown"),
        (lambda m, torch: setattr(m, "_apply_gate", torch.relu), "has been replaced"),
        (lambda m, torch: setattr(m, "act_fn", torch.nn.ReLU()), "its activation, ReLU, is"),
        (lambda m, torch: setattr(m, "has_post_expert_norm", True), "a norm after each expert"),
        (lambda m, torch: setattr(m, "norm", torch.nn.RMSNorm(64)), "its part norm is unknown"),
        (lambda m, torch: setattr(m, "is_concatenated", False), "its gate function"),
        (lambda m, torch: m.half(), "its gate_up_proj is torch.float16"),
    ],
)
@pytest.mark.parametrize("device", ["emulator"], indirect=True)
def test_an_unknown_layer_is_named_and_left_alone(torch, accelerate, inputs, change, reason):
    model = tiny("Qwen3Moe", "cpu", "eager", num_hidden_layers=2)
    change(module := model.model.layers[1].mlp.experts, torch)
    decision = accelerate(model).experts
    assert not decision.changed and decision.reason.startswith("model.layers.1.mlp.experts (")
    assert model.config._experts_implementation == "eager"

    x, ids, routing = inputs[0].to(module.down_proj.dtype), *inputs[1:]
    expected = module(x, ids, routing)
    model.set_experts_implementation("mirgen")
    with pytest.warns(UserWarning, match=f"to its eager code, since .*{reason}"):
        assert torch.equal(module(x, ids, routing), expected)
