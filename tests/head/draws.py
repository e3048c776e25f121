"""Batches of random settings, as `sample` takes them and as the reference does."""

import attrs
import numpy as np

from mirgen.ops.head import draw_references as reference

# Two chunks, of which the second is ragged.
ROWS, COLUMNS = 4200, 64
PENALTIES = "repetition_penalty", "presence_penalty", "frequency_penalty"


@attrs.define
class Row:
    """The settings of one token."""

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    prompt: list = attrs.Factory(list)
    new: list = attrs.Factory(list)
    logit_bias: dict = attrs.Factory(dict)
    banned_ids: list = attrs.Factory(list)
    generator: tuple = (1, 0)

    @classmethod
    def at_random(cls, random, logits, **fixed):
        """Its lists are of the best ids, for the most part, so that they matter."""
        pool = np.r_[np.argsort(-logits)[:30], random.integers(len(logits), size=30)]
        numbers = {
            "temperature": [0, 0.3, 1, 1, 2, 9],
            "top_p": [1, 1, 0.95, 0.6, 0.2],
            "min_p": [0, 0, 0.01, 0.3],
            "repetition_penalty": [1, 1.4, 0.7],
            "presence_penalty": [0, 0.8, -2],
            "frequency_penalty": [0, 0.3, -0.4],
        }
        settings = {name: float(np.float32(random.choice(each))) for name, each in numbers.items()}
        for name, most in (("prompt", 20), ("new", 40), ("banned_ids", 5)):
            settings[name] = random.choice(pool, random.integers(most)).tolist()
        ids = random.choice(pool, random.integers(6)).tolist()
        settings["logit_bias"] = {id: float(random.integers(-12, 12)) / 4 for id in ids}
        settings["top_k"] = int(random.choice([0, 0, 1, 7, 100, 1024, 1500, 10**6]))
        settings["generator"] = tuple(random.integers(2**62, size=2).tolist())
        return cls(**settings | fixed)

    def scores(self, logits):
        names = *PENALTIES, "prompt", "new", "logit_bias", "banned_ids"
        return reference.scores(logits, **{name: getattr(self, name) for name in names})

    def chances(self, logits):
        cuts = self.temperature, self.top_k, self.top_p, self.min_p
        return reference.probabilities(self.scores(logits), *cuts)

    def draw(self, chances, logits):
        ranked = self.scores(logits) if 0 < self.top_k <= 1024 else None
        return reference.draw(chances, *self.generator, ranked)


def padded(lists, filler=-1):
    width = max(map(len, lists)) + 1
    return [[*each, *[filler] * (width - len(each))] for each in lists]


def arguments(device, rows, ids="i64", **numbers):
    """Every setting is an array, but for `numbers`. Past its length, a history has real ids."""

    def column(name, dtype):
        return device.array([getattr(row, name) for row in rows], dtype)

    fractions = "temperature", "top_p", "min_p", *PENALTIES
    return {
        **{name: column(name, "f32") for name in fractions},
        "top_k": column("top_k", "i32"),
        "generator": column("generator", "i64"),
        "history": device.array(padded([row.prompt + row.new for row in rows], 0), ids),
        "history_length": device.array([len(row.prompt + row.new) for row in rows], "i32"),
        "prompt_length": device.array([len(row.prompt) for row in rows], "i32"),
        "banned_ids": device.array(padded([row.banned_ids for row in rows]), ids),
        "logit_bias": (
            device.array(padded([[*row.logit_bias] for row in rows]), ids),
            device.array(padded([[*row.logit_bias.values()] for row in rows], 99), "f32"),
        ),
    } | numbers


def exact_logits(device, head, x):
    return device.numpy(head.logits(x, device.poisoned((len(x), head.output_features), "f32")))


def expected_draws(rows, logits):
    return [row.draw(row.chances(own), own) for row, own in zip(rows, logits, strict=True)]
