"""What a batch's draws read from the device, so that one graph serves any values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mirgen.models import card
from mirgen.models.sampling import FRACTIONS, Sampling
from mirgen.ops.head.settings import PENALTIES, Settings
from mirgen.runtime.device.place import Place

_MOST_TOP_K = 2**31 - 1


class Row(NamedTuple):
    """A sequence as its next draw sees it. That draw's counter is its number of new tokens."""

    ids: list[int]
    prompt_length: int
    seed: int


class Dials:
    """The settings of `size` rows, with room for `context` ids and `biases` biases each, or 0."""

    def __init__(self, place: Place, size: int, context: int, biases: int) -> None:
        self._place, self._size, self._biases = place, size, biases
        shapes = {"generator": ((size, 2), "u64"), "top_k": ((size,), "i32")}
        shapes |= {name: ((size,), "f32") for name in FRACTIONS if context or name not in PENALTIES}
        if context:
            shapes["history"] = (size, context), "i32"
            shapes |= dict.fromkeys(("history_length", "prompt_length"), ((size,), "i32"))
        if biases:
            shapes |= {"bias_ids": ((size, biases), "i32"), "bias_values": ((size, biases), "f32")}
        self._arrays = {name: place.empty(*form) for name, form in shapes.items()}
        self.set(Sampling(), [])  # Steps are warmed up before any call has set them.

    def settings(self, rows: int) -> Settings:
        """Inside a program, return those of the first rows."""
        return Settings(**{name: array[:rows] for name, array in self._arrays.items()})

    def set(self, sampling: Sampling, rows: Sequence[Row]) -> None:
        """Set the draws that follow. Idle rows are greedy, which costs least."""
        idle = self._size - len(rows)
        for name in FRACTIONS:
            self._put(name, [getattr(sampling, name)] * len(rows) + [0] * idle, np.float32)
        self._put("top_k", [min(sampling.top_k, _MOST_TOP_K)] * self._size, np.int32)
        generators = [(row.seed, len(row.ids) - row.prompt_length) for row in rows]
        self._put("generator", generators + [(0, 0)] * idle, np.uint64)
        self._put("history_length", [len(row.ids) for row in rows] + [0] * idle, np.int32)
        self._put("prompt_length", [row.prompt_length for row in rows] + [0] * idle, np.int32)
        if (history := self._arrays.get("history")) is not None:
            for index, row in enumerate(rows):
                card.put(self._place, history[index], row.ids, np.int32)
        spare = self._biases - len(sampling.biases)
        ids, values = [*sampling.biases] + [-1] * spare, [*sampling.biases.values()] + [0] * spare
        self._put("bias_ids", ids * self._size, np.int32)
        self._put("bias_values", values * self._size, np.float32)

    def _put(self, name: str, values: Any, dtype: type) -> None:
        if name in self._arrays:
            card.put(self._place, self._arrays[name], values, dtype)
