"""`Model.generate` on ids: batches, the cache, draws, streams and refusals."""

import concurrent.futures
import gc
import re
import weakref

import numpy as np
import pytest

from mirgen import ArgumentError, DeviceError
from mirgen.models import cache, card, engine, scheduler
from mirgen.ops import Integers, Linear, OutputHead
from mirgen.ops.head import draw_references as reference
from mirgen.runtime.device.place import to_host
from mirgen.testing import Device
from tests.models.tiny import VOCABULARY, assert_among_best, logits_for, prompts_of, tiny_model

PAGE_BYTES = 2 * 2 * 16 * 32 * 2


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    """Edges come soon, and few kernels are compiled."""
    monkeypatch.setattr(engine, "CHUNK", 8)
    monkeypatch.setattr(engine, "_STRETCH", 5)
    monkeypatch.setattr(engine, "_LEAST_WIDTH", 2)
    monkeypatch.setattr(scheduler, "MAX_BATCH", 4)
    monkeypatch.setattr(scheduler, "_OPEN_HORIZON", 2)
    monkeypatch.setattr(cache, "_FIRST_PAGES", 1)


@pytest.fixture
def model(device):
    return tiny_model(device)


def fed(model, monkeypatch):
    """Return a list that gains the length of each chunk of a prompt."""
    decoder, lengths = model._engine.decoder, []
    prompt = decoder.prompt
    monkeypatch.setattr(
        decoder, "prompt", lambda ids, *a: lengths.append(len(ids)) or prompt(ids, *a)
    )
    return lengths


def room_for(model, monkeypatch, pages):
    """And for one layer more, while the cache moves."""
    own = model._engine.cache
    monkeypatch.setattr(card, "free_bytes", lambda _: (2 * pages - own.pages) * PAGE_BYTES // 2)


def test_prompts_join_and_leave_a_batch(model):
    prompts, ends = prompts_of(3, 19, 1, 9, 2, 30, 5), range(0, VOCABULARY, 7)
    results = model.generate(prompts, max_new_tokens=9, end_tokens=[*ends])
    assert_among_best(model, prompts, results)
    assert len({*map(len, results)}) > 2
    for new in results:
        assert not {*new[:-1]} & {*ends} and (new[-1] in ends or len(new) == 9)


@pytest.mark.slow
def test_the_cache_grows_under_a_sequence_until_the_context_is_full(device):
    model, prompts = tiny_model(device, context=40), prompts_of(10)
    tokens = list(model.generate(prompts, stream=True))
    assert [token.finish for token in tokens] == [None] * 29 + ["context"]
    assert model._engine.cache.pages == 3
    assert_among_best(model, prompts, [[token.id for token in tokens]])


def test_nothing_is_traced_or_bound_after_the_first_token(model, monkeypatch):
    tokens = model.generate(prompts_of(27, 4), max_new_tokens=10, stream=True)
    next(tokens)
    monkeypatch.setattr(model._engine, "_program", None)
    assert len(list(tokens)) == 19


def test_the_host_is_a_step_ahead(model):
    tokens = model.generate(prompts_of(4), max_new_tokens=5, stream=True)
    next(tokens), next(tokens)
    assert model._engine._seated().steps == 2


def test_a_next_turn_reuses_the_common_prefix(model, monkeypatch):
    monkeypatch.setattr(cache, "_FIRST_PAGES", 6)
    (first,), lengths = prompts_of(14), fed(model, monkeypatch)
    (new,) = model.generate([first], max_new_tokens=6)
    assert model.generate([first], max_new_tokens=6, end_tokens=new[3]) == [new[:4]]
    model.generate([first[:3] + prompts_of(3)[0]], max_new_tokens=1, end_tokens=[])
    # The step past the end token has written a key for it, which must not be taken for a 7's.
    turns = [[*first, *new[:3], 7, 8], [*first[:-1], 9, 9, 9]]
    results = [model.generate([turn], max_new_tokens=4)[0] for turn in [*turns, turns[1]]]
    assert lengths == [8, 6, 8, 6, 6, 2, 3, 3] and results[1] == results[2]
    assert_among_best(model, turns, results[:2])


@pytest.mark.slow
def test_a_seed_repeats_draws_whatever_came_before_or_between(model):
    prompts, settings = prompts_of(5, 3, 5), {"max_new_tokens": 8, "top_k": 5, "temperature": 2}
    prompts[2] = prompts[0]
    drawn = model.generate(prompts, seed=1, **settings)
    assert_among_best(model, prompts, drawn, k=5)
    assert drawn[0] != drawn[2] and drawn != model.generate(prompts, **settings)
    settings["frequency_penalty"] = -4
    drawn = model.generate(prompts, seed=1, **settings)
    other = model.generate(prompts_of(30, 2, 2), presence_penalty=1, top_k=5, stream=True)
    again = [[], [], []]
    for count, token in enumerate(model.generate(prompts, seed=1, stream=True, **settings)):
        again[token.prompt].append(token.id)
        if count % 3 == 0:
            next(other)
    assert again == drawn


@pytest.mark.slow
def test_temperature_and_top_p_reach_the_device(model):
    prompts, settings = prompts_of(4), {"max_new_tokens": 6, "top_k": 5, "seed": 0}
    greedy = model.generate(prompts, max_new_tokens=6)
    assert model.generate(prompts, temperature=1e-4, **settings) == greedy
    assert model.generate(prompts, temperature=50, top_p=0.01, **settings) == greedy
    assert model.generate(prompts, temperature=50, **settings) != greedy


PENALTIES = {"repetition_penalty": 1.5, "presence_penalty": -3, "frequency_penalty": 0.75}
LISTS = {"logit_bias": {5: 6, 300: 4, 7: 99}, "banned_ids": [7, 11]}


def assert_draws_follow(model, prompts, cuts, steps):
    """A token's log-probabilities are near those of `logits`, and settle its draw exactly."""
    settings = {"max_new_tokens": steps, "seed": 3, "end_tokens": [*range(1, VOCABULARY, 9)]}
    settings |= cuts | PENALTIES | LISTS
    tokens = list(model.generate(prompts, stream=True, logprobs=VOCABULARY, **settings))
    results = [[each.id for each in tokens if each.prompt == n] for n in range(len(prompts))]
    for index, (prompt, new) in enumerate(zip(prompts, results, strict=True)):
        seed, logits = scheduler.Request(index, prompt, 0, 3).seed, logits_for(model, prompt, new)
        for step, token in enumerate(each for each in tokens if each.prompt == index):
            ours = np.array([value for _, value in sorted(token.top_logprobs)])
            right = reference.scores(
                logits[step], prompt=prompt, new=new[:step], **PENALTIES | LISTS
            )
            np.testing.assert_allclose(ours, reference.log_softmax(right), atol=0.4)
            ranked = ours if 0 < cuts["top_k"] <= 1024 else None
            drawn = reference.draw(reference.probabilities(ours, **cuts), seed, step, ranked)
            assert (token.id, token.logprob) == (drawn, ours[drawn]), (index, step)
    assert model.generate(prompts, **settings) == results


def bounded(weight):
    return OutputHead(weight, "int8_bounded")


def test_penalties_a_bias_and_bans(device):
    """The history passes the end of a stretch, where the host is a token behind."""
    assert_draws_follow(tiny_model(device), prompts_of(6, 2), {"top_k": 0, "min_p": 0.01}, 9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "cuts"),
    [
        (bounded, {"top_k": 0, "temperature": 1.5}),
        (bounded, {"top_k": 9, "top_p": 0.9}),
        (bounded, {"top_k": 0, "top_p": 0.9}),
        (lambda weight: Linear(Integers.quantize(weight, bits=8)), {"top_k": 1}),
    ],
)
def test_draws_of_rows_that_join_and_leave(device, head, cuts):
    model = tiny_model(device, head, logit_scale=1.5, softcap=9.0)
    assert_draws_follow(model, prompts_of(3, 9, 1, 4, 2), cuts, 7)


def test_a_token_s_log_probability_alone(model):
    prompts = prompts_of(3)
    tokens = list(model.generate(prompts, max_new_tokens=3, logprobs=0, stream=True))
    logits = logits_for(model, prompts[0], [token.id for token in tokens])
    best = [reference.log_softmax(row).max() for row in logits]
    np.testing.assert_allclose([token.logprob for token in tokens], best, atol=0.1)
    assert not any(token.top_logprobs for token in tokens)
    with pytest.raises(ArgumentError, match="logprobs needs stream=True"):
        model.generate(prompts, logprobs=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "head",
    [lambda w: Linear(Integers.quantize(w, bits=8)), bounded],
    ids=["linear", "bounded"],
)
def test_other_heads_with_a_scale_and_a_softcap(device, head):
    model, prompts = tiny_model(device, head, logit_scale=2.0, softcap=20.0), prompts_of(4, 7)
    assert_among_best(model, prompts, model.generate(prompts, max_new_tokens=4))
    drawn = model.generate(prompts, max_new_tokens=4, top_k=3, temperature=9)
    assert_among_best(model, prompts, drawn, k=3)
    logits, plain = (to_host(each.logits(prompts[1])) for each in (model, tiny_model(device)))
    assert (logits.dtype, logits.shape) == (np.float32, (7, VOCABULARY))
    np.testing.assert_allclose(logits, 20 * np.tanh(plain / 10), atol=0.15)


@pytest.mark.slow
def test_a_cache_that_does_not_fit(device, monkeypatch):
    model, prompts = tiny_model(device, context=36), prompts_of(12, 13, 14)
    room_for(model, monkeypatch, 2)
    with pytest.raises(
        DeviceError, match="48 tokens does not fit: it needs 12,288 bytes, and 8,192"
    ):
        model.generate(prompts, max_new_tokens=22, stream=True)
    with pytest.raises(DeviceError, match="KV cache of 48 tokens does not fit"):
        model.generate(prompts[:1])
    # Rows take turns where they cannot all stay.
    results = model.generate(prompts, max_new_tokens=8)
    assert [*map(len, results)] == [8] * 3 and model._engine.cache.pages == 2
    room_for(model, monkeypatch, 99)
    assert_among_best(model, prompts, results)


@pytest.mark.slow
def test_an_abandoned_or_interrupted_call_leaves_the_model_whole(model, monkeypatch):
    prompts = prompts_of(9, 5)
    expected = model.generate(prompts, max_new_tokens=5)
    kept, dropped = (model.generate(prompts, max_new_tokens=5, stream=True) for _ in range(2))
    for tokens in [kept, dropped] * 3:
        next(tokens)
    dropped.close()

    def interrupt(*_):
        raise KeyboardInterrupt

    for owner, name in [(card.Mailbox, "send"), (card.Mailbox, "receive"), (card, "put")]:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(owner, name, interrupt)
            model.generate(prompts, max_new_tokens=5)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(model.generate, prompts, max_new_tokens=5) for _ in range(3)]
    assert [call.result() for call in calls] == [expected] * 3
    assert [token.id for token in kept if token.prompt == 1] == expected[1][1:]
    assert not any(each.in_use for each in model._engine.cache._sequences)


@pytest.mark.parametrize(
    ("prompts", "settings", "message"),
    [
        ([[1], []], {}, "prompts[1] is empty"),
        ([[1, 301]], {}, "the id 301 at position 1, outside the vocabulary of 0 to 300"),
        ([[-1]], {}, "the id -1 at position 0"),
        ([[1.5]], {}, "each id of prompts[0] must be an integer"),
        ([[True]], {}, "each id of prompts[0] must be an integer"),
        ([1, 2], {}, "One list of ids goes in a list too"),
        (None, {}, "prompts must be text, a list of messages, or a list of prompts, got NoneType"),
        (
            [{"role": "user"}],
            {},
            "message 0 of the prompt must be a dict with a role and a content",
        ),
        ([[1] * 97], {}, "has 97 tokens, but the context holds 96"),
        ([[1] * 96], {}, "has room for 0 more, and not for a new one"),
        ([[1] * 90], {"max_new_tokens": 7}, "has room for 6 more, and not for max_new_tokens=7"),
        ([[1]], {"max_new_tokens": -1}, "max_new_tokens must be an integer from 0"),
        ([[1]], {"temperature": -1}, "temperature must be finite and not negative, got -1"),
        ([[1]], {"temperature": float("nan")}, "temperature must be finite"),
        ([[1]], {"top_p": 1.5}, "top_p must be from 0 to 1"),
        ([[1]], {"top_k": 2.5}, "top_k must be an integer"),
        ([[1]], {"repetition_penalty": 0}, "repetition_penalty must be finite and positive"),
        ([[1]], {"presence_penalty": float("inf")}, "presence_penalty must be finite"),
        ([[1]], {"logit_bias": [1]}, "logit_bias must be a dict from ids to numbers"),
        ([[1]], {"logit_bias": {"a": 1}}, "each of logit_bias's ids must be an integer"),
        ([[1]], {"logit_bias": {1: float("nan")}}, "logit_bias must be finite or -inf, got nan"),
        ([[1]], {"logit_bias": {301: 1}}, "logit_bias has the id 301, outside the vocabulary"),
        ([[1]], {"banned_ids": -1}, "banned_ids has the id -1, outside the vocabulary"),
        ([[1]], {"banned_ids": range(301)}, "leave no id to draw"),
        ([[1]], {"logprobs": 302}, "logprobs must be at most 1024, and the vocabulary size"),
        ([[1]], {"seed": -1}, "seed must be an integer from 0"),
        ([[1]], {"stop": [""]}, "stop must be strings that are not empty"),
        ([[1]], {"end_tokens": "."}, "each of end_tokens must be an integer"),
    ],
)
def test_refusals_come_before_any_work(prompts, settings, message):
    with Device("emulator") as device:
        model = tiny_model(device)
    with pytest.raises(ArgumentError, match=re.escape(message)):
        model.generate(prompts, stream=True, **settings)
    assert model._engine.cache.pages == 0


def test_arrays_of_ids_and_calls_with_nothing_to_do(model):
    prompts = prompts_of(4, 4)
    expected = model.generate(prompts, max_new_tokens=2)
    assert model.generate(np.array(prompts), max_new_tokens=np.int64(2)) == expected
    assert model.generate([]) == [] and model.generate(prompts, max_new_tokens=0) == [[], []]
    with pytest.raises(ArgumentError, match="logits: ids has the id 301"):
        model.logits([301])


def test_a_dropped_model_frees_its_weights_at_once(device):
    model = tiny_model(device)
    model.generate(prompts_of(3), max_new_tokens=3)
    arrays = [weakref.ref(each) for each in (model._engine, model._parts.head)]
    gc.disable()
    try:
        del model
        assert [each() for each in arrays] == [None, None]
    finally:
        gc.enable()


@pytest.mark.gpu
def test_graphs_at_their_real_sizes_on_any_stream(monkeypatch, cupy):
    """The step has enough launches to be a graph, and the rows pass a width and a stretch."""
    monkeypatch.undo()
    with Device("gpu") as device:
        model = tiny_model(device, bounded, 1200)
        prompts = prompts_of(500, 3, 40)
        results = model.generate(prompts, max_new_tokens=600)
        assert_among_best(model, prompts, results)
        with cupy.cuda.Stream(non_blocking=True):
            assert model.generate(prompts, max_new_tokens=600) == results
        many = prompts_of(*range(1, 71))
        assert_draws_follow(model, many, {"top_k": 0}, 12)
        ends = [*range(0, VOCABULARY, 20)]
        assert_among_best(model, many, model.generate(many, max_new_tokens=30, end_tokens=ends))
