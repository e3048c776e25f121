import copy
import functools
import importlib
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import mirgen
from tests.head.common import both_bounded
from tests.head.real_heads import MODELS
from tests.integrations.models import EXPERTS, assert_current, forced, tiny

on_the_emulator = pytest.mark.parametrize("device", ["emulator"], indirect=True)


def assert_greedy(model, sequences):
    """Each new token has the largest exact logit, but for a tie within bf16's rounding."""
    ids = model.lm_head.weight.new_zeros(1).long().new_tensor(sequences)
    logits = model(ids).logits[:, 2:-1].detach().float()
    chosen, largest = logits.gather(2, ids[:, 3:, None])[..., 0], logits.amax(2)
    assert (largest - chosen <= 2**-6 * largest).all()


@pytest.fixture
def pair(accelerate, place):
    """A model, and an accelerated copy."""
    plain = tiny("Llama", place, tie_word_embeddings=True)
    fast = copy.deepcopy(plain)
    assert accelerate(fast, forced()).head.changed
    return plain, fast


@pytest.mark.parametrize("name", EXPERTS)
def test_an_moe_model_has_both_parts_changed(accelerate, generate, place, ks, name):
    model = tiny(name, place)
    keys = list(model.state_dict())
    report = accelerate(model, forced("int4_bounded"))
    assert str(report).splitlines()[:2] == [
        f"changed the experts: 1 layers of {name}Experts run on mirgen's kernels, with their own "
        "weights",
        "changed the head: int4_bounded, calibrated on random tokens, since the policy asks for "
        "int4_bounded",
    ]
    assert list(model.state_dict()) == keys and model.config._experts_implementation == "mirgen"
    assert_greedy(model, generate(model))
    assert ks == [1] * 3


SAMPLING = {"do_sample": True, "temperature": 5.0}


@pytest.mark.parametrize(
    ("settings", "k"),
    [
        ({}, 1),
        ({"cache_implementation": "static", "disable_compile": True}, 1),
        ({**SAMPLING, "top_k": 50}, 50),
        ({**SAMPLING, "top_k": 9, "top_p": 0.8, "num_return_sequences": 2}, 9),
        ({**SAMPLING, "top_k": 999}, 301),
        ({**SAMPLING, "top_k": 0, "top_p": 0.9}, None),
        ({**SAMPLING, "top_k": 5, "min_p": 0.1}, 5),
        ({**SAMPLING, "top_k": 5, "typical_p": 0.5}, None),
        ({"repetition_penalty": 9.0}, 1),
        ({"repetition_penalty": 0.1}, 1),
        ({**SAMPLING, "top_k": 5, "repetition_penalty": 0.3}, 5),
        ({"repetition_penalty": 9.0, "no_repeat_ngram_size": 1}, None),
        ({"min_new_tokens": 2, "eos_token_id": 3}, None),
        ({"bad_words_ids": [[200]]}, None),
        ({"suppress_tokens": [100]}, None),
        ({"logits_processor": [lambda ids, scores: -scores]}, None),
        ({"num_beams": 2}, None),
        ({"output_scores": True, "return_dict_in_generate": True}, None),
        ({"output_logits": True, "return_dict_in_generate": True}, None),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else None,
)
@on_the_emulator
def test_only_listed_settings_take_the_top_k_path(generate, pair, ks, settings, k):
    assert generate(pair[1], **settings) == generate(pair[0], **settings)
    assert ks == ([k] * 3 if k else [])


@on_the_emulator
@pytest.mark.parametrize("ignored", [None, 2])
def test_a_penalty_that_ignores_padding_or_a_prompt_s_start(
    torch, transformers, generate, pair, ks, ignored
):
    settings = {"attention_mask": torch.tensor([[0, 0, 1], [0, 1, 1]]), "repetition_penalty": 0.01}
    if ignored:
        own = transformers.RepetitionPenaltyLogitsProcessor(0.01, ignored)
        settings = {"logits_processor": [own]}
    assert generate(pair[1], **settings) == generate(pair[0], **settings) and ks == [1] * 3


@on_the_emulator
def test_top_p_before_top_k_is_not_listed(transformers, generate, pair, ks):
    first = [transformers.TopPLogitsWarper(0.5)]
    generate(pair[1], do_sample=True, top_k=5, logits_processor=first)
    assert not ks


def test_a_plain_call_is_exact_even_during_generate(torch, generate, pair, place, ks):
    (plain, fast), ids, seen = pair, torch.tensor([[1, 2]], device=place), []

    def look(*_, **__):
        seen.append(fast(ids).logits)
        return torch.zeros(2, dtype=torch.bool, device=place)

    def look_from_another_thread(*_):
        if torch.is_grad_enabled():
            return
        with ThreadPoolExecutor(1) as pool:
            pool.submit(look).result()

    with fast.model.norm.register_forward_hook(look_from_another_thread), torch.no_grad():
        generate(fast)
    generate(fast, stopping_criteria=[look])
    with pytest.raises(ZeroDivisionError), fast.model.register_forward_hook(lambda *_: 1 / 0):
        generate(fast)
    look()
    assert len(seen) == 7 and len(ks) == 6
    assert all(torch.equal(logits, plain(ids).logits) for logits in seen)


@pytest.mark.parametrize("tied", [False, True])
def test_generate_follows_the_weight(torch, accelerate, generate, place, ks, tied):
    model = tiny("Llama", place, tie_word_embeddings=tied)
    earlier = model.lm_head.weight.data
    accelerate(model, forced())
    for change in (lambda: earlier.neg_(), lambda: model.resize_token_embeddings(20 + 281 * 2)):
        change()
        assert_greedy(model, generate(model))
        assert_current(model.lm_head)
        assert (model.lm_head.weight is model.model.embed_tokens.weight) == tied
    assert ks == [1] * 6
    with model.lm_head.register_forward_hook(lambda _, __, logits: -logits):
        generate(model)
    generate(type(model)(model.config).to(place, torch.bfloat16))
    forward = model.forward
    model.forward = functools.wraps(forward)(lambda **inputs: forward(**inputs))
    generate(model)
    assert len(ks) == 6
    model.forward = torch.compile(forward, backend="eager")
    assert not importlib.import_module("mirgen.integrations.transformers.generation").obstacle(
        model
    )
    del model.forward
    generate(model.float())
    assert len(ks) == 6


@on_the_emulator
def test_it_saves_and_copies_as_it_did(transformers, accelerate, generate, pair, ks, tmp_path):
    plain, fast = pair
    assert accelerate(fast, forced()).head.changed
    fast.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert type(loaded) is type(plain) and loaded.config.architectures == ["LlamaForCausalLM"]
    for model in (loaded, copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert generate(model) == generate(plain)
    assert ks == [1] * 6


@pytest.mark.parametrize("name", ["Gemma2", "Cohere"])
@on_the_emulator
def test_a_softcap_or_a_scale_after_the_head(accelerate, generate, place, ks, name):
    model, settings = tiny(name, place, initializer_range=0.1), {**SAMPLING, "top_k": 5}
    expected = generate(model, **settings)
    assert accelerate(model, forced()).head.changed
    assert generate(model, **settings) == expected and ks == [5] * 3


@on_the_emulator
def test_what_is_left_alone_has_a_reason(torch, accelerate, place):
    def reason(model, policy=None):
        before = type(model), model.get_output_embeddings()
        decision = accelerate(model, policy).head
        assert not decision.changed and (type(model), model.get_output_embeddings()) == before
        return decision.reason

    class Masking(type(tiny("Llama", place))):
        def forward(self, *arguments, **keywords):
            outputs = super().forward(*arguments, **keywords)
            outputs.logits[..., 100:110] = -1e4
            return outputs

    small, masking = tiny("Llama", place), tiny("Llama", place)
    masking.__class__ = Masking
    assert "changes the order of its logits" in reason(masking, forced())
    assert "from 25,000,000 weights on, and this head has 19,264" in reason(small)
    assert "has none that take" in accelerate(small).experts.reason
    assert "not a decoder" in reason(small.model)
    assert "torch.float32, and not bfloat16" in reason(small.float(), forced())
    with pytest.raises(mirgen.ArgumentError, match="must be a PreTrainedModel, got Linear"):
        accelerate(small.lm_head)


def test_a_model_on_the_cpu_is_left_alone(accelerate):
    assert str(accelerate(tiny("Mixtral", "cpu"), forced())).count("move the model to a GPU") == 2


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["gpu"], indirect=True)
def test_generate_compiles_it_into_cuda_graphs(transformers, accelerate, generate, place, ks):
    model = tiny("Qwen3Moe", place)
    accelerate(model, forced())
    whole = transformers.CompileConfig(fullgraph=True)
    settings = {"cache_implementation": "static", "compile_config": whole}
    for _ in range(4):
        assert_greedy(model, generate(model, **settings))
    assert 4 < len(ks) < 12
    for _ in range(4):
        sequences = generate(model, repetition_penalty=1e-3, **settings)
        assert sequences == generate(model, repetition_penalty=1e-3) != generate(model)


@both_bounded
@on_the_emulator
@pytest.mark.slow
def test_smollm2_gives_its_own_tokens(torch, transformers, accelerate, place, ks, execution):
    name = MODELS["SmolLM2-135M"]
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except OSError as error:
        pytest.skip(str(error))
    inputs = tokenizer("The three primary colours are", return_tensors="pt")
    expected = model.generate(**inputs, max_new_tokens=8, do_sample=False)
    with mirgen.emulate(check_races=False):
        assert execution in accelerate(model, forced(execution)).head.reason
        assert torch.equal(model.generate(**inputs, max_new_tokens=8, do_sample=False), expected)
    assert ks == [1] * 8 and model.lm_head.weight is model.model.embed_tokens.weight


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["GPT-OSS-20B", "Qwen3-30B-A3B"])
def test_full_size_layers_agree_with_eager_within_its_own_rounding(cuda_torch, transformers, name):
    from mirgen.bench.accelerate import build, check

    if cuda_torch.cuda.mem_get_info()[0] < 2**35:
        pytest.skip("needs 32 GiB of GPU memory")
    model, ids = build(name), cuda_torch.randint(150_000, (2, 40), device="cuda")
    with cuda_torch.no_grad():
        for some in (ids, ids[:1, :1]):
            found = check(model, some)
            assert 0 < found["ours from eager"] < 2 * found["eager from float32"]
    del model
    cuda_torch.cuda.empty_cache()
