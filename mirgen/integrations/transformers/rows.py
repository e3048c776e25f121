"""The rows of one call of `generate`, on an engine that other threads may be using too."""

from typing import Any

import attrs
import torch

from mirgen import empty
from mirgen.integrations.transformers import caches
from mirgen.integrations.transformers.calls import Call
from mirgen.integrations.transformers.loan import History, Runner
from mirgen.integrations.transformers.settings import Need
from mirgen.models.cache import Sequence
from mirgen.models.engine import Batch, Finish, Step, padded
from mirgen.models.head import source_of, top_k
from mirgen.ops.head import draws
from mirgen.ops.head.settings import Settings

# The cache grows at the start for this many steps. Most calls end long before their limit.
_FORESEEN = 512


@attrs.frozen
class Top:
    """The end of a step that returns each row's k largest logits and their ids."""

    head: Any
    k: int

    def __call__(self, hidden: Any, _: Any) -> tuple[Any, Any]:
        ids = empty((hidden.shape[0], self.k), "i64")
        return top_k(self.head, hidden, self.k, ids), ids


@attrs.frozen
class PenalizedTop:
    """The same for the scores, after the model's softcap and a repetition penalty."""

    head: Any
    k: int
    history: History

    def __call__(self, hidden: Any, _: Any) -> tuple[Any, Any]:
        own, rows = self.history, hidden.shape[0]
        settings = Settings(
            repetition_penalty=own.penalties[:rows],
            history=own.ids[:rows],
            history_length=own.lengths[:rows],
        )
        return draws.rank(*source_of(self.head, own.sampler, hidden), settings, self.k)


class Rows:
    """No code of the caller's runs while these hold the engine.

    Args:
        steps: The most that they will take, after the prompts.
        need: Has the penalty of a `PenalizedTop`.
    """

    def __init__(
        self, runner: Runner, call: Call, finish: Finish, steps: int, need: Need | None
    ) -> None:
        self._need = need
        self._runner, self._call, self._finish, self.left = runner, call, finish, steps
        pairs = zip(call.ids.tolist(), call.padding, strict=True)
        self._sequences = [Sequence(ids[padding:]) for ids, padding in pairs]
        self._size = padded(len(self._sequences))
        self._batch: Any = None

    def start(self) -> tuple[Any, torch.Tensor]:
        """Run the prompts, and return what the end of a step returns, and the ids that it wrote."""
        sequences, lengths = self._sequences, [len(each.ids) for each in self._sequences]
        with self._runner.working() as engine:
            engine.cache.foresee([length + min(self.left, _FORESEEN) for length in lengths])
            for sequence, length in zip(sequences, lengths, strict=True):
                engine.cache.allot(sequence, length)
            if self.left:
                engine.prepare(self._size, self._finish, max(lengths) + 1, max(lengths) + 1)
            if self._call.past:
                caches.take(self._call, sequences, engine.cache.layers)
            last = [[hidden[-1].clone() for hidden in engine.feed(each)][-1] for each in sequences]
            ids = engine.place.empty((len(sequences),), "i64")
            self._remember(self._call.ids)
            result = self._runner.finish(self._finish, torch.stack(last), ids)
            for sequence in sequences:
                sequence.append(0)  # The first step is given the real ones.
            self._batch = Batch(engine, sequences, self._finish, self._size, self.left)
        return result, ids

    def step(self, ids: torch.Tensor) -> list[torch.Tensor]:
        """Queue a step from all ids so far, on the device, and return copies of its results."""
        with self._runner.working():
            self._remember(ids)
            result = self._queue(ids[:, -1].contiguous()).result
            results = result if isinstance(result, tuple) else (result,)
            return [each[: len(ids)].clone() for each in results]

    def run_ahead(self, ids: torch.Tensor | None, earlier: Step | None) -> tuple[Any, list[int]]:
        """Queue a step if one is left, and then wait for the ids that an earlier one wrote."""
        with self._runner.working():
            return self._queue(ids) if self.left else None, earlier.read() if earlier else []

    def _remember(self, ids: torch.Tensor) -> None:
        if self._need and isinstance(self._finish, PenalizedTop):
            self._finish.history.set(self._need.history(ids), self._need.penalty.penalty)

    def _queue(self, ids: torch.Tensor | None) -> Step:
        self.left -= 1
        step: Step = self._batch.step(ids)
        return step

    def fill_cache(self, length: int) -> None:
        """Give the call's cache the keys and values of so many of its first columns."""
        with self._runner.working() as engine:
            caches.give(self._call, self._sequences, engine.cache.layers, length)

    def close(self) -> None:
        """The weights may change before the next call, so it reuses nothing."""
        with self._runner.working() as engine:
            self._batch = None
            for sequence in self._sequences:
                engine.cache.drop(sequence)
