"""A model's head, as the ends of steps: the best token, a draw, or all logits."""

import functools
from typing import Any, TypeAlias

import attrs
import numpy as np

from mirgen import empty, program
from mirgen.models.dials import Dials
from mirgen.models.engine import Finish, padded
from mirgen.models.parts import Parts
from mirgen.models.sampling import Sampling
from mirgen.ops import Linear, OutputHead
from mirgen.ops.common import Batch
from mirgen.ops.head import draws
from mirgen.ops.head.checks import MAX_K, sampler_for
from mirgen.ops.head.search import DRAW
from mirgen.ops.linear.steps import multiply
from mirgen.runtime.device.place import Place, place_of
from mirgen_kernels._sampler import Sampler
from mirgen_kernels._shortlist import Shortlist

AnyHead: TypeAlias = OutputHead[Any] | Linear[Any]


def place_of_head(head: AnyHead) -> Place:
    """Return where a head is, with its library's current stream."""
    return place_of("the head", head._matrix.words if isinstance(head, Linear) else head._held)


@attrs.frozen
class Logits:
    """Returns f32[batch, vocabulary], without the scale and the softcap, and writes no ids."""

    head: AnyHead

    def __call__(self, hidden: Any, ids: Any) -> Any:
        return _logits(self.head, hidden, None)


def _logits(head: AnyHead, hidden: Any, output: Any) -> Any:
    if output is None:
        output = empty((hidden.shape[0], head.output_features), "f32")
    if isinstance(head, Linear):
        multiply(hidden, output, [head._matrix])
    else:
        head.logits(hidden, output)
    return output


def top_k(head: AnyHead, hidden: Any, k: int, ids: Any) -> Any:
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


def source_of(head: AnyHead, sampler: Sampler, hidden: Any) -> tuple[Batch, draws.Source]:
    """Inside a program, return what a draw starts from."""
    if isinstance(head, OutputHead):
        batch, source = head._wide_calls.source(hidden, head._held, head._bias)
        return batch, source._replace(sampler=sampler)
    batch = Batch("x", hidden, "bf16|f16", {"input_features": head.input_features})
    return batch, draws.Source(head.output_features, sampler, functools.partial(_logits, head))


@attrs.frozen
class Best:
    """Writes each row's best id."""

    head: AnyHead

    def __call__(self, hidden: Any, ids: Any) -> None:
        top_k(self.head, hidden, 1, ids.reshape(-1, 1))


@attrs.frozen
class Draw:
    """Writes each row's draw, and returns its log-probabilities if they are wanted.

    Attributes:
        top_k: 0 is the whole vocabulary, with no top-p. With None, a row may have any top k and
            top-p, and the head computes all logits.
    """

    head: AnyHead
    sampler: Sampler
    dials: Dials
    top_k: int | None
    logprobs: int | None

    def __call__(self, hidden: Any, ids: Any) -> tuple[Any, ...]:
        batch, source = source_of(self.head, self.sampler, hidden)
        settings = self.dials.settings(batch.tokens)
        settings = settings._replace(logprobs=self.logprobs, exact_logprobs=True)
        if self.top_k is None:
            source = source._replace(scan=None)
        elif self.top_k:
            settings = settings._replace(top_k=self.top_k)
        else:
            settings = settings._replace(top_k=None, top_p=1.0)
        drawn = draws.draw(batch, source, settings, ids)
        if settings.history is not None:
            DRAW.extend(ids, settings.history, settings.history_length)
        return () if self.logprobs is None else tuple(drawn[1 : 4 if self.logprobs else 2])


def _alone(finish: Finish, hidden: Any, ids: Any) -> Any:
    return finish(hidden, ids)


class Head:
    """The head of one engine."""

    def __init__(self, parts: Parts, place: Place) -> None:
        self._place, self._scale, self._softcap = place, parts.logit_scale, parts.softcap
        self._head, self._context = parts.head, parts.context
        self._sampler = sampler_for("the head", parts.logit_scale, parts.softcap)
        self._alone = program(_alone, name="the head")
        self._logits = program(_logits, name="the head")
        self._first = place.empty((1,), "i64")
        self._dials = functools.cache(functools.partial(Dials, place))

    def finish(self, sampling: Sampling, size: int) -> Best | Draw:
        """Return the end of a step for up to `size` rows. Settings of one kind share it."""
        k: int | None = 1 if sampling.is_greedy else sampling.top_k
        biases = padded(len(sampling.biases)) if sampling.biases else 0
        if k == 1 and not (sampling.penalizes or biases) and sampling.logprobs is None:
            return Best(self._head)
        if k != 1 and (sampling.top_k > MAX_K or (not k and sampling.top_p < 1)):
            k = None
        dials = self._dials(size, self._context if sampling.penalizes else 0, biases)
        return Draw(self._head, self._sampler, dials, k, sampling.logprobs)

    def draw(self, finish: Finish, hidden: Any) -> tuple[list[int], list[Any]]:
        """Wait for the id that follows one hidden state, and for what `finish` returns."""
        arrays = self._first, *(self._alone(finish, hidden, self._first) or ())
        ids, *rest = (self._place.download(array).tolist() for array in arrays)
        return ids, rest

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
