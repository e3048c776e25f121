"""Runs sequences through a decoder: prompts in chunks, and then a step for a whole batch.

It knows nothing of text or of how tokens are chosen, and takes the arrays of any library.
"""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from mirgen import Bound, program
from mirgen.arithmetic import ceil_div
from mirgen.models import card
from mirgen.models.cache import Cache, Sequence
from mirgen.models.decoder import PAGE
from mirgen.runtime.device.arrays import HOST
from mirgen.runtime.device.place import Place

MAX_BATCH = 64
CHUNK = 4096

_LEAST_WIDTH = 32
# Pages are allotted for this many steps at a time.
_STRETCH = 512
_CALLS_TO_A_GRAPH = 3
_MOST_BOUND = 16

Finish: TypeAlias = Callable[[Any, Any], Any]
"""The end of a step's program. It takes the hidden states, and i64[batch] for the next ids.

Equal ones share their traces, so it should be a frozen value, with its settings on the device.
"""


def padded(count: int) -> int:
    """Return the least power of two that is at least `count`."""
    return 1 << (count - 1).bit_length()


def _width_for(tokens: int) -> int:
    return max(_LEAST_WIDTH, padded(ceil_div(tokens, PAGE)))


def _nobody() -> None:
    return None


def _step(
    decoder: Any, finish: Finish, ids: Any, next_ids: Any, cache: Any, tables: Any, lengths: Any
) -> Any:
    return finish(decoder.step(ids, cache, tables, lengths), next_ids)


class Engine:
    """A decoder with a cache, on one stream. All use of it goes inside `with engine.using():`.

    Steps write their ids to two arrays in turn, so that the host can fetch one step's while the
    next runs.
    """

    def __init__(self, decoder: Any, place: Place, context: int) -> None:
        self.decoder, self.place = decoder, place
        self._lock = threading.RLock()
        self._program = program(functools.partial(_step, decoder), name="a decode step")
        self._bound: dict[tuple[int, int, Finish], list[Bound[Any]]] = {}
        self._tables: dict[int, Any] = {}
        # A cycle would keep a dropped model's weights on the card until Python collects it.
        self._seated: Callable[[], Batch | None] = _nobody
        self._unread: list[Step | None] = [None, None]
        self.cache = Cache(decoder, place, context, self._bound.clear)
        with self.using():
            self._ids = [place.empty((MAX_BATCH,), "i64") for _ in range(2)]
            self._mailboxes = [card.Mailbox(place, ids) for ids in self._ids]
            self._lengths = place.empty((MAX_BATCH,), "i32")
            self._chunk = place.empty((CHUNK,), "i64")

    @contextlib.contextmanager
    def using(self) -> Iterator[None]:
        """Keep other threads out, and make the engine's device and stream the current ones."""
        with self._lock, card.working_at(self.place), card.memory_errors("the model's work"):
            yield

    def feed(self, sequence: Sequence) -> Iterator[Any]:
        """Run the ids that are not in the cache, and yield each chunk's hidden states."""
        self._unseat()
        self.cache.allot(sequence, len(sequence.ids))
        while chunk := sequence.ids[sequence.cached : sequence.cached + CHUNK]:
            length = sequence.cached + len(chunk)
            table = self._put_tables([sequence], 1, _width_for(length))
            card.put(self.place, self._chunk, chunk, np.int64)
            card.put(self.place, self._lengths, length, np.int32)
            hidden = self.decoder.prompt(
                self._chunk[: len(chunk)], self.cache.layers, table, self._lengths[:1]
            )
            sequence.cached = length
            yield hidden

    def prepare(self, size: int, finish: Finish, shortest: int, longest: int) -> None:
        """Make ready the steps of a batch whose longest row goes from one length to another.

        The cache must have its size by now: see `Cache.foresee`.
        """
        width = _width_for(shortest)
        while width <= _width_for(longest):
            self._steps(size, width, finish)
            width *= 2

    def _steps(self, size: int, width: int, finish: Finish) -> list[Bound[Any]]:
        """Return the step that writes the first array of ids, and the one for the second."""
        if found := self._bound.get((size, width, finish)):
            return found
        self._unseat()
        found = [self._program.bind(*self._arguments(size, width, finish, t)) for t in range(2)]
        if self.place.device != HOST:
            card.put(self.place, self._lengths, [-1] * size, np.int32)
            card.put(self.place, self._ids[1], [0] * size, np.int64)
            self._put_tables([], size, width)
            for step in found * _CALLS_TO_A_GRAPH:
                step()
        if len(self._bound) >= _MOST_BOUND:
            del self._bound[next(iter(self._bound))]
        return self._bound.setdefault((size, width, finish), found)

    def _arguments(self, size: int, width: int, finish: Finish, turn: int) -> tuple[Any, ...]:
        ids = self._ids[1 - turn][:size], self._ids[turn][:size]
        cache = tuple(self.cache.layers)
        return finish, *ids, cache, self._table(width)[:size], self._lengths[:size]

    def _table(self, width: int) -> Any:
        if width not in self._tables:
            self._tables[width] = self.place.empty((MAX_BATCH, width), "i32")
        return self._tables[width]

    def _put_tables(self, sequences: list[Sequence], size: int, width: int) -> Any:
        rows = np.zeros((size, width), np.int32)
        for row, sequence in zip(rows, sequences, strict=False):
            row[: len(sequence.pages)] = sequence.pages[:width]
        card.put(self.place, self._table(width), rows, np.int32)
        return self._table(width)[:size]

    def _unseat(self) -> None:
        """Fetch all that a batch has on the device, so that it can go on after other work."""
        for step in filter(None, self._unread):
            step.read()
        if batch := self._seated():
            batch._last = self.place.download(batch.ids).tolist()
            self._seated = _nobody


class Step:
    """A step that has been queued.

    Attributes:
        result: What `finish` returned. The step after the next one overwrites it.
    """

    def __init__(self, result: Any, mailboxes: list[card.Mailbox], rows: int) -> None:
        self.result, self._mailboxes, self._rows = result, mailboxes, rows
        self._read: list[list[Any]] = []

    def read(self) -> list[int]:
        """Wait for this step, and no later one, and return the id that it wrote for each row."""
        self._read = self._read or [each.receive(self._rows) for each in self._mailboxes]
        return self._read[0]

    def fetched(self) -> list[list[Any]]:
        """The same for the rows of each array of `result`, if its batch `fetches` them."""
        self.read()
        return self._read[1:]


class Batch:
    """Sequences that take steps together, each from its last id, which is not in the cache yet.

    It changes none of them but their pages: `append` the tokens that you keep. Steps that are
    queued past those do no harm. To change the rows, make another batch.

    Args:
        size: The rows with their padding, a power of two.
        steps: The most steps that it will take.
        seating: Called before a step that may follow other work, with all ids of each row so far.
            It puts the settings of `finish` on the device.
        fetches: `finish` returns a tuple of arrays, which go to the host with the ids.
    """

    def __init__(
        self,
        engine: Engine,
        sequences: Iterable[Sequence],
        finish: Finish,
        size: int,
        steps: int,
        seating: Callable[[list[list[int]]], None] | None = None,
        fetches: bool = False,
    ) -> None:
        self._engine, self._sequences, self._finish = engine, list(sequences), finish
        self._size, self._most, self._seating = size, steps, seating
        self._starts = [len(sequence.ids) - 1 for sequence in self._sequences]
        self._last = [sequence.ids[-1] for sequence in self._sequences]
        self._width = self._until = self.steps = 0
        self._fetches, self._mailboxes = fetches, dict[int, list[card.Mailbox]]()

    @property
    def ids(self) -> Any:
        """i64[rows], which the next step reads. If `finish` does not write it, do so in between."""
        return self._engine._ids[1 - self.steps % 2][: len(self._sequences)]

    def step(self, ids: Any = None) -> Step:
        """Queue a step. The host waits only for the one that is two steps earlier.

        Args:
            ids: i64[rows] on the device, which it reads in place of those of the step before.
        """
        engine, turn = self._engine, self.steps % 2
        assert self.steps < self._most
        bound = engine._bound.get((self._size, self._width, self._finish))
        if not bound or engine._seated() is not self or self.steps == self._until:
            bound = self._seat()
        if earlier := engine._unread[turn]:
            earlier.read()
        if ids is not None:
            address, place = engine.place.library.address, engine.place
            place.backend.move(address(self.ids), address(ids), ids.nbytes, place.stream)
        result = bound[turn]()
        if turn not in self._mailboxes:
            others = [card.Mailbox(engine.place, each) for each in result] if self._fetches else []
            self._mailboxes[turn] = [engine._mailboxes[turn], *others]
        for mailbox in self._mailboxes[turn]:
            mailbox.send()
        step = engine._unread[turn] = Step(result, self._mailboxes[turn], len(self._sequences))
        self.steps += 1
        return step

    def _seat(self) -> list[Bound[Any]]:
        """Put the rows on the device, with pages for a stretch of steps of one width."""
        engine, idle = self._engine, self._size - len(self._sequences)
        engine._unseat()
        lengths = [start + self.steps for start in self._starts]
        width = _width_for(max(lengths) + 1)
        stretch = min(self._most - self.steps, width * PAGE - max(lengths), _STRETCH)
        for sequence, length in zip(self._sequences, lengths, strict=True):
            engine.cache.allot(sequence, length + stretch)
        bound = engine._steps(self._size, width, self._finish)
        engine._put_tables(self._sequences, self._size, width)
        card.put(engine.place, engine._lengths, lengths + [-1] * idle, np.int32)
        card.put(engine.place, engine._ids[1 - self.steps % 2], self._last + [-1] * idle, np.int64)
        self._mailboxes = {}
        if self._seating:
            # The last step's ids may not have been appended yet.
            rows = zip(self._sequences, lengths, self._last, strict=True)
            self._seating([[*sequence.ids[:length], last] for sequence, length, last in rows])
        self._width, self._until, engine._seated = width, self.steps + stretch, weakref.ref(self)
        return bound
