"""A trace's launches, ready to be made with any addresses and scalars."""

import contextvars
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mirgen.errors import MirgenError
from mirgen.runtime.device.backend import Backend, Function
from mirgen.runtime.device.chains import ChainGraph, Link
from mirgen.runtime.device.gpu import Gpu
from mirgen.runtime.device.launch import NO_CLUSTER
from mirgen.runtime.program.arrays import Root
from mirgen.runtime.program.trace import Step

_GRAPH_FROM_LAUNCHES, _GRAPH_FROM_CALL, _MAX_STREAMS = 16, 3, 8


class Launches:
    """Makes them one by one, until a graph of them is worth its making."""

    def __init__(self, links: Sequence[Link], backend: Backend, may_be_graph: bool) -> None:
        self._links, self._backend, self._may_be_graph = links, backend, may_be_graph
        self.graphs: dict[int, ChainGraph] = {}
        self._calls: dict[int, int] = {}

    def run(self, addresses: Sequence[int], scalars: Sequence[Any], stream: int) -> None:
        """`scalars` are the values of the tape."""
        with self._backend.chain():
            for launcher, packing, fixed, moves, numbers, _, _, _ in self._links:
                values = fixed.copy()
                for position, slot, offset in moves:
                    values[position] = addresses[slot] + offset
                for position, index in numbers:
                    values[position] = scalars[index]
                arguments = packing.own.arguments
                packing.pack(arguments.values, 0, *values)
                launcher(arguments, stream)

    def runner(self, stream: int) -> Any:
        """Return what should `run` on a stream: this, or a `ChainGraph`."""
        if not self._may_be_graph or (stream and self._backend.capturing(stream)):
            return self
        return self.graphs.get(stream) or self._new_graph(stream) or self

    def _new_graph(self, stream: int) -> ChainGraph | None:
        if stream not in self._calls and len(self._calls) >= _MAX_STREAMS:
            self.graphs.clear()
            self._calls.clear()
        calls = self._calls[stream] = self._calls.get(stream, 0) + 1
        if calls < _GRAPH_FROM_CALL:
            return None
        try:
            return self.graphs.setdefault(stream, ChainGraph(self._links, stream))
        except MirgenError:
            # An older driver, or a deployment that cannot compile. The launches are the same.
            self._may_be_graph = False
            return None

    def fixed(self, addresses: Sequence[int], scalars: Sequence[Any]) -> "Launches":
        """Return the same launches with their arguments filled in for good."""
        links = []
        for link in self._links:
            values = link.values.copy()
            for position, slot, offset in link.moves:
                values[position] = addresses[slot] + offset
            for position, index in link.numbers:
                values[position] = scalars[index]
            links.append(link._replace(values=values, moves=[], numbers=[]))
        return Launches(links, self._backend, self._may_be_graph)


def for_steps(
    steps: Sequence[Step],
    functions: Sequence[Function],
    backend: Backend,
    slots: Mapping[Root, int],
    offsets: Mapping[Root, int],
) -> Launches:
    """`slots` are the places of roots among a call's addresses. `offsets` are from the next one."""
    links, last = [], len(slots)
    for (kernel, _, launch, buffers, uses, values, numbers), function in zip(
        steps, functions, strict=True
    ):
        moves = [
            (position, slots.get(root, last), offset + offsets.get(root, 0))
            for position, root, offset, _ in uses
            if root.kind != "held"
        ]
        launcher = kernel._launcher(function, backend, launch, buffers)
        packing = kernel._packing_of(launch)
        links.append(Link(launcher, packing, values, moves, numbers, function, launch, buffers))
    may_be_graph = (
        len(steps) >= _GRAPH_FROM_LAUNCHES
        and isinstance(backend, Gpu)
        and all(map(_is_plain, steps))
    )
    return Launches(links, backend, may_be_graph)


def _is_plain(step: Step) -> bool:
    """Tell whether a node of a graph needs nothing but the packed arguments."""
    launch = step.launch
    is_special = step.kernel._is_assembled or any(launch.maps) or launch.cooperative
    return not is_special and launch.cluster == NO_CLUSTER


def load(steps: Sequence[Step], backend: Backend) -> list[Function]:
    """Return each step's function. They are compiled several at once."""
    wanted = {(step.kernel, step.dtypes) for step in steps}
    missing = [(k, dtypes) for k, dtypes in wanted if (backend, dtypes) not in k._functions]
    if len(missing) > 1:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for kernel, dtypes in missing:
                # A failure is raised when the kernel is next asked for, in the order of the steps.
                pool.submit(contextvars.copy_context().run, kernel._function, backend, dtypes)
    return [step.kernel._function(backend, step.dtypes) for step in steps]
