"""Sampling settings, a checkpoint's defaults, and the draw from all logits."""

import json

import numpy as np
import pytest

from mirgen import FileError
from mirgen.models.cache import Sequence
from mirgen.models.sampling import Defaults, Sampling


def dense(sampling, logits, sequence):
    ids, chances = sampling.probabilities(logits, sequence)
    return np.bincount(ids, chances, len(logits))


def test_the_chances_are_those_of_transformers(torch, random):
    processors = pytest.importorskip("transformers.generation.logits_process")
    for _ in range(200):
        sampling = Sampling(
            temperature=random.uniform(0.2, 2),
            top_k=int(random.choice([0, 3, 40, 500])),
            top_p=random.choice([1, 0.9, 0.3, 0]),
            min_p=random.choice([0, 0.05, 0.5]),
            repetition_penalty=random.choice([1, 1.3, 0.8]),
        )
        logits, history = 3 * random.standard_normal(200, "f4"), random.integers(200, size=60)
        scores = torch.tensor(logits[None], dtype=torch.float64)
        for processor in (
            processors.RepetitionPenaltyLogitsProcessor(float(sampling.repetition_penalty)),
            processors.TemperatureLogitsWarper(sampling.temperature),
            processors.TopKLogitsWarper(sampling.top_k or 200),
            processors.TopPLogitsWarper(sampling.top_p),
            processors.MinPLogitsWarper(sampling.min_p),
        ):
            scores = processor(torch.tensor(history[None]), scores)
        ours = dense(sampling, logits, Sequence(history.tolist()))
        np.testing.assert_allclose(ours, scores.softmax(-1)[0], atol=1e-9, err_msg=str(sampling))


def test_presence_and_frequency_count_only_new_tokens():
    sequence = Sequence([0])
    for token in (1, 2, 2):
        sequence.append(token)
    sampling = Sampling(repetition_penalty=2, presence_penalty=0.5, frequency_penalty=0.25)
    expected = np.exp([1, 0.25, 0, 2])
    np.testing.assert_allclose(
        dense(sampling, np.full(4, 2.0), sequence), expected / expected.sum()
    )


def test_draws_follow_the_chances_and_need_a_number(random):
    sampling, logits = Sampling(top_k=0), np.array([0, np.nan, np.log(3), -np.inf])
    draws = [sampling.draw(logits, Sequence([0]), random) for _ in range(2000)]
    assert {*draws} == {0, 2} and abs(draws.count(2) - 1500) < 80
    assert sampling.draw(np.full(3, np.nan), Sequence([0]), random) == -1


@pytest.mark.parametrize(
    ("config", "given", "temperature", "shortlist"),
    [
        (None, {}, 0, 1),
        (None, {"top_p": 0.5}, 1, 50),
        ({"temperature": 0.5}, {}, 0, 1),
        ({"do_sample": True, "temperature": 0.5, "top_k": 20}, {}, 0.5, 20),
        ({"do_sample": True, "top_k": 20}, {"temperature": 0, "min_p": 0.1}, 0, 1),
        ({"do_sample": True, "top_k": None}, {}, 1, None),
        ({"do_sample": True}, {"top_k": 2000}, 1, None),
        ({"do_sample": True, "min_p": 0.1}, {}, 1, None),
        ({"repetition_penalty": 1.1}, {}, 0, None),
        ({"repetition_penalty": 1.1}, {"repetition_penalty": 1}, 0, 1),
    ],
)
def test_a_checkpoint_s_defaults(tmp_path, config, given, temperature, shortlist):
    if config:
        (tmp_path / "generation_config.json").write_text(json.dumps(config), "utf-8-sig")
    sampling = Defaults.read(tmp_path).with_settings("test", given)
    assert (sampling.temperature, sampling.shortlist) == (temperature, shortlist)


def test_a_generation_config_that_cannot_be_followed(tmp_path):
    file = tmp_path / "generation_config.json"
    for text, message in [
        ("{", "cannot be read as JSON"),
        ("[]", "does not hold an object"),
        ('{"top_p": 7}', "top_p must be from 0 to 1"),
        ('{"eos_token_id": "x"}', "eos_token_id must be an integer"),
    ]:
        file.write_text(text)
        with pytest.raises(FileError, match=message):
            Defaults.read(tmp_path)
    file.write_text('{"num_beams": 4, "typical_p": 1.0, "eos_token_id": [7, 8]}')
    with pytest.warns(UserWarning, match="does not apply num_beams of"):
        assert Defaults.read(tmp_path).end_tokens == (7, 8)
