"""Whatever a user has put on a model works after `accelerate`, or that part is left alone."""

import copy
import functools
import gc
import pickle
import weakref

import pytest

import mirgen
from mirgen.testing import assert_close
from tests.integrations.models import forced, tiny

pytestmark = pytest.mark.parametrize("device", ["emulator"], indirect=True)


@pytest.fixture
def model(transformers, place):
    return tiny("Llama", place)


@pytest.fixture
def ids(torch):
    return torch.tensor([[5, 9, 200]])


def negate(_, arguments):
    return (-arguments[0],)


def prune(model, torch):
    from torch.nn.utils import prune

    prune.l1_unstructured(model.lm_head, "weight", 0.5)


def wrap(module):
    forward = module.forward
    module.forward = lambda x: forward(-x)


ATTACHMENTS = {
    "a pre-hook": lambda model, torch: model.lm_head.register_forward_pre_hook(negate),
    "a pre-hook with keywords": lambda model, torch: model.lm_head.register_forward_pre_hook(
        lambda _, arguments, keywords: ((-arguments[0],), keywords), with_kwargs=True
    ),
    "a hook": lambda model, torch: model.lm_head.register_forward_hook(lambda _, __, y: -y),
    "a wrapper": lambda model, torch: wrap(model.lm_head),
    "another layer's forward": lambda model, torch: setattr(
        model.lm_head, "forward", torch.nn.Linear(64, 301).bfloat16().forward
    ),
    "pruning": prune,
    "a parametrization": lambda model, torch: torch.nn.utils.parametrize.register_parametrization(
        model.lm_head, "weight", torch.nn.Tanh()
    ),
}


@pytest.mark.parametrize("name", ATTACHMENTS)
def test_code_on_the_head_goes_on_working(torch, accelerate, generate, model, ids, ks, name):
    late = copy.deepcopy(model)
    assert accelerate(late, forced()).head.changed
    for each in (model, late):
        torch.manual_seed(2)
        ATTACHMENTS[name](each, torch)
    logits, tokens = model(ids).logits, generate(model)
    decision = accelerate(model, forced()).head
    assert not decision.changed and ("a hook" in decision.reason or "plain" in decision.reason)
    for each in (model, late):
        assert torch.equal(each(ids).logits, logits) and generate(each) == tokens
    assert not ks


def test_the_head_stays_the_user_s_own_layer(torch, modules, accelerate, model, ids):
    layer, seen = model.lm_head, []
    layer.note, model.alias = "mine", layer
    layer.register_buffer("counts", torch.ones(3))
    layer.register_state_dict_post_hook(lambda module, *_: seen.append(("saved", module)))
    layer.register_load_state_dict_pre_hook(lambda module, *_: seen.append(("loaded", module)))
    handle = layer.register_full_backward_hook(lambda module, *_: seen.append(("back", module)))
    keys = list(model.state_dict())
    assert accelerate(model, forced()).head.changed
    assert model.lm_head is model.alias is layer and isinstance(layer, modules.Head)
    assert layer.note == "mine" and list(model.state_dict()) == keys
    seen.clear()
    layer.load_state_dict(layer.state_dict())
    model(ids).logits.sum().backward()
    handle.remove()
    model(ids).logits.sum().backward()
    assert seen == [("saved", layer), ("loaded", layer), ("back", layer)]


def test_a_user_s_own_head_keeps_its_softcap(torch, modules, accelerate, model):
    head = model.lm_head = modules.Head.from_linear(model.lm_head, softcap=0.01)
    x = head.weight[:9].detach()
    expected = head.sample(x, generator=torch.tensor([1, 0]))
    assert accelerate(model, forced()).head.changed
    assert torch.equal(model.lm_head.sample(x, generator=torch.tensor([1, 0])), expected)


@pytest.mark.parametrize("way", ["accelerate", "from_linear", "resized"])
def test_initializing_again_keeps_the_weights(torch, modules, accelerate, generate, model, way):
    if way == "from_linear":
        model.lm_head = modules.Head.from_linear(model.lm_head)
    else:
        assert accelerate(model, forced()).head.changed
    if way == "resized":
        model.resize_token_embeddings(582, mean_resizing=False)
        generate(model)
    before = model.lm_head.weight.clone()
    model.post_init()
    model.init_weights()
    assert torch.equal(model.lm_head.weight, before)


@pytest.mark.parametrize("where", ["model.layers.0", "model"])
@pytest.mark.parametrize("compiles", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_hook_that_calls_the_head_gets_all_logits(
    torch, transformers, accelerate, generate, model, ks, where, compiles
):
    def lens(_, __, output):
        seen.append(model.lm_head(output[0]).isfinite().all())

    seen, expected, settings = [], generate(model), {}
    assert accelerate(model, forced()).head.changed
    if compiles:
        torch.compiler.reset()
        whole = transformers.CompileConfig(backend="eager", mode=None, fullgraph=True)
        whole._compile_all_devices = True
        settings = {"cache_implementation": "static", "compile_config": whole}
    with model.get_submodule(where).register_forward_hook(lens):
        assert generate(model, **settings) == expected
    assert len(seen) == 3 and all(seen) and ks == [1] * 3
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in model.modules())


def test_a_hook_that_calls_the_model_gets_all_logits(torch, accelerate, generate, model, ids, ks):
    def again(_, arguments):
        if arguments[0].shape[0] == 2:
            seen.append(model(ids).logits)

    seen, expected = [], model(ids).logits
    accelerate(model, forced())
    with model.model.embed_tokens.register_forward_pre_hook(again):
        generate(model)
    assert len(seen) == 3 == len(ks) and all(torch.equal(each, expected) for each in seen)


def test_a_hook_on_an_inner_language_model_is_seen(torch, transformers, accelerate, model):
    class Outer(transformers.PreTrainedModel, transformers.GenerationMixin):
        def forward(self, **inputs):
            return self.inner(**inputs)

        def get_input_embeddings(self):
            return self.inner.model.embed_tokens

        def get_output_embeddings(self):
            return self.inner.lm_head

    outer = Outer(transformers.PreTrainedConfig())
    outer.inner = model
    with model.register_forward_hook(lambda *_: None):
        assert "a hook" in accelerate(outer, forced()).head.reason
    assert accelerate(outer, forced()).head.changed


def test_a_class_derived_from_an_accelerated_one_is_kept(accelerate, generate, model, ks):
    expected = generate(model)
    accelerate(model, forced())
    model.__class__ = mine = type("Mine", (type(model),), {})
    assert type(copy.deepcopy(model)) is mine and generate(model) == expected and not ks
    assert accelerate(model, forced()).head.changed and isinstance(model, mine)
    assert generate(model) == expected and ks == [1] * 3


def test_a_wrapped_embedding(torch, accelerate, generate, model, ks):
    model.set_input_embeddings(torch.nn.Sequential(model.model.embed_tokens, torch.nn.Identity()))
    expected = generate(model)
    assert accelerate(model, forced()).head.changed
    assert generate(model) == expected and ks == [1] * 3


def test_the_trial_pass_leaves_no_trace(torch, accelerate, place):
    model = tiny("Llama", place, attention_dropout=0.5).train()
    model.model.norm.eval()
    modes, state = [each.training for each in model.modules()], torch.get_rng_state()
    assert accelerate(model, forced()).head.changed
    assert torch.equal(torch.get_rng_state(), state)
    assert [each.training for each in model.modules()] == modes


def test_a_hook_that_cannot_take_the_trial_pass(accelerate, place):
    model = tiny("Mixtral", place)
    model.model.norm.register_forward_hook(lambda _, __, y: y + y[0, 50])
    report = accelerate(model, forced())
    assert report.experts.changed and not report.head.changed
    assert "on random tokens raised IndexError: index 50" in report.head.reason


def test_a_model_is_freed_at_del(accelerate, generate, place):
    model = tiny("Llama", place)
    accelerate(model, forced())
    generate(model)
    gc.collect()
    gc.disable()
    try:
        references = weakref.ref(model), weakref.ref(model.lm_head)
        del model
        assert [each() for each in references] == [None, None]
    finally:
        gc.enable()


def with_lora(model, *targets, **settings):
    peft = pytest.importorskip("peft")
    settings |= {"target_modules": targets, "task_type": "CAUSAL_LM", "init_lora_weights": False}
    return peft.get_peft_model(model, peft.LoraConfig(**settings))


WRAPPERS = {
    "compile": lambda model, torch: torch.compile(model, backend="eager"),
    "peft": lambda model, torch: with_lora(model, "q_proj"),
    "both": lambda model, torch: torch.compile(with_lora(model, "q_proj"), backend="eager"),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_the_model_inside_a_wrapper_is_taken(torch, accelerate, generate, model, ks, name):
    wrapper = WRAPPERS[name](model, torch)
    expected = generate(wrapper)
    assert accelerate(wrapper, forced()).head.changed
    assert generate(wrapper) == expected and ks == [1] * 3


def test_a_wrapper_must_hold_one_model(torch, accelerate, model, place):
    assert accelerate(torch.nn.DataParallel(model), forced()).head.changed
    with pytest.raises(mirgen.ArgumentError, match="ModuleList, which holds 2: pass each"):
        accelerate(torch.nn.ModuleList([model, tiny("Llama", place)]))


def test_adapters_on_the_head_and_the_experts(accelerate, generate, place):
    model = with_lora(tiny("Qwen3Moe", place), "lm_head", target_parameters=["experts.down_proj"])
    expected, report = generate(model), accelerate(model, forced())
    assert "merge the adapter first" in report.experts.reason and not report.experts.changed
    assert "peft" in report.head.reason and generate(model) == expected
    report = accelerate(model.merge_and_unload(), forced())
    assert report.experts.changed and report.head.changed


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"repetition_penalty": 1.1}, None),
        ({"do_sample": True, "top_k": 0}, "top_k=0"),
        ({"do_sample": True, "top_k": 2000, "top_p": 0.9}, "top_k=2000"),
        ({"do_sample": True, "min_p": 0.1, "typical_p": 0.9}, "typical_p=0.9"),
        ({"num_beams": 2, "suppress_tokens": [4]}, "num_beams=2 and suppress_tokens=[4]"),
        ({"prompt_lookup_num_tokens": 2, "eos_token_id": 3}, "prompt_lookup_num_tokens=2"),
        ({"min_new_tokens": 2, "eos_token_id": 3}, "min_new_tokens=2"),
        ({"suppress_tokens": [4]}, "suppress_tokens=[4]"),
        ({"output_logits": True, "return_dict_in_generate": True}, "output_logits=True"),
        ({"do_sample": True, "top_k": 50, "min_p": 0.0}, None),
        ({"suppress_tokens": [], "begin_suppress_tokens": [], "repetition_penalty": 1.0}, None),
        ({"top_k": 0, "min_p": 0.2, "min_new_tokens": 2}, None),
    ],
    ids=str,
)
def test_the_report_names_what_keeps_generate_on_all_logits(
    accelerate, generate, model, ks, settings, named
):
    vars(model.generation_config).update(settings)
    run = functools.partial(generate, model, batch=1)
    expected, before = run(), pickle.dumps(model.generation_config)
    decision = accelerate(model, forced()).head
    assert decision.changed and pickle.dumps(model.generation_config) == before
    assert run() == expected and bool(ks) == (named is None)
    assert f"with {named} from" in decision.reason if named else "But" not in decision.reason


def lfm2(place):
    settings = {"moe_intermediate_size": 32, "num_dense_layers": 0, "num_experts": 4}
    return tiny("Lfm2Moe", place, num_experts_per_tok=2, layer_types=["full_attention"], **settings)


@pytest.mark.parametrize("name", ["own", "module", "partial", "gelu_fast", "gelu_accurate"])
def test_activations_in_other_spellings(torch, transformers, accelerate, place, name):
    experts = (model := lfm2(place)).model.layers[0].feed_forward.experts.requires_grad_(False)
    spellings = {
        "own": experts.act_fn,
        "module": torch.nn.GELU("tanh"),
        "partial": functools.partial(torch.nn.functional.gelu, approximate="tanh"),
    }
    experts.act_fn = spellings.get(name) or transformers.activations.ACT2FN[name]
    routing, chosen = torch.randn(12, 4).bfloat16().softmax(1).topk(2)
    x = torch.randn(12, 64).bfloat16() / 2
    expected = experts(x, chosen, routing)
    assert accelerate(model).experts.changed
    assert_close(experts(x, chosen, routing), expected, atol=2**-5 * expected.std().item())


@pytest.mark.slow
@pytest.mark.parametrize("as_module", [False, True])
def test_either_spelling_compiles_whole(torch, accelerate, compiled, place, as_module):
    experts = (model := lfm2(place)).model.layers[0].feed_forward.experts.requires_grad_(False)
    if as_module:
        experts.act_fn = torch.nn.SiLU()
    assert accelerate(model).experts.changed
    routing, chosen = torch.randn(12, 4).bfloat16().softmax(1).topk(2)
    inputs = torch.randn(12, 64).bfloat16(), chosen, routing
    assert torch.equal(compiled(experts)(*inputs), experts(*inputs))


def test_an_unknown_function_is_named(torch, accelerate, place):
    experts = (model := lfm2(place)).model.layers[0].feed_forward.experts
    functions = torch.nn.functional
    for experts.act_fn, name in [
        (functions.relu, "relu"),
        (functions.gelu, "gelu"),
        (functools.partial(functions.gelu, approximate="none"), "gelu"),
        (torch.nn.GELU(), "GELU"),
    ]:
        assert f"its activation, {name}, is unknown" in accelerate(model).experts.reason


def test_a_hook_on_the_experts_activation(torch, accelerate, place, ids):
    model = tiny("Mixtral", place, "eager")
    activation = model.model.layers[0].mlp.experts.act_fn
    with activation.register_forward_pre_hook(negate):
        expected = model(ids).logits
        assert "its activation has a hook" in accelerate(model).experts.reason
    assert accelerate(model).experts.changed
    with activation.register_forward_pre_hook(negate), pytest.warns(match="has a hook"):
        assert torch.equal(model(ids).logits, expected)


@pytest.mark.parametrize("kind", ["mxfp4", "fp8", "int8"])
def test_quantized_experts_say_what_to_do(torch, transformers, accelerate, place, kind):
    from transformers.integrations import finegrained_fp8, mxfp4

    model = tiny("GptOss" if kind == "mxfp4" else "Mixtral", place, hidden_size=128)
    mlp = model.model.layers[0].mlp
    if kind == "mxfp4":
        mlp.experts = mxfp4.Mxfp4GptOssExperts(model.config)
    elif kind == "fp8":
        config = transformers.FineGrainedFP8Config()
        finegrained_fp8.replace_with_fp8_linear(model, ["lm_head"], quantization_config=config)
    else:
        mlp.experts.down_proj = torch.nn.Parameter(mlp.experts.down_proj.char(), False)
    decision = accelerate(model).experts
    assert not decision.changed
    assert "are quantized" in decision.reason and "transformers.load" in decision.reason
