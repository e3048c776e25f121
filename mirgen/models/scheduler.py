"""Takes the prompts of one call through the engine, as they join and leave a running batch."""

import collections
import functools
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from mirgen.errors import MirgenError
from mirgen.models.cache import Sequence
from mirgen.models.card import NoRoom
from mirgen.models.dials import Row
from mirgen.models.engine import MAX_BATCH, Batch, Engine, padded
from mirgen.models.head import Draw, Head
from mirgen.models.sampling import Sampling

# The cache is sized, and steps are made ready, for at most this many new tokens of a sequence.
_HORIZON = 2048
# The same, where nothing says how many there will be.
_OPEN_HORIZON = 256
# A smaller batch than this gains too little for the trace that it would cost.
_LEAST_SHRUNK = 8


class Request(Sequence):
    """A prompt of a call. Whoever takes its tokens clears `in_use` to end it.

    Attributes:
        limit: The length at which it must end.
        seed: Its own, so that no other prompt changes its random numbers.
        logprobs: If they are wanted, that of its last token, and then any best ids and theirs.
    """

    def __init__(self, index: int, ids: list[int], limit: int, seed: int) -> None:
        super().__init__(ids)
        self.index, self.limit = index, limit
        self.seed = int(np.random.SeedSequence([seed, index]).generate_state(1, np.uint64)[0])
        self.logprobs: list[Any] = []

    @property
    def left(self) -> int:
        return self.limit - len(self.ids)


Round: TypeAlias = list[Request]
"""Requests that have each gained a token."""


class Scheduler:
    """Its course depends on no other call's, so neither do its draws.

    Args:
        is_open: The limits are only the context's, and will hardly be reached.
    """

    def __init__(
        self,
        engine: Engine,
        head: Head,
        requests: list[Request],
        sampling: Sampling,
        is_open: bool,
    ) -> None:
        self._engine, self._head, self._sampling = engine, head, sampling
        self._is_open = is_open
        self._waiting, self._running = collections.deque(requests), list[Request]()
        self._most = min(len(requests), MAX_BATCH)
        self._full_size = padded(self._most)
        self._finish = head.finish(sampling, self._full_size)
        engine.cache.require(max([0, *(len(r.ids) if is_open else r.limit - 1 for r in requests)]))

    def rounds(self) -> Iterator[Round]:
        """Each `next` must come inside `engine.using()`. Other calls may run in between."""
        if self._waiting:
            self._foresee()
        while self._waiting or self._running:
            if joined := self._admit():
                yield joined
            self._running = [each for each in self._running + joined if each.in_use]
            if self._running and not (self._waiting and any(not each.in_use for each in joined)):
                try:
                    yield from self._steps(self._running)
                except NoRoom:
                    if not self._make_room():
                        raise
                self._running = [each for each in self._running if each.in_use]

    def _foresee(self) -> None:
        """Do now what would otherwise fall between the first new token and the last."""
        requests, cache = self._waiting, self._engine.cache
        horizon = _OPEN_HORIZON if self._is_open else _HORIZON
        ends = sorted(min(each.limit - 1, len(each.ids) + horizon) for each in requests)
        cache.foresee(ends[-self._most :])
        if starts := [len(each.ids) + 1 for each in [*requests][: self._most] if each.left > 1]:
            self._engine.prepare(self._full_size, self._finish, max(starts), ends[-1])

    def _admit(self) -> Round:
        """Run the prompts that the batch and the cache have room for, up to their first tokens."""
        joined: Round = []
        while self._waiting and len(self._running) + len(joined) < self._most:
            request, cache = self._waiting[0], self._engine.cache
            try:
                cache.reuse(request)
                hidden = collections.deque(self._engine.feed(request), 1).pop()[-1:]
            except NoRoom:
                cache.drop(request)
                if not (self._running or joined):
                    raise
                break
            self._seat([request], [request.ids])
            drawn = self._head.draw(self._finish, hidden)
            joined += _extended([self._waiting.popleft()], *drawn)
        return joined

    def _steps(self, rows: list[Request]) -> Iterator[Round]:
        """Step until a row has ended.

        Each step is queued before the last is read, so that the device never waits for the host.
        """
        size = min(self._full_size, max(padded(len(rows)), _LEAST_SHRUNK))
        most, seating = min(each.left for each in rows), functools.partial(self._seat, rows)
        fetches = self._sampling.logprobs is not None
        batch = Batch(self._engine, rows, self._finish, size, most, seating, fetches)
        step = batch.step()
        while batch.steps < most and all(each.in_use for each in rows):
            try:
                following = batch.step()
            except NoRoom:
                yield _extended(rows, step.read(), step.fetched())
                raise
            yield _extended(rows, step.read(), step.fetched())
            step = following
        if any(each.in_use for each in rows):
            yield _extended(rows, step.read(), step.fetched())

    def _seat(self, rows: list[Request], ids: list[list[int]]) -> None:
        if isinstance(self._finish, Draw):
            pairs = zip(rows, ids, strict=True)
            seen = [Row(own, each.prompt_length, each.seed) for each, own in pairs]
            self._finish.dials.set(self._sampling, seen)

    def _make_room(self) -> bool:
        """Unless a row has just ended, the last to join goes back, to run as a prompt later."""
        if not all(each.in_use for each in self._running):
            return True
        if len(self._running) == 1:
            return False
        self._engine.cache.drop(last := self._running.pop())
        self._waiting.appendleft(last)
        self._most = len(self._running)
        return True


def _extended(rows: list[Request], tokens: list[int], logprobs: list[list[Any]]) -> Round:
    """What was computed for a row past its end is dropped."""
    live = [each for each in zip(rows, tokens, *logprobs, strict=True) if each[0].in_use]
    for request, token, *own in live:
        if token < 0:
            raise MirgenError(f"the logits of prompt {request.index} are not numbers")
        request.append(token)
        request.logprobs = own
    return [each[0] for each in live]
