"""`mirgen generate` and `mirgen chat`, in processes of their own."""

import io
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import mirgen
from mirgen.cli.generate import _next_line
from mirgen.cli.speaker import _Pen
from mirgen.models import Token
from mirgen.models.architectures import describe
from tests.kernels.data import BF16
from tests.models.tiny import write_tokenizer
from tests.models.twins import TINY
from tests.projects import environment, refusal


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A checkpoint that writes only printable ASCII, and so never ends a reply."""
    folder, random = tmp_path_factory.mktemp("my modèl"), np.random.default_rng(0)
    config = TINY | {"model_type": "llama", "max_position_embeddings": 4000}
    architecture, tensors = describe(config), {}
    for role in architecture.roles():
        name = "lm_head" if role.kind == "head" else f"model.{architecture.places(role)[0]}"
        values = random.normal(size=role.shape) / (1 if role.kind == "vector" else 8)
        values[94:] *= role.kind != "head"
        tensors[name.removesuffix(".weight") + ".weight"] = values.astype(BF16)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return write_tokenizer(folder)


def start(*arguments, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-m", "mirgen", *map(str, arguments)]
    return subprocess.Popen(command, env=environment(), **pipes | options)


def finish(process, given=b""):
    out, err = (each.decode() for each in process.communicate(given, timeout=250))
    assert "Traceback" not in err and "Exception" not in err, err
    return process.returncode, out, err


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.slow
def test_generate_prints_only_the_answer(device, folder):
    options = "--system s --max-new-tokens 5 --temperature 0.5 --top-k 4 --seed 1"
    options += " --logit-bias 9=9 --logit-bias 8=9 --ban 8 --presence-penalty 9"
    options = options.split() + ["--emulate"] * (device.name == "emulator")
    code, out, err = finish(start("generate", folder, "-", *options), b"\xef\xbb\xbfa\r\n")
    chat = [{"role": "system", "content": "s"}, user("a\n")]
    model = mirgen.models.load(folder)
    settings = {"logit_bias": {9: 9}, "banned_ids": 8, "presence_penalty": 9, "seed": 1}
    reply = model.generate(chat, max_new_tokens=5, temperature=0.5, top_k=4, **settings)
    assert (code, out, len(out)) == (0, reply["content"] + "\n", 6), err
    assert (
        "PyTorch" not in err
        and "5 tokens" in err
        and "tokens a second; --max-new-tokens was reached" in err
    )


@pytest.mark.slow
def test_a_chat_goes_on_past_a_full_context(folder):
    chat = start("chat", folder, "--emulate", "--context", 16, "--max-new-tokens", 4)
    code, out, err = finish(chat, b"a\r\n\nb\n\xff\n/clear\na")
    first, second, again = out.splitlines()
    assert (code, len(first), len(second), again) == (0, 4, 2, first), err
    assert "the context is full" in err and "The context of 16 tokens has no room" in err


@pytest.mark.slow
def test_ctrl_c_a_broken_pipe_and_no_stdin(folder):
    chat = start("chat", folder, "--emulate")
    chat.stdin.write(b"a\n"), chat.stdin.flush()
    assert chat.stdout.read(2)
    chat.send_signal(signal.SIGINT)
    code, _, err = finish(chat)
    assert code == 0 and "interrupted" in err

    piped = start("generate", folder, "a", "--raw", "--emulate")
    assert piped.stdout.read(1)
    piped.stdout.close()
    assert piped.wait(250) == 1 and b"rror" not in piped.stderr.read()
    piped.stdin.close(), piped.stderr.close()

    assert finish(start("chat", folder, "--emulate", preexec_fn=lambda: os.close(0)))[0] == 0


@pytest.mark.slow
def test_refusals(folder):
    message = refusal("generate", "./absent", "a", "--top-p", 2)
    assert "top_p must be from 0 to 1" in message
    assert "must be like 1234=-2.5" in refusal("chat", "./absent", "--logit-bias", "7")
    with mirgen.emulate(), pytest.raises(mirgen.ArgumentError, match="limit of 4000 tokens"):
        mirgen.models.load(folder, context=4001)


def test_a_chat_s_prompt_stays_out_of_a_redirected_or_closed_stdout(capsys, monkeypatch):
    class Typed(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdin", Typed("a\n\n"))
    assert [_next_line() for _ in range(3)] == ["a", "", None]
    assert capsys.readouterr() == ("", "> > > \n")
    with monkeypatch.context() as patches:
        patches.setattr(sys, "stdin", io.StringIO("b"))
        patches.setattr(sys, "stdout", None)
        assert [_next_line() for _ in range(2)] == ["b", None]


def test_reasoning_goes_to_stderr(capsys):
    pen = _Pen()
    for text, reasoning in [("", "[b]Hm"), ("Yes", "."), ("!", "")]:
        pen.write(Token(0, 0, text, reasoning))
    pen.end_line()
    assert capsys.readouterr() == ("Yes!\n", "Reasoning: [b]Hm.\n")
