"""Takes the prompts of one call through the engine, as they join and leave a running batch."""

import collections
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from mirgen.errors import MirgenError
from mirgen.models.cache import Sequence
from mirgen.models.card import NoRoom
from mirgen.models.engine import MAX_BATCH, Batch, Engine, padded
from mirgen.models.head import Head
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
    """

    def __init__(self, index: int, ids: list[int], limit: int, seed: int) -> None:
        super().__init__(ids)
        self.index, self.limit = index, limit
        self.random = np.random.default_rng([seed, index])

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
        seed: int,
        is_open: bool,
    ) -> None:
        self._engine, self._head, self._sampling = engine, head, sampling
        self._seed, self._is_open, self._drawn = seed, is_open, 0
        self._waiting, self._running = collections.deque(requests), list[Request]()
        self._finish, self._on_host = head.finish(sampling.shortlist), sampling.shortlist is None
        self._most = min(len(requests), MAX_BATCH)
        self._full_size = padded(self._most)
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
            if self._on_host:
                logits = self._head.on_host(self._head.logits(hidden))[0]
                token = self._sampling.draw(logits, request, request.random)
            else:
                self._set_draws(1, self._drawn)
                token, self._drawn = self._head.draw(self._finish, hidden), self._drawn + 1
            joined += _extended([self._waiting.popleft()], [token])
        return joined

    def _steps(self, rows: list[Request]) -> Iterator[Round]:
        """Step until a row has ended."""
        size = min(self._full_size, max(padded(len(rows)), _LEAST_SHRUNK))
        most, start = min(each.left for each in rows), self._drawn
        batch = Batch(
            self._engine,
            rows,
            self._finish,
            size,
            most,
            lambda steps: self._set_draws(len(rows), start + steps * size),
        )
        try:
            if self._on_host:
                yield from self._one_by_one(batch, rows)
            else:
                yield from self._ahead(batch, rows, most)
        finally:
            self._drawn += batch.steps * size

    def _ahead(self, batch: Batch, rows: list[Request], most: int) -> Iterator[Round]:
        """Queue each step before reading the last, so that the device never waits for the host."""
        step = batch.step()
        while batch.steps < most and all(each.in_use for each in rows):
            try:
                following = batch.step()
            except NoRoom:
                yield _extended(rows, step.read())
                raise
            yield _extended(rows, step.read())
            step = following
        if any(each.in_use for each in rows):
            yield _extended(rows, step.read())

    def _one_by_one(self, batch: Batch, rows: list[Request]) -> Iterator[Round]:
        while all(each.in_use for each in rows):
            logits = self._head.on_host(batch.step().result[: len(rows)])
            pairs = zip(logits, rows, strict=True)
            tokens = [self._sampling.draw(own, each, each.random) for own, each in pairs]
            batch.choose(tokens)
            yield _extended(rows, tokens)

    def _set_draws(self, rows: int, counter: int) -> None:
        if self._sampling.shortlist not in (None, 1):
            heat, share = self._sampling.temperature, self._sampling.top_p
            self._head.set(rows, heat, share, self._seed, counter)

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


def _extended(rows: list[Request], tokens: list[int]) -> Round:
    """What was computed for a row past its end is dropped."""
    live = [(each, token) for each, token in zip(rows, tokens, strict=True) if each.in_use]
    for request, token in live:
        if token < 0:
            raise MirgenError(f"the logits of prompt {request.index} are not numbers")
        request.append(token)
    return [request for request, _ in live]
