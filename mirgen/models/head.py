"""A model's head, as the ends of steps: the best token, a draw among the top k, or all logits."""

from typing import Any

import attrs
import numpy as np

from mirgen import empty, program
from mirgen.models import card
from mirgen.models.engine import MAX_BATCH, Finish
from mirgen.models.parts import Parts
from mirgen.ops import Linear, OutputHead
from mirgen.ops.head.checks import sampler_for
from mirgen.ops.linear.steps import multiply
from mirgen.ops.references import Array
from mirgen.runtime.device.place import Place, place_of
from mirgen_kernels._shortlist import Shortlist


def place_of_head(head: OutputHead[Any] | Linear[Any]) -> Place:
    """Return where a head is, with its library's current stream."""
    return place_of("the head", head._matrix.words if isinstance(head, Linear) else head._held)


@attrs.frozen
class Logits:
    """Returns f32[batch, vocabulary], without the scale and the softcap, and writes no ids."""

    head: OutputHead[Any] | Linear[Any]

    def __call__(self, hidden: Any, ids: Any) -> Any:
        return _logits(self.head, hidden, None)


def _logits(head: OutputHead[Any] | Linear[Any], hidden: Any, output: Any) -> Any:
    if output is None:
        output = empty((hidden.shape[0], head.output_features), "f32")
    if isinstance(head, Linear):
        multiply(hidden, output, [head._matrix])
    else:
        head.logits(hidden, output)
    return output


def top_k(head: OutputHead[Any] | Linear[Any], hidden: Any, k: int, ids: Any) -> Any:
    """Inside a program, write each row's k best ids, and return their logits."""
    tokens = hidden.shape[0]
    values = empty((tokens, k), "f32")
    if isinstance(head, OutputHead):
        head.top_k(hidden, k, values, ids)
        return values
    kernels = Shortlist(input_features=head.input_features, output_features=head.output_features)
    keys = empty(tokens * kernels.words_per_rank * k, "u32")
    kernels.collect(_logits(head, hidden, None), keys, None, k=k, finite_only=False)
    kernels.rank(keys, values, ids, tokens=tokens, k=k, count=kernels.chunks * k)
    return values


@attrs.frozen
class Best:
    """Writes each row's best id."""

    head: OutputHead[Any] | Linear[Any]

    def __call__(self, hidden: Any, ids: Any) -> None:
        top_k(self.head, hidden, 1, ids.reshape(-1, 1))


@attrs.frozen(eq=False)
class _Dials:
    """What a draw reads from the device, so that one graph serves any values."""

    sampler: Any
    generator: Any
    temperatures: Any
    top_ps: Any


@attrs.frozen
class _Draw:
    head: OutputHead[Any] | Linear[Any]
    dials: _Dials
    k: int

    def __call__(self, hidden: Any, ids: Any) -> None:
        tokens, dials = hidden.shape[0], self.dials
        best = empty((tokens, self.k), "u32")
        values = top_k(self.head, hidden, self.k, best)
        by_row = dials.temperatures[:tokens], dials.top_ps[:tokens]
        dials.sampler.execute(
            values, best, ids, dials.generator, *by_row, temperature=1.0, top_p=1.0
        )


def _alone(finish: Finish, hidden: Any, ids: Any) -> Any:
    return finish(hidden, ids)


class Head:
    """The head of one engine."""

    def __init__(self, parts: Parts, place: Place) -> None:
        self._place, self._scale, self._softcap = place, parts.logit_scale, parts.softcap
        self._head, self._vocabulary = parts.head, parts.vocabulary
        self._alone = program(_alone, name="the head")
        self._logits = program(_logits, name="the head")
        self._first = place.empty((1,), "i64")
        self._dials = _Dials(
            sampler_for("the head", parts.logit_scale, parts.softcap),
            place.empty((2,), "u64"),
            place.empty((MAX_BATCH,), "f32"),
            place.empty((MAX_BATCH,), "f32"),
        )
        self.set(0, 0.0, 1.0, 0, 0)  # Steps are warmed up before any call has set them.

    def finish(self, k: int | None) -> Finish:
        """Return the end of a step that draws among the k best, or with None gives all logits."""
        if k is None:
            return Logits(self._head)
        k = min(k, self._vocabulary)
        return Best(self._head) if k == 1 else _Draw(self._head, self._dials, k)

    def set(self, rows: int, temperature: float, top_p: float, seed: int, counter: int) -> None:
        """Set the draws that follow. Idle rows are greedy, so that they all take the same path."""
        place, dials = self._place, self._dials
        card.put(place, dials.generator, [seed, counter], np.uint64)
        heats = [temperature] * rows + [0] * (MAX_BATCH - rows)
        card.put(place, dials.temperatures, heats, np.float32)
        card.put(place, dials.top_ps, [top_p] * MAX_BATCH, np.float32)

    def draw(self, finish: Finish, hidden: Any) -> int:
        """Wait for the id that follows one hidden state."""
        self._alone(finish, hidden, self._first)
        return int(self._place.download(self._first)[0])

    def logits(self, hidden: Any, output: Any = None) -> Any:
        """Return the logits of some hidden states on the device, with no scale or softcap."""
        return self._logits(self._head, hidden, output)

    def finished(self, logits: Any) -> Any:
        """Apply the scale and the softcap, in place, to an array of NumPy or CuPy."""
        if self._scale != 1:
            logits *= self._scale
        if self._softcap:
            logits /= self._softcap
            np.tanh(logits, out=logits)
            logits *= self._softcap
        return logits

    def on_host(self, logits: Any) -> Array:
        """Wait for some logits, and return their final values."""
        values: Array = self.finished(self._place.download(logits))
        return values
