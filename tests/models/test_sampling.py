"""Sampling settings, a checkpoint's defaults, and the end of a step that each takes."""

import inspect
import json
import math
import re

import attrs
import pytest

from mirgen import ArgumentError, FileError
from mirgen.models.head import Best
from mirgen.models.sampling import Defaults, Sampling
from mirgen.testing import Device
from tests.models.tiny import tiny_model

ALL_LOGITS = None


@pytest.fixture(scope="module")
def head():
    with Device("emulator") as device:
        return tiny_model(device)._head


@pytest.mark.parametrize(
    ("config", "given", "temperature", "k"),
    [
        (None, {}, 0, Best),
        (None, {"top_p": 0.5}, 1, 50),
        ({"temperature": 0.5}, {}, 0, Best),
        ({"do_sample": True, "temperature": 0.5, "top_k": 20}, {}, 0.5, 20),
        ({"do_sample": True, "top_k": 20}, {"temperature": 0, "min_p": 0.1}, 0, Best),
        ({"do_sample": True, "top_k": None}, {"min_p": 0.1}, 1, 0),
        ({"do_sample": True, "top_k": None}, {"top_p": 0.9}, 1, ALL_LOGITS),
        ({"do_sample": True}, {"top_k": 2000}, 1, ALL_LOGITS),
        ({"do_sample": True, "min_p": 0.1, "top_p": 0.8, "repetition_penalty": 1.1}, {}, 1, 50),
        ({"repetition_penalty": 1.1}, {}, 0, 1),
        ({"suppress_tokens": [3]}, {}, 0, 1),
        ({"repetition_penalty": 1.1}, {"repetition_penalty": 1}, 0, Best),
    ],
)
def test_a_checkpoint_s_defaults(tmp_path, head, config, given, temperature, k):
    if config:
        (tmp_path / "generation_config.json").write_text(json.dumps(config), "utf-8-sig")
    sampling = Defaults.read(tmp_path, 301).with_settings("test", given)
    finish = head.finish(sampling, 1)
    assert (sampling.temperature, getattr(finish, "top_k", type(finish))) == (temperature, k)


def test_other_values_need_no_other_trace(head):
    def finish(**settings):
        return head.finish(Defaults().with_settings("test", settings), 2)

    first = finish(temperature=2, repetition_penalty=2, banned_ids=[1, 2, 3])
    assert first == finish(min_p=0.1, presence_penalty=1, logit_bias=dict.fromkeys(range(4), 1))


def test_a_ban_outweighs_a_bias():
    settings = {"logit_bias": {1: 5, 2: 5}, "banned_ids": 2}
    assert Defaults().with_settings("test", settings).biases == {1: 5, 2: -math.inf}


def test_config_json_counts_only_without_a_generation_config(tmp_path):
    settings = {"do_sample": True, "top_k": 7, "suppress_tokens": [-1, 300, 301], "eos_token_id": 4}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    assert Defaults.read(tmp_path, 301) == (Sampling(top_k=7, banned_ids=(300,)), True, None)
    (tmp_path / "generation_config.json").write_text("{}")
    assert Defaults.read(tmp_path, 301) == Defaults()


def test_ids_come_from_any_iterable_but_text():
    def banned(ids):
        return Defaults().with_settings("test", {"banned_ids": ids}).banned_ids

    assert banned({5: 0, 2: 0}.keys()) == banned(int(each) for each in "52") == (5, 2)
    for wrong in ("52", b"52", {5: -1.0}):
        with pytest.raises(ArgumentError, match="each of banned_ids must be an integer"):
            banned(wrong)


def test_each_setting_of_transformers_processors_is_applied_or_warned_of(tmp_path, torch):
    mixin = pytest.importorskip("transformers").GenerationMixin
    read = re.findall(
        r"generation_config\.([a-z]\w+)", inspect.getsource(mixin._get_logits_processor)
    )
    applied = {*attrs.fields_dict(Sampling), "do_sample", "suppress_tokens"}
    harmless = {"max_length", "num_return_sequences", "remove_invalid_values", "renormalize_logits"}
    others = set(read) - applied - harmless - {"use_cache"}
    assert {"min_length", "top_h"} < others
    for key in others:
        (tmp_path / "generation_config.json").write_text(json.dumps({key: 2}))
        with pytest.warns(UserWarning, match=f"does not apply {key} of"):
            Defaults.read(tmp_path, 301)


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
            Defaults.read(tmp_path, 301)
    file.write_text('{"num_beams": 4, "typical_p": 1.0, "eos_token_id": [7, 8]}')
    with pytest.warns(UserWarning, match="does not apply num_beams of"):
        assert Defaults.read(tmp_path, 301).end_tokens == (7, 8)
