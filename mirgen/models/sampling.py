"""A call's sampling settings, a checkpoint's defaults, and the draw from all logits."""

import json
import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import attrs
import numpy as np

from mirgen.errors import ArgumentError, FileError, os_errors
from mirgen.models.cache import Sequence
from mirgen.ops.head.checks import MAX_K
from mirgen.ops.references import Array
from mirgen.runtime.call import scalars

_RANGES = {
    "temperature": (0.0, math.inf, "finite and not negative"),
    "top_p": (0.0, 1.0, "from 0 to 1"),
    "min_p": (0.0, 1.0, "from 0 to 1"),
    "repetition_penalty": (math.ulp(0), math.inf, "finite and positive"),
    "presence_penalty": (-math.inf, math.inf, "finite"),
    "frequency_penalty": (-math.inf, math.inf, "finite"),
}
# Keys of `generation_config.json` that would change the tokens, and the values that do not.
_NOT_APPLIED = {
    "num_beams": 1,
    "typical_p": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "no_repeat_ngram_size": 0,
    "min_new_tokens": 0,
    "bad_words_ids": [],
    "suppress_tokens": [],
    "begin_suppress_tokens": [],
    "sequence_bias": [],
}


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

    def changed(self, owner: str, settings: Mapping[str, Any]) -> Self:
        """Return this with the settings that are not None, or refuse one by name."""
        given = {name: value for name, value in settings.items() if value is not None}
        for name, value in given.items():
            if name == "top_k":
                given[name] = scalars.converter(owner, name, "u32")(value)
                continue
            low, high, wanted = _RANGES[name]
            number = given[name] = scalars.converter(owner, name, "f32")(value)
            if not (low <= number <= high and math.isfinite(number)):
                raise ArgumentError(f"{owner}: {name} must be {wanted}, got {value!r}")
        return attrs.evolve(self, **given)

    @property
    def shortlist(self) -> int | None:
        """The k with which the head's kernels serve these settings, or None if they cannot."""
        if self.repetition_penalty != 1 or self.presence_penalty or self.frequency_penalty:
            return None
        if not self.temperature or self.top_k == 1:
            return 1
        return self.top_k if 0 < self.top_k <= MAX_K and not self.min_p else None

    def probabilities(self, logits: Array, sequence: Sequence) -> tuple[Array, Array]:
        """Return the ids that may follow, and their chances. The order is Transformers'."""
        scores = np.where(np.isnan(logits), -np.inf, logits).astype(np.float64)
        if (penalty := self.repetition_penalty) != 1:
            seen = scores[ids := np.array(sequence.ids)]
            scores[ids] = np.where(seen < 0, seen * penalty, seen / penalty)
        if self.presence_penalty or self.frequency_penalty:
            new = np.array(sequence.ids[sequence.prompt_length :], np.int64)
            ids, counts = np.unique(new, return_counts=True)
            scores[ids] -= self.presence_penalty + self.frequency_penalty * counts
        best = scores.argmax()
        if not (self.temperature and np.isfinite(scores[best])):
            return np.array([best if scores[best] > -np.inf else -1]), np.ones(1)
        ids = np.arange(len(scores))
        if 0 < self.top_k < len(scores):
            ids = np.flatnonzero(scores >= np.partition(scores, -self.top_k)[-self.top_k])
        weights = np.exp((scores[ids] - scores[best]) / self.temperature)
        least = self.min_p
        if self.top_p < 1:
            descending = np.sort(weights)[::-1]
            sums = descending.cumsum()
            least = max(least, descending[np.searchsorted(sums, self.top_p * sums[-1])])
        kept = (weights >= least) & (weights > 0)
        return ids[kept], weights[kept] / weights[kept].sum()

    def draw(self, logits: Array, sequence: Sequence, random: np.random.Generator) -> int:
        """Return the next id, on the host. It is -1 if no logit is a number."""
        ids, chances = self.probabilities(logits, sequence)
        return int(ids[np.searchsorted(chances.cumsum()[:-1], random.random(), "right")])


class Defaults(NamedTuple):
    """What `generation_config.json` says. Without it, a model is greedy."""

    sampling: Sampling = Sampling()
    samples: bool = False
    end_tokens: tuple[int, ...] | None = None

    @classmethod
    def read(cls, folder: Path | None) -> Self:
        if folder is None or not (file := folder / "generation_config.json").is_file():
            return cls()
        try:
            with os_errors():
                values = json.loads(file.read_bytes())
            if not isinstance(values, dict):
                raise ValueError("it does not hold an object")
        except ValueError as error:
            raise FileError(f"{file} cannot be read as JSON: {error}") from None
        # A setting that is null there is off, and only for top_k is that not the default too.
        settings = {name: values.get(name) for name in attrs.fields_dict(Sampling)}
        settings |= {"top_k": 0} if values.get("top_k", 1) in (None, -1) else {}
        try:
            sampling = Sampling().changed(str(file), settings)
            ends = values.get("eos_token_id")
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
    several = value if isinstance(value, list | tuple | set | frozenset) else [value]
    return tuple(map(scalars.converter(owner, f"each of {name}", "i64"), several))
