"""Transformers' `generate` on our decoder does what it did, and else runs as it did."""

import contextvars
import copy
import functools
import gc
import importlib
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from mirgen.ops import Policy
from tests.integrations import quantized_models
from tests.models.twins import CONFIGS, twin

PROMPTS = [[5, 9, 200, 17, 33] * 3, [0, 0, 0, 0] + [7, 7, 100, 41] * 2 + [8, 250, 3]]
SAMPLING = {"do_sample": True, "temperature": 0.7}
RETURNING = {"return_dict_in_generate": True}
BOUNDED = Policy("throughput", "experimental", "int8_bounded")
slow = pytest.mark.slow
on_the_emulator = pytest.mark.parametrize("device", ["emulator"], indirect=True)


@pytest.fixture
def integration(torch):
    pytest.importorskip("transformers", minversion="5.17")
    return importlib.import_module("mirgen.integrations.transformers")


@pytest.fixture
def place(device, request):
    return "cuda" if device.name == "gpu" and request.getfixturevalue("cuda_torch") else "cpu"


@pytest.fixture
def pair(integration, place):
    """Make a model, an accelerated copy, and its report."""

    def make(kind="qwen2", policy=None, **options):
        plain = twin(CONFIGS[kind], **options).to(place)
        report = integration.accelerate(fast := copy.deepcopy(plain), policy)
        assert report.decoder.changed, report
        return plain, fast, report

    return make


def generate(model, prompts=PROMPTS, new=7, **settings):
    """With 15 ids, the steps pass the end of a page, and of the window."""
    import torch

    torch.manual_seed(1)
    ids = torch.as_tensor(prompts, device=model.device)
    settings = {"attention_mask": (ids.cumsum(1) > 0).long(), "pad_token_id": 0} | settings
    return model.generate(ids, max_new_tokens=new, **settings)


def cache_of(output):
    name = "cache" if "cache" in output else "past_key_values"
    return name, output[name]


def assert_greedy(model, sequences, first=15):
    """Each new token has the largest logit, but for a tie within rounding."""
    mask = (sequences.cumsum(1) > 0).long()
    inputs = {"attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clamp(0)}
    logits = model(sequences, **inputs).logits[:, first - 1 : -1].float()
    gaps = logits.amax(2) - logits.gather(2, sequences[:, first:, None])[..., 0]
    assert gaps.max() < 0.1 * logits.std(), gaps


class Following:
    """A processor that notes the scores, and forces some tokens, so that no tie matters."""

    def __init__(self, sequences):
        self.sequences, self.seen = sequences, []

    def __call__(self, ids, scores):
        self.seen.append(scores)
        return (scores - 1e4).scatter(1, self.sequences[:, ids.shape[1], None], 0.0)


def assert_near(ours, theirs):
    assert (ours.shape, ours.dtype, ours.device) == (theirs.shape, theirs.dtype, theirs.device)
    assert (ours - theirs).float().norm() < 0.05 * theirs.float().norm()


@slow
@pytest.mark.parametrize("kind", CONFIGS)
def test_each_architecture_in_a_padded_batch(torch, pair, kind):
    plain, fast, report = pair(kind)
    sequences, forced = generate(plain), []
    for model in (plain, fast):
        forced.append(Following(sequences))
        assert torch.equal(generate(model, logits_processor=forced[-1:]), sequences)
    errors = [(a - b).norm() / a.norm() for a, b in zip(*(f.seen for f in forced), strict=True)]
    # Rounding may change one token's choice of expert.
    assert report.last_call.changed and sorted(errors)[-2] < 0.05, (report, errors)


@slow
def test_a_model_in_f16(pair):
    plain, fast, report = pair("llama", dtype="float16")
    assert_greedy(plain, generate(fast, PROMPTS[:1]))
    assert report.last_call.changed, report


@slow
@pytest.mark.parametrize(
    ("kind", "spelling", "style", "layers"),
    [("GptOss", "mxfp4", "gpt_oss", "nothing"), ("Qwen3Moe", "mlx", "switch_mlp", ".")],
)
def test_a_model_from_load(integration, place, random, tmp_path, kind, spelling, style, layers):
    exact, *_ = quantized_models.write(tmp_path, random, kind, spelling, style, layers)
    model = integration.load(tmp_path, place)
    assert_greedy(exact, generate(model, PROMPTS[:1]).cpu())
    assert integration.accelerate(model).last_call.changed


@slow
@pytest.mark.parametrize("penalty", [0.3, 4.0])
def test_a_penalty_in_the_scan_gives_the_tokens_of_all_logits(pair, monkeypatch, penalty):
    """Gemma's softcap comes first, and padding counts if Transformers counts it."""
    _, fast, report = pair("gemma3_text", BOUNDED, spread=2.0)
    sets, loan = [], importlib.import_module("mirgen.integrations.transformers.loan")
    own = loan.History.set
    monkeypatch.setattr(loan.History, "set", lambda *given: sets.append(1) or own(*given))
    for settings in ({}, SAMPLING | {"top_k": 5}):
        settings |= {"repetition_penalty": penalty}
        run = functools.partial(generate, fast, **settings)
        sets.clear()
        expected = run(output_scores=True, **RETURNING).sequences
        assert not sets and run().tolist() == expected.tolist()
        assert report.last_call.changed and len(sets) >= 7, report


class Streamer(list):
    def put(self, tokens):
        self.append((tokens.tolist(), tokens.dtype, tokens.device.type))

    def end(self):
        self.append("the end")


@slow
@on_the_emulator
@pytest.mark.parametrize("policy", [None, BOUNDED])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"eos_token_id": None},
        RETURNING,
        SAMPLING | {"top_k": 5, "top_p": 0.9},
        SAMPLING | {"top_k": 0, "min_p": 0.2},
        SAMPLING | {"top_k": 5, "min_p": 0.1, "repetition_penalty": 0.5},
        {"repetition_penalty": 5.0, "output_scores": True, "output_logits": True} | RETURNING,
        {"stopping_criteria": "its own"},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_all_that_a_call_shows(torch, pair, place, policy, settings):
    """The rows end early, and at different steps."""

    def run(model, **more):
        def stop(ids, scores):
            shown.append((ids.tolist(), scores))
            return torch.tensor([False, ids.shape[1] == 17], device=ids.device)

        shown = Streamer()
        own = {"stopping_criteria": [stop]} if "stopping_criteria" in settings else {}
        output = generate(model, streamer=shown, **more | settings | own)
        return output, shown, torch.rand(3, device=place).tolist()

    plain, fast, report = pair(policy=policy, spread=2.0)
    free = getattr(free := run(plain)[0], "sequences", free)
    ends = {"eos_token_id": [int(free[0, 20]), int(free[1, 17])]}
    (theirs, *their_signs), (ours, *our_signs) = run(plain, **ends), run(fast, **ends)
    assert report.last_call.changed and our_signs == their_signs and type(ours) is type(theirs)
    if torch.is_tensor(theirs):
        assert torch.equal(ours, theirs) and ours.is_contiguous()
        return
    assert ours.keys() == theirs.keys() and torch.equal(ours.sequences, theirs.sequences)
    for name in {"scores", "logits"} & theirs.keys():
        assert_near(torch.stack(ours[name]), torch.stack(theirs[name]))
    for one, other in zip(cache_of(ours)[1].layers, cache_of(theirs)[1].layers, strict=True):
        assert (type(one), one.get_seq_length()) == (type(other), other.get_seq_length())
        assert_near(one.keys[:, :, 4:], other.keys[:, :, 4:])
        assert_near(one.values[:, :, 4:], other.values[:, :, 4:])


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["gpu"], indirect=True)
def test_each_way_to_a_token_gives_the_same(torch, pair):
    """The host runs ahead, past a wider page table, on any stream."""

    def run(**settings):
        tokens = generate(fast, new=600, streamer=(shown := Streamer()), **settings)
        assert report.last_call.changed, report
        assert [each[0] for each in shown[1:-1]] == tokens[:, 15:].T.tolist()
        return tokens.tolist()

    _, fast, report = pair(spread=2.0)
    fast.config.max_position_embeddings = 1024
    greedy, unchanged = run(), [lambda ids, scores: scores]
    assert run(max_time=1e9) == greedy == run(logits_processor=unchanged)
    assert run(**SAMPLING, top_k=9) == run(**SAMPLING, top_k=9, logits_processor=unchanged)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert run() == greedy == run(max_time=1e9)


@slow
def test_a_cache_goes_back_and_forth(torch, pair):
    import transformers

    plain, fast, report = pair()
    output = generate(fast, **RETURNING)
    name, cache = cache_of(output)
    sequences = output.sequences
    for model in (fast, plain, fast):
        length, prompts = sequences.shape[1] + 2, torch.cat([sequences, sequences[:, 5:7]], 1)
        sequences = generate(model, prompts, 3, **{name: cache})
        assert_greedy(plain, sequences, length)
        assert report.last_call.changed and cache.get_seq_length() == length + 2
    generate(fast, new=1, **{name: (blank := transformers.DynamicCache())})
    assert report.last_call.changed and blank.get_seq_length(1) == 15


@slow
def test_it_follows_the_weights_and_frees_them(torch, pair):
    plain, fast, report = pair(policy=BOUNDED)
    with torch.inference_mode():
        generate(fast)
    for model in (plain, fast):
        model.model.layers[1].mlp.up_proj.weight.data.neg_()
        model.lm_head.weight.data.neg_()
    assert_greedy(plain, generate(fast))
    for model in (plain, fast):
        model.model.norm.weight = torch.nn.Parameter(-model.model.norm.weight)
    for each in (fast, copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert_greedy(plain, generate(each))
    gc.collect()
    gc.disable()
    try:
        memory = weakref.ref(fast.model.layers[0].mlp.up_proj.weight.untyped_storage())
        del model, each, fast
        assert memory() is None and report.last_call.changed
    finally:
        gc.enable()


@slow
def test_calls_from_threads_and_from_a_streamer(torch, pair):
    _, fast, _ = pair()
    calls = [
        functools.partial(generate, fast, prompts, **settings)
        for prompts in (PROMPTS, PROMPTS[::-1])
        for settings in ({}, {"repetition_penalty": 2.0})
    ]
    expected = [call() for call in calls]
    with ThreadPoolExecutor(4) as pool:
        results = [pool.submit(contextvars.copy_context().run, call) for call in calls]
    assert all(torch.equal(r.result(), own) for r, own in zip(results, expected, strict=True))

    class Calling(Streamer):
        def put(self, _):
            assert torch.equal(generate(fast, PROMPTS[::-1], 2), expected[2][:, :17])

    for call, own in zip(calls[:2], expected, strict=False):
        assert torch.equal(call(streamer=Calling()), own)


def layer(model):
    return model.model.layers[1]


def wrapped(function):
    return functools.wraps(function)(lambda *given, **named: function(*given, **named))


def patch(owner, name):
    return lambda m, patches: patches.setattr(o := owner(m), name, wrapped(getattr(o, name)))


CHANGES = {
    "layers.1.mlp.act_fn has a hook": lambda m, _: layer(m).mlp.act_fn.register_forward_hook(
        lambda *given: -given[2]
    ),
    "the model has a hook": lambda m, _: m.register_forward_pre_hook(lambda *_: None),
    "the forward of model.layers.1 has been": patch(layer, "forward"),
    "Qwen2MLP.forward has been": patch(lambda m: type(layer(m).mlp), "forward"),
    "rotate_half has been": patch(lambda m: sys.modules[type(m.model).__module__], "rotate_half"),
    "the _call_impl of model.layers.1 has been": patch(layer, "_call_impl"),
    "Qwen2MLP.__call__ has been": patch(lambda m: type(layer(m).mlp), "__call__"),
    "model.config is another object": lambda m, _: setattr(
        m.model, "config", type(m.config)(**m.config.to_dict() | {"is_causal": False})
    ),
    "variance_epsilon is tensor": lambda m, _: setattr(
        m.model.norm, "variance_epsilon", m.model.norm.weight.detach().abs()
    ),
    "self_attn.scaling is 2": lambda m, _: setattr(layer(m).self_attn, "scaling", 2),
    "rotary_emb.inv_freq is not": lambda m, _: m.model.rotary_emb.inv_freq.mul_(2),
    "it has no model.layers.1": lambda m, _: m.model.layers.pop(1),
    "mlp.act_fn is a Tanh": lambda m, _: setattr(layer(m).mlp, "act_fn", _nn().Tanh()),
    "not bfloat16 or float16": lambda m, _: m.float(),
    "in training, with attention_dropout": lambda m, _: setattr(
        layer(m).self_attn.train(), "attention_dropout", 0.5
    ),
    "sets is_causal": lambda m, _: setattr(m.config, "is_causal", False),
}


def _nn():
    return sys.modules["torch"].nn


@on_the_emulator
@pytest.mark.parametrize("reason", CHANGES)
def test_a_changed_model_runs_as_it_did(torch, integration, pair, monkeypatch, reason):
    plain, fast, report = pair()
    for model in (plain, fast):
        CHANGES[reason](model, monkeypatch)
    assert torch.equal(generate(fast, new=2), generate(plain, new=2))
    assert not report.last_call.changed and reason in str(report).splitlines()[3]
    decision = integration.accelerate(plain).decoder
    assert not decision.changed and reason in decision.reason


@on_the_emulator
@pytest.mark.parametrize("activation", ["gelu_pytorch_tanh", "gelu_python_tanh"])
def test_a_function_that_a_module_holds(torch, integration, device, activation):
    model = twin(CONFIGS["qwen2"] | {"hidden_act": activation})
    assert integration.accelerate(model).decoder.changed
    layer(model).mlp.act_fn.act = torch.tanh
    reason = integration.accelerate(model).decoder.reason
    assert reason == "model.layers.1.mlp.act_fn.act has been wrapped or replaced"


@on_the_emulator
def test_other_calls_run_as_they_did(torch, integration, pair):
    plain, fast, report = pair()
    ones = torch.ones(2, 15, dtype=torch.long)
    for reason, settings in {
        "did not reach the loop": {"num_beams": 2},
        "use_cache=False": {"use_cache": False},
        "cache_implementation='static'": {"cache_implementation": "static"},
        "output_hidden_states=True": {"output_hidden_states": True} | RETURNING,
        "not that of padding on the left": {"attention_mask": ones.index_fill(1, ones[0], 0)},
        "position_ids do not count from 0": {"position_ids": 2 * ones.cumsum(1)},
        "it has inputs_embeds": {"inputs_embeds": torch.randn(2, 15, 64).bfloat16()},
        "it has is_causal": {"is_causal": False},
        "not 1 to 64 rows": SAMPLING | {"num_return_sequences": 33},
    }.items():
        ours, theirs = (generate(model, new=2, **settings) for model in (fast, plain))
        assert torch.equal(*(getattr(each, "sequences", each) for each in (ours, theirs)))
        assert not report.last_call.changed and reason in report.last_call.reason
    with pytest.raises(IndexError):
        generate(fast, [[301]])
    # Neither Transformers' own hooks, which it has now, nor a cast of the frequencies are changes.
    fast.bfloat16().generation_config.num_beams = 3
    decision = integration.accelerate(fast).decoder
    assert decision.changed and "But with num_beams=3" in decision.reason
