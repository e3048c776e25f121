"""A decode step, launch by launch: the bytes that each must read, and its share of the time."""

import collections
import statistics
from typing import Any, NamedTuple

import numpy as np

import mirgen
from mirgen.bench.harness import Result
from mirgen.models import Model, card
from mirgen.models.architecture import Architecture
from mirgen.models.engine import Batch
from mirgen.ops import OutputHead
from mirgen.runtime.device.arrays import View
from mirgen.runtime.device.chains import ChainGraph, Link
from mirgen.runtime.program.launches import Launches

_STEPS, _REPLAYS, _TIMED_LAYERS = 4, 10, 6
# Room for the steps that follow, inside the pages that the rows have.
_REWIND = _STEPS + _REPLAYS + 2
_OF_AN_EXPERT = ("weight", "bias", "second", "second_bias")
# Only a few of their rows are read.
_LOOKED_UP = ("table", "exact_weight")


class Work(NamedTuple):
    """What a step does.

    Attributes:
        experts: How many a layer uses, on average.
        survivors: For each k, how many rows a token's scan of the head leaves to compute exactly.
    """

    experts: float | None
    survivors: dict[int, float]


class StepProbe:
    """Takes over the batch of a call that has just ended, and spoils its cached keys."""

    def __init__(self, model: Model, architecture: Architecture, batch: Batch) -> None:
        self._engine, self._head, self._blocks = (
            model._engine,
            model._parts.head,
            architecture.blocks,
        )
        self._place = model._engine.place
        self._rows, self._turn, self._held = len(batch._sequences), batch.steps % 2, list[Any]()
        self._lengths = [len(each.ids) - _REWIND for each in batch._sequences]
        with self._engine.using():
            self._engine._unseat()
            self._links = [
                self._links_of(batch._size, batch._width, batch._finish, t) for t in (0, 1)
            ]

    def _links_of(self, *key: Any) -> list[Link]:
        found = self._engine._program._find(self._engine._arguments(*key), {}, None, None)
        replay, arrays, addresses, scalars = found
        scratch = replay._scratch(arrays, addresses, self._place.stream)
        self._held += arrays
        return list(replay.launches.fixed([*addresses, scratch], scalars)._links)

    def work(self, ks: tuple[int, ...]) -> Work:
        """Take a few more steps, and look at what passes between the kernels."""
        place, used = self._place, []
        survivors = collections.defaultdict[int, list[int]](list)
        with self._engine.using():
            self._rewind()
            for step in range(_STEPS):
                for link in self._links[(self._turn + step) % 2]:
                    if "selected" in (buffers := _buffers(link)):
                        used.append(len({*place.download(self._copy(*buffers["selected"])).flat}))
                    if _name(link) == "BoundedHead.encode":
                        hidden = self._copy(*buffers["input"])[: self._rows]
                        for k in ks:
                            survivors[k] += self._survivors(hidden, k)
                    Launches([link], place.backend, False).run((), (), place.stream)
        means = {k: statistics.fmean(counts) for k, counts in survivors.items()}
        return Work(statistics.fmean(used) if used else None, means)

    def _survivors(self, hidden: Any, k: int) -> list[int]:
        assert isinstance(self._head, OutputHead)
        self._head.top_k(hidden, k, recomputed=(counts := self._place.empty((len(hidden),), "i32")))
        return list(self._place.download(counts).tolist())

    def _copy(self, address: int, view: View) -> Any:
        place = self._place
        array = place.empty(view.shape, view.dtype)
        place.backend.move(place.library.address(array), address, array.nbytes, place.stream)
        return array

    def _rewind(self) -> None:
        card.put(self._place, self._engine._lengths, self._lengths, np.int32)

    def launches(self, context: int, experts: float | None) -> list[tuple[str, int]]:
        """Return a label for each launch, and the bytes that it must read at some context."""
        found, blocks = [], iter(self._blocks)
        for link in self._links[0]:
            views = {name: view for name, (_, view) in _buffers(link).items()}
            label, size = _name(link), 0.0
            for buffer, view in link.buffers:
                if view and buffer.role == "in" and buffer.name not in _LOOKED_UP:
                    is_shared = "selected" in views and buffer.name in _OF_AN_EXPERT
                    share = (experts or 0) / view.shape[0] if is_shared else 1
                    size += view.size * view.itemsize * share
            if "page_table" in views:
                window, (_, heads, _, head_dim) = next(blocks).window, views["keys"].shape
                size += self._rows * min(context, window or context) * heads * head_dim * 4
                label += f", a window of {window}" if window else ""
            elif "input" in views and "weight" in views:
                outputs = [v.shape[-1] for b, v in link.buffers if v and b.role == "out"]
                label += f", {views['input'].shape[-1]} -> {outputs[0]}"
            found.append((label, round(size)))
        return found

    def profile(self, experts: float | None) -> list[Result]:
        """A launch's time is what it adds to a graph of all before it, so overlap counts."""
        launches, times = self.launches(self._lengths[0], experts), {0: 0.0}
        places = collections.defaultdict(list)
        for index, launch in enumerate(launches):
            places[launch].append(index)
        results = []
        with self._engine.using():
            for (label, size), indices in places.items():
                # The first layers alone would stay in L2.
                timed = indices[: 4 + _TIMED_LAYERS][-_TIMED_LAYERS:]
                for count in sorted({*timed, *(index + 1 for index in timed)} - {*times}):
                    times[count] = self._time(self._links[self._turn][:count])
                added = statistics.median(times[index + 1] - times[index] for index in timed)
                results.append(Result(f"{len(indices)} x {label}", max(added, 0.1), size))
            whole = self._time(self._links[self._turn])
        return [*results, Result("the whole graph", whole, sum(size for _, size in launches))]

    def _time(self, links: list[Link]) -> float:
        stream = self._place.stream
        graph, timer = ChainGraph(links, stream), mirgen.Timer(stream=stream)
        self._rewind()
        graph.run((), (), stream)
        with timer:
            for _ in range(_REPLAYS):
                graph.run((), (), stream)
        return timer.seconds * 1e6 / _REPLAYS


def _name(link: Link) -> str:
    return str(getattr(link.function, "name", None) or link.function.unit.kernel)


def _buffers(link: Link) -> dict[str, tuple[int, View]]:
    """Return the address and the layout of each array of a launch."""
    pairs = zip(link.buffers, link.values, strict=False)
    return {buffer.name: (address, view) for (buffer, view), address in pairs if view}
