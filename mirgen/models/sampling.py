"""A call's sampling settings, and a checkpoint's defaults."""

import functools
import json
import math
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import attrs

from mirgen.errors import ArgumentError, FileError, os_errors
from mirgen.ops.head.settings import PENALTIES, checked_logprobs, checked_number
from mirgen.runtime.call import scalars

FRACTIONS = "temperature", "top_p", "min_p", *PENALTIES
# Keys of `generation_config.json` that would change the tokens, and the values that do not.
_NOT_APPLIED: dict[str, object] = {
    "num_beams": 1,
    "typical_p": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "top_h": None,
    "penalty_alpha": 0,
    "dola_layers": None,
    "guidance_scale": 1,
    "no_repeat_ngram_size": 0,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "min_length": 0,
    "min_new_tokens": 0,
    "exponential_decay_length_penalty": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "force_words_ids": [],
    "bad_words_ids": [],
    "begin_suppress_tokens": [],
    "sequence_bias": [],
    "stop_strings": [],
    "token_healing": False,
    "watermarking_config": None,
}
_FILES = "generation_config.json", "config.json"


@attrs.frozen(kw_only=True)
class Sampling:
    """The defaults are those of Transformers. A `top_k` of 0 is the whole vocabulary."""

    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] = attrs.Factory(dict)
    banned_ids: tuple[int, ...] = ()
    logprobs: int | None = None

    def changed(self, owner: str, settings: Mapping[str, Any]) -> Self:
        """Return this with the settings that are not None, or refuse one by name."""
        given = {name: value for name, value in settings.items() if value is not None}
        return attrs.evolve(self, **{n: _checked(owner, n, value) for n, value in given.items()})

    def check_ids(self, owner: str, vocabulary: int) -> None:
        """Refuse what a vocabulary is too small for."""
        for name in ("logit_bias", "banned_ids"):
            if outside := [each for each in getattr(self, name) if not 0 <= each < vocabulary]:
                raise ArgumentError(
                    f"{owner}: {name} has the id {outside[0]}, outside the vocabulary of 0 to "
                    f"{vocabulary - 1}"
                )
        if sum(bias == -math.inf for bias in self.biases.values()) == vocabulary:
            raise ArgumentError(f"{owner}: banned_ids and logit_bias leave no id to draw")
        if self.logprobs is not None:
            checked_logprobs(owner, self.logprobs, vocabulary)

    @property
    def is_greedy(self) -> bool:
        return not (self.temperature and self.top_p) or self.top_k == 1

    @property
    def penalizes(self) -> bool:
        return self.repetition_penalty != 1 or bool(self.presence_penalty or self.frequency_penalty)

    @functools.cached_property
    def biases(self) -> dict[int, float]:
        """Those of `logit_bias`, and -inf for each banned id."""
        return {**self.logit_bias, **dict.fromkeys(self.banned_ids, -math.inf)}


def _checked(owner: str, name: str, value: Any) -> Any:
    if name in FRACTIONS:
        return checked_number(owner, name, value)
    if name == "banned_ids":
        return token_ids(owner, name, value)
    if name != "logit_bias":
        return scalars.converter(owner, name, "u32")(value)
    if not isinstance(value, Mapping):
        raise ArgumentError(f"{owner}: {name} must be a dict from ids to numbers, got {value!r}")
    biases = [*map(scalars.converter(owner, f"each value of {name}", "f32"), value.values())]
    if wrong := [bias for bias in biases if not bias < math.inf]:
        raise ArgumentError(f"{owner}: each value of {name} must be finite or -inf, got {wrong[0]}")
    return dict(zip(token_ids(owner, f"{name}'s ids", [*value]), biases, strict=True))


class Defaults(NamedTuple):
    """What `generation_config.json` says or else, as in Transformers, `config.json`."""

    sampling: Sampling = Sampling()
    samples: bool = False
    end_tokens: tuple[int, ...] | None = None

    @classmethod
    def read(cls, folder: Path | None, vocabulary: int) -> Self:
        files = [folder / name for name in _FILES] if folder else []
        if not (file := next(filter(Path.is_file, files), None)):
            return cls()
        try:
            with os_errors():
                values = json.loads(file.read_bytes())
            if not isinstance(values, dict):
                raise ValueError("it does not hold an object")
        except ValueError as error:
            raise FileError(f"{file} cannot be read as JSON: {error}") from None
        # A setting that is null there is off, and only for top_k is that not the default too.
        settings = {name: values.get(name) for name in ("top_k", *FRACTIONS)}
        settings |= {"top_k": 0} if values.get("top_k", 1) in (None, -1) else {}
        try:
            banned = token_ids(str(file), "suppress_tokens", values.get("suppress_tokens") or ())
            # Transformers passes over an id that the model lacks.
            banned = tuple(each for each in banned if 0 <= each < vocabulary)
            sampling = Sampling(banned_ids=banned).changed(str(file), settings)
            # Those of config.json are the architecture's to read, since a text part has its own.
            ends = values.get("eos_token_id") if file == files[0] else None
            ends = None if ends is None else token_ids(str(file), "eos_token_id", ends)
        except ArgumentError as error:
            raise FileError(str(error)) from None
        if left := [key for key, off in _NOT_APPLIED.items() if values.get(key) not in (None, off)]:
            warnings.warn(f"mirgen does not apply {', '.join(left)} of {file}", stacklevel=4)
        return cls(sampling, bool(values.get("do_sample")), ends)

    def with_settings(self, owner: str, settings: Mapping[str, Any]) -> Sampling:
        """Any setting that shapes a draw asks for one."""
        asked = any(settings.get(n) is not None for n in ("temperature", "top_k", "top_p", "min_p"))
        start = (
            self.sampling if self.samples or asked else attrs.evolve(self.sampling, temperature=0)
        )
        return start.changed(owner, settings)


def token_ids(owner: str, name: str, value: Any) -> tuple[int, ...]:
    """Return one id, or some, as a tuple."""
    value = value.tolist() if hasattr(value, "tolist") else value
    are_several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    convert = scalars.converter(owner, f"each of {name}", "i64")
    return tuple(map(convert, value if are_several else [value]))
