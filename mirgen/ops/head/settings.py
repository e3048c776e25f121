"""The settings of a draw: their ranges, and how the kernels take them."""

import math
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from mirgen import expect
from mirgen.errors import ArgumentError
from mirgen.ops.common import Batch, bits_of
from mirgen.ops.head.checks import MAX_K
from mirgen.runtime.call import scalars
from mirgen.runtime.call.shapes import broken_rule
from mirgen.runtime.device.libraries import short_name

OWNER = "OutputHead.sample"


class _Range(NamedTuple):
    low: float
    high: float
    wanted: str
    idle: float
    array: str


_MOST = sys.float_info.max
_RANGES = {
    "temperature": _Range(0, _MOST, "finite and not negative", 1.0, "temperatures"),
    "top_p": _Range(0, 1, "from 0 to 1", 1.0, "top_ps"),
    "min_p": _Range(0, 1, "from 0 to 1", 0.0, "min_ps"),
    "repetition_penalty": _Range(
        math.ulp(0), _MOST, "finite and positive", 1.0, "repetition_penalties"
    ),
    "presence_penalty": _Range(-_MOST, _MOST, "finite", 0.0, "presence_penalties"),
    "frequency_penalty": _Range(-_MOST, _MOST, "finite", 0.0, "frequency_penalties"),
}
PENALTIES = "repetition_penalty", "presence_penalty", "frequency_penalty"


class Settings(NamedTuple):
    """The arguments of `OutputHead.sample`, with its `logit_bias` in two."""

    temperature: Any = 1.0
    top_k: Any = 50
    top_p: Any = 1.0
    generator: Any = None
    mask: Any = None
    min_p: Any = None
    repetition_penalty: Any = None
    presence_penalty: Any = None
    frequency_penalty: Any = None
    history: Any = None
    history_length: Any = None
    prompt_length: Any = None
    bias_ids: Any = None
    bias_values: Any = None
    banned_ids: Any = None
    logprobs: Any = None
    exact_logprobs: Any = False


def is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and getattr(value, "ndim", 1) > 0


def checked_number(owner: str, name: str, value: Any) -> float:
    """Return a setting that is a fraction, or refuse it by name."""
    low, high, wanted, *_ = _RANGES[name]
    number: float = scalars.converter(owner, name, "f32")(value)
    if not low <= number <= high:
        raise ArgumentError(f"{owner}: {name} must be {wanted}, got {value!r}")
    return number


def checked_top_k(top_k: Any) -> int:
    """Return a `top_k` that is a number, or refuse it."""
    if (top_k := scalars.converter(OWNER, "top_k", "dim")(top_k)) > MAX_K:
        rule = f"top_k is at most {MAX_K}."
        raise broken_rule(OWNER, rule, f"top_k <= {MAX_K}", {"top_k": top_k})
    return int(top_k)


def checked_logprobs(owner: str, logprobs: Any, vocabulary: int) -> int:
    """Return how many of the best ids are to have log-probabilities, or refuse."""
    if (count := int(scalars.converter(owner, "logprobs", "u32")(logprobs))) > min(
        MAX_K, vocabulary
    ):
        most = f"at most {MAX_K}, and the vocabulary size"
        raise ArgumentError(f"{owner}: logprobs must be {most}, got {count}")
    return count


def require_generator(generator: Any, is_greedy: bool) -> None:
    if generator is None and not is_greedy:
        raise ArgumentError(
            f"{OWNER}: generator (i64|u64[2]) must be given when temperature is not 0"
        )


class Checked:
    """Inside a program, the settings of a batch as the arguments of `Draw` and `ScoreSurvey`.

    Attributes:
        top_k: A number, of which 0 is the whole vocabulary, or None for an array.
        logprobs: None, or for how many of the best ids.
        needs_all: Whether a pass needs all exact logits, or None if only the device can tell.
    """

    def __init__(self, batch: Batch, vocabulary: int, given: Settings) -> None:
        self._batch = batch
        # The arguments of `prepare` and of the survey. Their arrays have a row for each token.
        self._rules: dict[str, Any] = {}
        self._lists: dict[str, Any] = {}
        for name, limits in _RANGES.items():
            value = getattr(given, name)
            if is_array(value):
                self._rules[limits.array] = batch.rows(name, value, "f32")
            elif value is None and name not in ("temperature", "top_p"):
                self._rules[name] = limits.idle
            else:
                self._rules[name] = checked_number(OWNER, name, value)
        is_greedy = self._rules.get("temperature") == 0
        self._take_top_k(given.top_k, is_greedy)
        self._take_history(given)
        self._take_lists(given, vocabulary)
        require_generator(given.generator, is_greedy)
        self._take_generator(given.generator)
        self.logprobs = given.logprobs
        if self.logprobs is not None:
            self.logprobs = checked_logprobs(OWNER, self.logprobs, vocabulary)
        is_exact = scalars.converter(OWNER, "exact_logprobs", "bool")(given.exact_logprobs)
        self.needs_all = self._needs_all(is_exact)

    def _take_top_k(self, top_k: Any, is_greedy: bool) -> None:
        self.top_k: int | None = None
        if is_array(top_k):
            self._rules["top_ks"] = self._batch.rows("top_k", top_k, "i32")
        else:
            self.top_k = 0 if top_k is None else checked_top_k(top_k)
        self.top_k = 1 if is_greedy else self.top_k
        self._rules["top_k"] = self.top_k or 0

    def _needs_all(self, exact_logprobs: bool) -> bool | None:
        if exact_logprobs and self.logprobs is not None:
            return True
        if self.top_k:
            return False
        if self.top_k == 0 and "top_p" in self._rules:
            return bool(0 < self._rules["top_p"] < 1)
        # Else a token's log-probabilities would depend on what its neighbours need.
        return None if self.logprobs is None else True

    def _take_history(self, given: Settings) -> None:
        if given.history is None:
            acting = [name for name in PENALTIES if self._rules.get(name) != _RANGES[name].idle]
            lengths = ("history_length", "prompt_length")
            if needy := acting + [name for name in lengths if getattr(given, name) is not None]:
                raise ArgumentError(
                    f"{OWNER}: {needy[0]} needs history (i64|i32[tokens, length]), the ids so far"
                )
            return
        width = self._take_ids("history", given.history, "history", "width", "history_words")
        for name, default in (("history_length", width), ("prompt_length", 0)):
            if is_array(length := getattr(given, name)):
                self._lists[f"{name}s"] = self._batch.rows(name, length, "i32")
                continue
            length = default if length is None else scalars.converter(OWNER, name, "u32")(length)
            if length > width:
                raise ArgumentError(
                    f"{OWNER}: {name} must be at most the {width} ids of history, got {length}"
                )
            self._lists[name] = length

    def _take_lists(self, given: Settings, vocabulary: int) -> None:
        batch, lists = self._batch, self._lists
        lists["mask"] = batch.optional("mask", given.mask, "bool", 1, output_features=vocabulary)
        if given.banned_ids is not None:
            self._take_ids("banned_ids", given.banned_ids, "banned_ids", "bans", "ban_words")
        if (ids := given.bias_ids) is None:
            return
        if count := self._take_ids("logit_bias[0]", ids, "bias_ids", "biases", "bias_words"):
            values = batch.rows("logit_bias[1]", given.bias_values, "f32", 1, length=count)
            lists["bias_values"] = values

    def _take_ids(self, name: str, ids: Any, buffer: str, count: str, words: str) -> int:
        """The last three are the survey's names for a list, its length and the words of an id."""
        if is_array(ids) and ids.shape[-1] == 0:
            return 0
        ids = self._batch.rows(name, ids, "i64|i32", 1, length=None)
        length, each = int(ids.shape[1]), 2 if short_name(ids.dtype) == "i64" else 1
        self._lists |= {buffer: bits_of(ids, "u32"), count: length, words: each}
        return length

    def _take_generator(self, generator: Any) -> None:
        self._shared = None
        if getattr(generator, "ndim", 1) == 2:
            rows = self._batch.rows("generator", generator, "i64|u64", **{"": 2})
            self._rules["generator"] = bits_of(rows, "u64")
        elif generator is not None:
            self._shared = bits_of(expect("generator", generator, "i64|u64", {"": 2}), "u64")

    def passes(self, most: int, *outputs: Any) -> Iterator[tuple[Any, ...]]:
        """Yield `x`, the arguments of `prepare`, those of the survey, and the outputs."""
        groups = self._rules, self._lists
        names = [[name for name, value in each.items() if is_array(value)] for each in groups]
        arrays = [each[name] for each, own in zip(groups, names, strict=True) for name in own]
        for x, *rest in self._batch.passes(most, *arrays, *outputs):
            rules, lists = (
                each | {name: rest.pop(0) for name in own}
                for each, own in zip(groups, names, strict=True)
            )
            if "generator" in rules:
                rules["generators"] = len(x)
            yield x, {"generator": self._shared} | rules, lists, *rest
