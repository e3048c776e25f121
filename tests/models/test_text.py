"""Text and chats on their way to ids, and replies on their way back."""

import types

import pytest

from mirgen import ArgumentError, FileError
from mirgen.models import engine
from mirgen.models.reply import Reply
from mirgen.models.text import Text
from mirgen.testing import Device
from tests.models.tiny import tiny_model, write_tokenizer

HARMONY = "<|channel|>", "<|message|>", "<|end|>", "<|start|>", "<|constrain|>"
BOS, EOS = 256, 257


def text_in(folder, *special, **options):
    write_tokenizer(folder, *special, **options)
    return Text(types.SimpleNamespace(name="tiny", folder=folder, fetch_tokenizer=lambda: None))


def pieces(text, new, *, prompt="a", is_chat=True, stop=()):
    """Return the answer's and the reasoning's pieces, up to a stop."""
    reply, ids, found = (
        Reply(text, text.encode("", prompt), is_chat, stop),
        text.encode("", new),
        [],
    )
    for index, token in enumerate(ids[1:], 2):
        found.append(reply.take(token, index == len(ids)))
        if reply.has_stopped:
            break
    return [[part for part in parts if part] for parts in zip(*found, strict=True)]


def joined(*arguments, **options):
    return tuple(map("".join, pieces(*arguments, **options)))


@pytest.mark.parametrize("like_sentencepiece", [False, True])
def test_characters_come_whole_and_spaces_are_kept(tmp_path, like_sentencepiece):
    text = text_in(tmp_path, pieces=like_sentencepiece)
    assert pieces(text, " é😀<s> b", is_chat=False)[0] == [" ", "é", "😀", " ", "b"]
    reply, (_, lead, _) = Reply(text, [0], False, ()), text.encode("", "é")
    assert [reply.take(lead, False), reply.take(None, True)] == [("", ""), ("\ufffd", "")]


def test_stop_strings_span_tokens_and_are_left_out(tmp_path):
    text = text_in(tmp_path)
    assert pieces(text, "aab aaé!x", stop=["aé!", "x"])[0] == ["a", "ab", " ", "a"]
    assert joined(text, "one ab", stop=["abc"]) == ("one ab", "")
    assert joined(text, "xabc", stop=["bc", "abc"]) == ("x", "")


@pytest.mark.parametrize("special", [(), ("<think>", "</think>")])
def test_thinking_is_apart_from_the_answer(tmp_path, special):
    text, new = text_in(tmp_path, *special), "\n<think>\nx < y. é</think>\n\nYes. No"
    assert joined(text, new, stop=["."]) == ("Yes", "x < y. é")
    assert joined(text, "Hm</think> Yes", prompt="a<think>\n") == ("Yes", "Hm")
    assert joined(text, "Use <think>", prompt="a<think></think>") == ("Use <think>", "")
    assert joined(text, "<think>cut </thi") == ("", "cut </thi")
    assert joined(text, "<th") == ("<th", "")
    assert joined(text, "<think>") == ("", "")


def test_harmony_s_channels(tmp_path):
    new = (
        "<|channel|>analysis<|message|>Hm é<|end|><|start|>assistant<|channel|>commentary "
        "<|constrain|>json<|message|>Wait<|end|><|start|>assistant<|channel|>final<|message|>Yes"
    )
    assert joined(text_in(tmp_path, *HARMONY), new) == ("Wait\n\nYes", "Hm é")


def test_there_is_one_bos(tmp_path):
    text = text_in(tmp_path)
    chat = text.encode_chat("", [{"role": "user", "content": "é"}], {"opening": "!"})
    assert text.decode(chat, special=True) == "<s>ué</s>a!"
    assert text.encode("", "<s>a") == text.encode("", "a") == [BOS, *text.anchor]


def test_text_and_chats_through_a_model(device, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "CHUNK", 8)
    model, chat = (
        tiny_model(device, folder=write_tokenizer(tmp_path)),
        [{"role": "user", "content": "Hi"}],
    )
    prompts = [model.tokenizer.encode(text) for text in ("Hi", "uHi</s>a")]
    ids, text, message, same = model.generate(
        [prompts[0], "Hi", chat, prompts[1]], max_new_tokens=8
    )
    assert text == model.tokenizer.decode(ids, skip_special_tokens=True)
    content = model.tokenizer.decode(same, skip_special_tokens=True).lstrip()
    assert message == {"role": "assistant", "content": content}
    stop = next(each for each in text[1:] if each.isascii())
    tokens = list(model.generate(["Hi", prompts[0]], max_new_tokens=8, stop=stop, stream=True))
    assert "".join(token.text for token in tokens[::2]) == text.partition(stop)[0]
    assert [token.finish for token in tokens[-2:]] == ["stop", "stop"]
    assert model.generate("Hi", end_tokens=ids[0]) == ""


def test_what_is_missing_or_wrong_is_named(tmp_path):
    def refuse(kind, message, prompts, **settings):
        with Device("emulator") as device, pytest.raises(kind, match=message):
            tiny_model(device, folder=tmp_path).generate(prompts, **settings)

    chat = [{"role": "tool", "content": "a"}]
    refuse(FileError, "tiny has no tokenizer.json, so give it ids", "a")
    refuse(FileError, "tiny has no tokenizer.json", [[1]], stop="a")
    write_tokenizer(tmp_path)
    refuse(ArgumentError, "the chat template of tiny refuses these messages: no$", chat)
    refuse(ArgumentError, "the prompt is empty", "")
    refuse(ArgumentError, "not valid Unicode", "\udcff")
    write_tokenizer(tmp_path, template=None)
    refuse(ArgumentError, "tiny has no chat template", chat)
    (tmp_path / "tokenizer.json").write_text("{")
    refuse(FileError, "the tokenizer of tiny cannot be loaded", "a")


def test_a_chat_also_ends_at_the_tokenizer_s_end_token(tmp_path):
    (write_tokenizer(tmp_path) / "generation_config.json").write_text('{"eos_token_id": [3, 4]}')
    with Device("emulator") as device:
        model = tiny_model(device, folder=tmp_path, end_tokens=(5,))
    request = types.SimpleNamespace(ids=[1])
    ends = [
        model._ending(types.SimpleNamespace(kind=k), request, None, []) for k in ("ids", "chat")
    ]
    assert [each.tokens for each in ends] == [{3, 4}, {3, 4, EOS}]
