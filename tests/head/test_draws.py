"""`sample` with any settings draws what exact logits give with the same random numbers."""

import numpy as np
import pytest

import mirgen
from mirgen.ops import Execution, OutputHead
from mirgen.ops.head import draw_references as reference
from mirgen.testing import assert_close, assert_same_bits
from tests.head import common, real_heads
from tests.head.draws import COLUMNS, ROWS, Row, arguments, exact_logits, expected_draws
from tests.kernels.data import BF16, normal

slow = pytest.mark.slow
BOUNDED = ["int8_bounded", pytest.param("int4_bounded", marks=slow)]
both_bounded = pytest.mark.parametrize("execution", BOUNDED)
exact_executions = pytest.mark.parametrize(
    "execution", [pytest.param("bf16", marks=slow), *BOUNDED]
)

# What every row has, and what is then given as a number. Each takes another way to its candidates.
WAYS = {
    "any": ({}, {}),
    "whole": ({"top_k": 0, "top_p": 1}, {"top_k": None, "top_p": 1}),
    "whole, by row": ({"top_k": 0, "top_p": 1}, {}),
    "top-p": ({"top_k": 0, "top_p": 0.75}, {"top_k": None, "top_p": 0.75}),
    "top k": ({"top_k": 70}, {"top_k": 70}),
}


def compare(device, random, head, x, ways=WAYS, ids="i64", logits=None):
    logits = exact_logits(device, head, x) if logits is None else logits
    for way in ways:
        fixed, numbers = WAYS[way]
        rows = [Row.at_random(random, own, **fixed) for own in logits]
        drawn = device.numpy(head.sample(x, **arguments(device, rows, ids, **numbers))).tolist()
        pairs = zip(rows, drawn, expected_draws(rows, logits), strict=True)
        assert not [(way, row, ours, right) for row, ours, right in pairs if ours != right]


def with_logits(device, logits, execution):
    """A head, and the token that has these logits."""
    weight = np.zeros((len(logits), COLUMNS), BF16)
    weight[:, 0] = logits
    return OutputHead(device.array(weight), execution), np.eye(COLUMNS, dtype=BF16)[:1]


@exact_executions
def test_random_settings(device, random, execution):
    weight, bias = normal(random, (ROWS, COLUMNS), scale=0.3), normal(random, ROWS)
    head = OutputHead(device.array(weight), execution, bias=device.array(bias))
    compare(device, random, head, device.array(normal(random, (7, COLUMNS))), ids="i32")


@slow
@pytest.mark.parametrize("execution", [each for each in Execution if "bounded" not in each])
def test_every_execution_takes_the_same_arguments(device, random, execution):
    weight = device.array(normal(random, (common.ROWS, COLUMNS), scale=0.3))
    head, x = OutputHead(weight, execution), device.array(normal(random, (3, COLUMNS)))
    logits = exact_logits(device, OutputHead(weight) if "refined" in execution else head, x)
    compare(device, random, head, x, ["any"], logits=logits)


@slow
def test_the_chances_and_the_draws_are_those_of_transformers(device, torch, random):
    made = pytest.importorskip("transformers.generation.logits_process")
    weight = device.array(normal(random, (ROWS, COLUMNS), scale=0.3))
    head = OutputHead(weight, "int8_bounded", logit_scale=1.5, softcap=20)
    x = device.array(normal(random, (24, COLUMNS)))
    logits = 20 * np.tanh(exact_logits(device, head, x).astype(float) * 1.5 / 20)
    rows = [Row.at_random(random, own, presence_penalty=0, frequency_penalty=0) for own in logits]
    expected = []
    for row, own in zip(rows, logits, strict=True):
        bias = {(id,): value for id, value in (row.logit_bias or {0: 0.0}).items()}
        scores, history = torch.tensor(own[None]), torch.tensor([row.prompt + row.new or [0]])
        for processor in (
            made.SequenceBiasLogitsProcessor(bias),
            made.RepetitionPenaltyLogitsProcessor(row.repetition_penalty),
            made.SuppressTokensLogitsProcessor(row.banned_ids),
            made.TemperatureLogitsWarper(row.temperature or 1.0),
            made.TopKLogitsWarper((row.top_k or ROWS) if row.temperature else 1),
            made.TopPLogitsWarper(row.top_p),
            made.MinPLogitsWarper(row.min_p),
        ):
            scores = processor(history, scores)
        row.prompt = history[0].tolist()[: len(row.prompt) or not row.new]
        chances = scores.softmax(-1)[0].numpy()
        np.testing.assert_allclose(row.chances(own), chances, rtol=1e-9, err_msg=str(row))
        expected.append(row.draw(chances, own))
    assert device.numpy(head.sample(x, **arguments(device, rows))).tolist() == expected


@exact_executions
def test_presence_and_frequency_count_new_tokens_after_the_repetition_penalty(device, execution):
    head, x = with_logits(device, [2, 2, 2, -2, 0.5] + [-50] * (ROWS - 5), execution)
    found = head.sample(
        device.array(x),
        temperature=0,
        repetition_penalty=2,
        presence_penalty=0.5,
        frequency_penalty=0.25,
        history=device.array([[0, 3, 1, 2, 2, -1, ROWS, 2**32, 4]]),
        history_length=8,
        prompt_length=2,
        logit_bias=(device.array([[3, 3]]), device.array([[9, 1]], "f32")),
        logprobs=5,
        exact_logprobs=True,
    )
    assert device.numpy(found.top_ids).tolist() == [[0, 4, 1, 2, 3]]
    assert_close(found.top_logprobs, [reference.log_softmax(np.r_[1, 0.5, 0.25, 0, -2])], atol=1e-6)


def hostile(random, name):
    weight, x = normal(random, (ROWS, COLUMNS), "f32"), normal(random, (4, COLUMNS), "f32")
    if name == "equal rows":
        weight[:] = weight[0]
    elif name == "two kinds of row":
        weight[:] = weight[random.integers(2, size=ROWS)] / 8
    elif name == "nearly equal rows":
        weight = (weight[0] + 0.02 * weight) * np.sign(weight[:, :1])
        x[0] = weight[-1] / 8
    elif name == "a huge column":
        weight[:, 5] *= 1e4
        x[:, 9] *= 1e6
    elif name == "not finite":
        weight[3, 0], weight[4, 1], x[1, 2], x[2, 3] = np.nan, np.inf, np.inf, np.nan
    elif name == "zeros and extremes":
        x *= np.float32([[0], [1e-38], [1e-6], [1e30]])
    return weight.astype(BF16), x.astype(BF16)


@both_bounded
@pytest.mark.parametrize(
    "name",
    [
        "not finite",
        "zeros and extremes",
        *(
            pytest.param(name, marks=slow)
            for name in ("equal rows", "two kinds of row", "nearly equal rows", "a huge column")
        ),
    ],
)
def test_hostile_weights(device, random, execution, name):
    weight, x = map(device.array, hostile(random, name))
    with np.errstate(all="ignore"):
        compare(device, random, OutputHead(weight, execution), x, ["whole", "top-p", "top k"])


@slow
@pytest.mark.parametrize("name", real_heads.MODELS)
def test_real_heads(device, random, name):
    if device.name != "gpu" and name == "GPT-2":
        pytest.skip("the emulator has time for one")
    weight, _, hidden = real_heads.load(name, 1)
    head = OutputHead(device.array(weight), "int8_bounded")
    x = device.array(hidden[:: 8 if device.name == "gpu" else 200])
    compare(device, random, head, x, ["whole", "top k"] + ["any"] * (device.name == "gpu"))


def chi_square(counts, chances, least=10):
    """Return the statistic in standard deviations. Neighbours by chance are pooled."""
    order = np.argsort(chances)
    expected = counts.sum() * chances[order]
    pools = np.unique(expected.cumsum() // max(least, counts.sum() / 1000), return_inverse=True)[1]
    assert not counts[chances == 0].any()
    observed, expected = np.bincount(pools, counts[order]), np.bincount(pools, expected)
    observed, expected = observed[expected > 1], expected[expected > 1]
    freedom = len(expected) - 1
    return (((observed - expected) ** 2 / expected).sum() - freedom) / np.sqrt(2 * freedom)


DISTRIBUTIONS = {
    "flat": np.zeros(common.ROWS),
    "sloping": -2 * np.log(np.arange(1, common.ROWS + 1)),
    # Each id of the tail has a chance of 1 in 8,000.
    "peaked": np.r_[8.5, 8, np.zeros(common.ROWS - 2)],
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_the_noise_gives_each_id_its_chance(name):
    chances, ids = reference.probabilities(DISTRIBUTIONS[name]), np.arange(common.ROWS)
    # Ids that lie far apart stand in for many counters, so that few calls make them all.
    blocks = ids + 1024 * np.arange(1000)[:, None]
    sums = [np.log(chances) + reference.noise(blocks, 5, counter) for counter in range(5)]
    assert chi_square(np.bincount(np.ravel(np.argmax(sums, 2)), minlength=len(ids)), chances) < 4


def test_the_reference_is_philox():
    """These are the known answers of its authors."""
    ones = 2**32 - 1
    assert reference.philox([0] * 4, (0, 0))[[0, 3]].tolist() == [0x6627E8D5, 0x9B00DBD8]
    assert reference.philox([ones] * 4, (ones, ones))[[0, 3]].tolist() == [0x408F276D, 0x6D5451FD]


@slow
@pytest.mark.parametrize(
    ("name", "cuts"),
    [("flat", {}), ("peaked", {}), ("flat", {"top_p": 0.5}), ("sloping", {"min_p": 1e-4})],
)
def test_draws_pass_a_chi_square_test(device, name, cuts):
    logits = DISTRIBUTIONS[name].astype(BF16)
    head, x = with_logits(device, logits, "int8_bounded")
    x, generator = device.array(x.repeat(64, 0)), device.array([7, 0])
    drawn = device.poisoned((2000 if device.name == "gpu" else 8, 64), "i64")
    for output in drawn:
        head.sample(x, output, top_k=None, generator=generator, **cuts)
    counts = np.bincount(device.numpy(drawn).ravel(), minlength=len(logits))
    assert chi_square(counts, reference.probabilities(logits.astype(float), **cuts)) < 4


@exact_executions
def test_the_far_tail_is_drawn_just_when_its_noise_reaches(device, execution):
    """This noise comes once in 10^9 ids, and depends on both of its random words."""
    counter, rare = 91_985, 546
    own, other = reference.noise(np.array([rare, 0]), 3, counter)
    assert own > 19
    head, x = with_logits(device, np.zeros(ROWS), execution)
    mask = np.isin(np.arange(ROWS), [0, rare])[None].repeat(2, 0)
    bias = device.array([[rare]] * 2), device.array(other - own + np.c_[[1e-4, -1e-4]], "f32")
    settings = {"logit_bias": bias, "generator": device.array([[3, counter]] * 2), "top_k": None}
    drawn = head.sample(device.array(x.repeat(2, 0)), mask=device.array(mask), **settings)
    assert device.numpy(drawn).tolist() == [rare, 0]


@exact_executions
def test_top_p_cuts_equal_scores_by_their_ids(device, execution):
    head, x = with_logits(device, np.zeros(ROWS), execution)
    rows = [Row(top_p=share, generator=(2, 9)) for share in (1e-9, 0.01, 0.5, 0.9999)]
    drawn = head.sample(device.array(x.repeat(4, 0)), **arguments(device, rows, top_k=None))
    assert device.numpy(drawn).tolist() == expected_draws(rows, np.zeros((4, ROWS)))


@exact_executions
def test_log_probabilities(device, random, execution):
    weight, x = normal(random, (ROWS, COLUMNS), scale=0.4), normal(random, (5, COLUMNS))
    head, x = OutputHead(device.array(weight), execution, softcap=30), device.array(x)
    logits = 30 * np.tanh(exact_logits(device, head, x) / 30)
    rows = [Row.at_random(random, own, top_k=0, top_p=1) for own in logits]
    right = np.stack(
        [reference.log_softmax(r.scores(z)) for r, z in zip(rows, logits, strict=True)]
    )
    best = np.argsort(-right, kind="stable")[:, :4]
    for exact in (False, True):
        settings = arguments(device, rows, top_k=None, top_p=1)
        found = head.sample(x, **settings, logprobs=4, exact_logprobs=exact)
        ids, logprobs, top_ids, top_logprobs, error = map(device.numpy, found)
        assert ids.tolist() == expected_draws(rows, logits)
        assert_same_bits(top_ids, best)
        off = np.c_[logprobs, top_logprobs] - np.take_along_axis(right, np.c_[ids, best], 1)
        assert (np.ptp(off, axis=1) < 2e-5).all() and (abs(off[:, 0]) <= error + 2e-5).all()
        if exact or execution == "bf16":
            assert not error.any()
        else:
            most = {"int8_bounded": (0.003, 0.1), "int4_bounded": (0.06, 2)}[execution]
            assert abs(off).max() < most[0] and 0 < error.min() <= error.max() < most[1]
    flat = head.sample(x[0], temperature=0, logprobs=0)
    assert flat.top_ids is None and flat.logprobs.shape == flat.error.shape == (1,)
    assert head.sample(x[0], temperature=0, logprobs=1024).top_logprobs.shape == (1024,)


@slow
@both_bounded
@pytest.mark.parametrize("name", ["not finite", "zeros and extremes", "a huge column"])
def test_the_error_covers_hostile_weights(device, random, execution, name):
    weight, x = map(device.array, hostile(random, name))
    head = OutputHead(weight, execution)
    ours, right = (
        [*map(device.numpy, head.sample(x, temperature=0, logprobs=1, exact_logprobs=exact))]
        for exact in (False, True)
    )
    assert_same_bits(ours[0], right[0])
    has_bound = ours[4] != np.inf
    assert np.isclose(ours[1], right[1], atol=np.where(has_bound, ours[4], 0) + 1e-5)[
        has_bound
    ].all()


@slow
@both_bounded
def test_a_row_depends_on_neither_its_neighbours_nor_its_place(device, random, execution):
    head = OutputHead(device.array(normal(random, (common.ROWS, COLUMNS), scale=0.3)), execution)
    x = normal(random, (66, COLUMNS))
    logits = exact_logits(device, head, device.array(x))
    rows = [Row.at_random(random, own, top_k=0, top_p=1) for own in logits]

    def sample(chosen):
        settings = arguments(device, [rows[i] for i in chosen], top_k=None, top_p=1)
        found = head.sample(device.array(x[chosen]), **settings, logprobs=2)
        moved = device.numpy(settings["generator"]) - [rows[i].generator for i in chosen]
        assert (moved == [0, 1]).all()
        return [*map(device.numpy, found)]

    whole = sample(np.arange(66))
    assert whole[0].tolist() == expected_draws(rows, logits)
    for ours, theirs in zip(sample([65, 40, 3]), whole, strict=True):
        assert_same_bits(ours, theirs[[65, 40, 3]])


@slow
@exact_executions
def test_idle_settings_draw_what_a_plain_call_does(device, random, execution):
    head = OutputHead(device.array(normal(random, (common.ROWS, COLUMNS))), execution, softcap=30)
    x, settings = device.array(normal(random, (9, COLUMNS))), {"temperature": 5, "top_p": 0.9}
    plain = head.sample(x, generator=device.array([5, 2**40]), **settings)
    generator = device.array([5, 2**40], "u64")
    assert_same_bits(head.sample(x, generator=generator, min_p=0, **settings), plain)
    assert device.numpy(generator).tolist() == [5, 2**40 + 9]
    by_row = device.array([[5, 2**40 + row] for row in range(9)])
    output = device.poisoned(9, "i32")
    assert head.sample(x, output, generator=by_row, **settings) is output
    assert_close(output, device.numpy(plain))


@exact_executions
@pytest.mark.parametrize("cuts", [{"top_k": 3}, {"top_k": None}, {"top_k": None, "top_p": 0.5}])
def test_a_row_with_no_token_left_gives_minus_one(device, random, execution, cuts):
    head = OutputHead(device.array(normal(random, (ROWS, COLUMNS))), execution)
    x, mask = normal(random, (5, COLUMNS)), np.zeros((5, ROWS), bool)
    x[3], mask[1:, 4100], mask[3] = np.nan, True, True
    found = head.sample(
        device.array(x),
        mask=device.array(mask),
        banned_ids=device.array([[-1], [4100], [-1], [-1], [7]]),
        logit_bias=(device.array([[4100]] * 5), device.array(np.c_[[0, 0, -np.inf, 0, 0]], "f32")),
        generator=device.array([1, 0]),
        logprobs=2,
        **cuts,
    )
    assert device.numpy(found.ids).tolist() == [-1, -1, -1, -1, 4100]
    assert_close(found.logprobs, [-np.inf] * 4 + [0], atol=1e-4)
    assert_close(found.top_logprobs[4], [0, -np.inf], atol=1e-4)


def test_an_array_s_values_out_of_range_do_no_harm(device, random):
    head = OutputHead(device.array(normal(random, (ROWS, COLUMNS))), "int8_bounded")
    x = device.array(normal(random, (1, COLUMNS)).repeat(3, 0))
    best, odd = head.top_k(x, 1)[1], device.array([np.nan, np.inf, -np.inf], "f32")
    drawn = head.sample(
        x,
        temperature=device.array([np.nan, -1, np.inf], "f32"),
        top_k=device.array([-5, 2**31 - 1, 0], "i32"),
        min_p=device.array([np.nan, -1, 7], "f32"),
        **dict.fromkeys(("repetition_penalty", "presence_penalty", "frequency_penalty"), odd),
        history=best,
        history_length=device.array([1, 2**31 - 1, -3], "i32"),
        prompt_length=device.array([-1, 0, 2**31 - 1], "i32"),
        generator=device.array([1, 0]),
    )
    assert_same_bits(drawn, best[:, 0])


@exact_executions
def test_shared_lists_and_a_workspace_of_garbage(device, random, execution):
    head = OutputHead(device.array(normal(random, (ROWS, COLUMNS), scale=0.3)), execution)
    x = device.array(normal(random, (3, COLUMNS + 1)), offset=1)[:, 1:]
    logits = exact_logits(device, head, x)
    new = np.argsort(-logits[0])[:2500].tolist()
    rows = [Row(top_k=k, top_p=p, frequency_penalty=9, new=new) for k, p in [(0, 1), (9, 0.5)] * 2]
    for own in (rows[:3], [Row(top_p=0.5, presence_penalty=9, new=new)] * 3):
        settings = arguments(device, own)
        library = np if device.name == "emulator" else pytest.importorskip("cupy")
        settings["history"] = library.broadcast_to(settings["history"][0], (3, len(new) + 1))
        workspace = device.poisoned(head.workspace_elements(3, 1), "u32")
        drawn = head.sample(x, **settings, workspace=workspace)
        assert device.numpy(drawn).tolist() == expected_draws(own, logits)


@slow
@exact_executions
def test_a_vocabulary_of_one(device, execution):
    head, x = with_logits(device, [3], execution)
    found = head.sample(device.array(x), top_k=None, generator=device.array([1, 0]), logprobs=1)
    assert device.numpy(found.ids).tolist() == [0]
    assert_close(found.logprobs, [0], atol=1e-5)


@pytest.mark.gpu
@exact_executions
def test_each_replay_of_a_graph_draws_anew_from_the_present_history(cupy, random, execution):
    head = OutputHead(cupy.asarray(normal(random, (ROWS, COLUMNS), scale=0.3)), execution)
    x, generator = cupy.asarray(normal(random, COLUMNS)), cupy.asarray([[11, 0]])
    history = cupy.full((1, 20), -1)
    settings = {"top_k": None, "presence_penalty": 99, "history": history, "generator": generator}

    def run(call):
        history[:], generator[0, 1] = -1, 0
        for step in range(20):
            history[:, step] = call()
        return history[0].tolist()

    eager = run(lambda: head.sample(x, **settings))
    with mirgen.capture() as graph:
        drawn = head.sample(x, **settings)
    assert run(lambda: graph.replay() or drawn) == eager and len(set(eager)) == 20


def test_empty_lists_change_nothing(device, random):
    head = OutputHead(device.array(normal(random, (ROWS, COLUMNS))), "int8_bounded")
    x, none = device.array(normal(random, (2, COLUMNS))), device.array(np.zeros((2, 0), "i8"))
    lists = {"history": none, "banned_ids": none, "logit_bias": (none, none.astype("f4"))}
    drawn = head.sample(x, temperature=0, presence_penalty=9, **lists)
    assert_same_bits(drawn, exact_logits(device, head, x).argmax(1))


IDS, VALUES = np.zeros((1, 3), "i8"), np.zeros((1, 3), "f4")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"top_k": None, "generator": None}, r"generator \(i64\|u64\[2\]\) must be given"),
        ({"generator": np.zeros((2, 2), "i8")}, r"generator must be i64\|u64\[tokens=1, 2\]"),
        ({"top_k": 0, "min_p": 0}, "top_k must be a positive integer, got 0"),
        ({"top_k": 1025, "min_p": 0}, "top_k is at most 1024"),
        ({"top_k": np.ones(1, "f4")}, r"top_k must be i32\[tokens=1\], got f32\[1\]"),
        ({"top_k": None, "top_p": None}, "top_p must be a number, got None"),
        ({"top_k": None, "temperature": -1}, "temperature must be finite and not negative"),
        ({"min_p": 1.5}, "min_p must be from 0 to 1, got 1.5"),
        ({"min_p": np.ones(2, "f4")}, r"min_p must be f32\[tokens=1\], got f32\[2\]"),
        ({"repetition_penalty": 0}, "repetition_penalty must be finite and positive, got 0"),
        ({"presence_penalty": np.inf}, "presence_penalty must be finite, got inf"),
        ({"frequency_penalty": np.nan}, "frequency_penalty must be finite, got nan"),
        ({"frequency_penalty": 1}, "frequency_penalty needs history"),
        ({"repetition_penalty": np.ones(1, "f4")}, "repetition_penalty needs history"),
        ({"prompt_length": 1}, "prompt_length needs history"),
        ({"history": [1, 2]}, "history must be a .* array"),
        ({"history": VALUES}, r"history must be i64\|i32\[tokens=1, length=3\], got f32"),
        ({"history": IDS, "history_length": 4}, "history_length must be at most the 3 ids"),
        ({"history": IDS, "prompt_length": -1}, "prompt_length must be an integer from 0"),
        ({"logit_bias": {5: 1.0}}, r"logit_bias must be two arrays, \(ids, values\), got a dict"),
        ({"logit_bias": (IDS, VALUES[:, :2])}, r"logit_bias\[1\] must be f32\[tokens=1, length=3"),
        ({"banned_ids": np.zeros((2, 3), "i8")}, r"banned_ids must be i64\|i32\[tokens=1, "),
        ({"logprobs": 302}, "logprobs must be at most 1024, and the vocabulary size, got 302"),
        ({"history": IDS, "output": IDS[:, 2]}, "output is written .* overlaps history"),
        ({"exact_logprobs": "yes"}, "exact_logprobs must be True or False"),
        ({"logprobs": True}, "logprobs must be an integer"),
        ({"logprobs": 1, "exact_logprobs": 1}, "exact_logprobs must be True or False"),
    ],
)
def test_refusals(emulator, settings, message):
    head, generator = OutputHead(np.ones((common.ROWS, COLUMNS), BF16)), np.array([1, 0])
    with pytest.raises(mirgen.ArgumentError, match=f"^OutputHead.sample: {message}"):
        head.sample(np.ones(COLUMNS, BF16), **{"generator": generator} | settings)
    assert generator.tolist() == [1, 0]
