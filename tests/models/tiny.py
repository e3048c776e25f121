"""A tiny Llama with random weights, and a check of what it generates."""

import json

import numpy as np
import pytest

from mirgen.models.model import Model
from mirgen.models.network import Dense, Layer, Network
from mirgen.models.parts import Parts
from mirgen.ops import Attention, Linear, OutputHead, RmsNorm, Rotary
from mirgen.runtime.device.place import to_host
from tests.kernels.data import BF16

VOCABULARY, HIDDEN = 301, 64


def tiny_model(device, head=lambda weight: OutputHead(weight, "bf16"), context=96, **parts):
    """Its attention is sharp and weighs much, so that a wrong key changes the next token."""
    random = np.random.default_rng(0)

    def array(*shape, scale=1.0):
        return device.array((random.normal(size=shape) * scale * HIDDEN**-0.5).astype(BF16))

    def norm():
        return RmsNorm(array(HIDDEN), offset=1)

    def layer():
        projections = (Linear(array(rows, HIDDEN, scale=1.5)) for rows in (64, 32, 32, 64))
        feed = Dense(*(Linear(array(HIDDEN, HIDDEN)) for _ in range(3)), "silu")
        return Layer(norm(), *projections, Rotary(32), Attention(), norm(), feed)

    network = Network(array(VOCABULARY, HIDDEN, scale=6), (layer(), layer()), norm())
    made = head(array(VOCABULARY, HIDDEN, scale=2))
    sizes = {"vocabulary": VOCABULARY, "context": context}
    return Model(Parts(network=network, head=made, name="tiny", **sizes, **parts))


def prompts_of(*lengths, seed=0):
    random = np.random.default_rng([seed, *lengths])
    return [random.integers(VOCABULARY, size=length).tolist() for length in lengths]


def logits_for(model, prompt, new):
    """Those that each new token was drawn from, by one pass over all of them."""
    return to_host(model.logits(prompt + new[:-1]))[len(prompt) - 1 :]


def assert_among_best(model, prompts, results, k=1):
    assert len(prompts) == len(results)
    for prompt, new in zip(prompts, results, strict=True):
        logits = logits_for(model, prompt, new)
        behind = np.sort(logits)[:, -k] - logits[np.arange(len(new)), new]
        assert behind.max() < 0.2, (prompt, new, behind.round(2))


TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'tool' %}{{ raise_exception('no') }}"
    "{% endif %}{{ m.role[0] }}{{ m.content }}</s>{% endfor %}a{{ opening }}"
)


def write_tokenizer(folder, *special, template=TEMPLATE, pieces=False):
    """Each byte is a token, and text starts with `<s>`. With `pieces`, it is as SentencePiece's."""
    tokenizers = pytest.importorskip("tokenizers")
    pytest.importorskip("transformers")
    decoders, splitters = tokenizers.decoders, tokenizers.pre_tokenizers
    if pieces:
        words = ["▁", *"ab", *(f"<0x{byte:02X}>" for byte in range(256))]
    else:
        words = sorted(splitters.ByteLevel.alphabet())
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=pieces))
    if pieces:
        tokenizer.pre_tokenizer = splitters.Metaspace(prepend_scheme="never")
        steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
        tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    else:
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            splitters.ByteLevel(False),
            decoders.ByteLevel(),
        )
    tokenizer.add_special_tokens(["<s>", "</s>", *special])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", len(words))]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder
