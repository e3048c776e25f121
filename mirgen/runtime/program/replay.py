"""A finished trace, as later calls use it."""

import sys
from collections.abc import Sequence
from typing import Any

from mirgen.arithmetic import ceil_div
from mirgen.runtime.call.bound import Bound
from mirgen.runtime.call.shapes import Call
from mirgen.runtime.call.site import Site
from mirgen.runtime.device.libraries import TORCH, library_of, version_raiser
from mirgen.runtime.device.lifetimes import CAPTURES
from mirgen.runtime.device.signature import Buffer
from mirgen.runtime.device.streams import Stream
from mirgen.runtime.program import scratch
from mirgen.runtime.program.arrays import Root
from mirgen.runtime.program.launches import Launches
from mirgen.runtime.program.placement import Placement
from mirgen.runtime.program.results import Result
from mirgen.runtime.program.trace import Trace

_WORKSPACE = {"workspace": Buffer("workspace", "workspace", ("u32",), ("",), at_least=True)}


def plan_scratch(trace: Trace, result: Result) -> tuple[dict[int, int], int]:
    """Return the offset of each root that is scratch, and the u32 elements that all need."""
    offsets, size = scratch.lay_out(result.scratch, trace.steps)
    return offsets, ceil_div(size, 4)


class Replay:
    """Checks a call's addresses, allocates for it, and launches.

    Args:
        arrays: The call's arrays, of which only the libraries matter.
        workspace: The root of the one among them that is the workspace, if it was given.
    """

    def __init__(
        self,
        trace: Trace,
        result: Result,
        site: Site,
        arrays: Sequence[Any],
        workspace: Root | None,
    ) -> None:
        self._site, self._build = site, result.build
        arguments = trace.roots[: len(arrays)]
        offsets, words = plan_scratch(trace, result)
        self._offsets = [offsets.get(root.index, 0) for root in trace.roots[len(arrays) :]]
        self._outputs = [(r.index, shape, r.view.dtype) for r, shape in result.outputs.items()]
        for root in result.outputs:
            site.check_can_allocate(root.name or "the output")
        self._alignment = max([trace.roots[index].alignment for index in offsets], default=1)
        self._workspace = workspace.index if workspace and words else None
        self._words = 0 if workspace else words
        if workspace and words:
            views = {"workspace": workspace.view}
            Call(site.owner, _WORKSPACE, views, site.device, trace.backend).expect(
                "workspace", (words,)
            )
            workspace.view = workspace.view._replace(shape=(words,))
            workspace.written = workspace.declared = True
            workspace.alignment = self._alignment
        self.written = [root.index for root in arguments if root.written]
        self._written_tensors = [i for i in self.written if library_of(arrays[i]) is TORCH]
        self._held = list(trace.held.storage.values())
        self._held_written = list(trace.held.written_tensors.values())
        self._tensors = trace.held.tensors()
        self._pointers = [tensor.data_ptr() for tensor in self._tensors]
        self._placement = Placement(site.owner, arguments, trace.steps)
        self._launches = Launches(trace.steps, trace.backend)
        self.length = len(trace.steps)

    def has_moved(self) -> bool:
        """Tell whether a tensor that the function holds now has other memory."""
        if not self._tensors:
            return False
        return [*map(sys.modules["torch"].Tensor.data_ptr, self._tensors)] != self._pointers

    def __call__(
        self,
        arrays: list[Any],
        addresses: tuple[int, ...],
        scalars: list[Any],
        stream: Stream | None,
    ) -> Any:
        """Launch, and return the result. `arrays` is extended with the outputs."""
        if addresses != self._placement.passed:
            self._placement.check(addresses)
        site = self._site
        if not self.length:
            return (
                self._build(arrays, scalars) if not self._outputs else self._idle(arrays, scalars)
            )
        handle = site.current_stream() if stream is None else site.given_stream(stream)
        self._launches.run(self._allocate(arrays, addresses, handle), scalars, handle)
        written = self._tensors_among(arrays)
        if written:
            version_raiser()(written)
        if CAPTURES or stream is not None:
            site.keep([*arrays, self._held], written, handle)
        return self._build(arrays, scalars)

    def _idle(self, arrays: list[Any], scalars: list[Any]) -> Any:
        self._allocate(arrays, (0,) * len(arrays), self._site.current_stream())
        return self._build(arrays, scalars)

    def _tensors_among(self, arrays: list[Any]) -> list[Any]:
        return [*map(arrays.__getitem__, self._written_tensors), *self._held_written]

    def _allocate(self, arrays: list[Any], addresses: tuple[int, ...], stream: int) -> list[int]:
        """Add the outputs and the scratch to `arrays`, and return every root's address."""
        library, device = self._site.library, self._site.device
        arrays += [None] * len(self._offsets)
        start = 0 if self._workspace is None else addresses[self._workspace]
        if self._words:
            # Pools align to 256 bytes, but NumPy does not.
            slack = self._alignment // 4 if self._alignment > 16 else 0
            arrays.append(library.empty((self._words + slack,), "u32", device, stream))
            start = library.address(arrays[-1])
            start += -start % self._alignment
        found = [*addresses, *map(start.__add__, self._offsets)]
        for index, shape, dtype in self._outputs:
            arrays[index] = library.empty(shape, dtype, device, stream)
            found[index] = library.address(arrays[index])
        return found

    def bind(
        self,
        arrays: list[Any],
        addresses: tuple[int, ...],
        scalars: list[Any],
        stream: Stream | None,
    ) -> Bound[Any]:
        """Check and allocate once."""
        self._placement.check(addresses)
        site, run = self._site, self._launches.run
        handle = site.current_stream() if stream is None else site.given_stream(stream)
        found = self._allocate(arrays, addresses, handle)
        return Bound(
            lambda _, stream: run(found, scalars, stream),
            None,
            self._build(arrays, scalars),
            site=site,
            arrays=[*arrays, self._held],
            written=[*self._tensors_among(arrays), *(arrays[i] for i, *_ in self._outputs)],
            stream=stream,
        )
