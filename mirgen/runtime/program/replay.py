"""A finished trace, as later calls use it."""

import sys
from collections.abc import Sequence
from typing import Any

from mirgen.runtime.call.bound import Bound
from mirgen.runtime.call.shapes import Call
from mirgen.runtime.call.site import Site
from mirgen.runtime.device.libraries import TORCH, library_of, version_raiser
from mirgen.runtime.device.lifetimes import CAPTURES
from mirgen.runtime.device.signature import Buffer
from mirgen.runtime.device.streams import Stream
from mirgen.runtime.program import launches, scratch
from mirgen.runtime.program.arrays import Root
from mirgen.runtime.program.placement import Placement
from mirgen.runtime.program.results import Result
from mirgen.runtime.program.script import Argument, Script
from mirgen.runtime.program.trace import Trace

_WORKSPACE = {"workspace": Buffer("workspace", "workspace", ("u32",), ("",), at_least=True)}

# A graph's launches are ordered, so it can keep its scratch, and save each call an allocation.
_MOST_KEPT_WORDS = 2**18


class Setting:
    """What all replays of one trace share. Its construction compiles the kernels.

    A call's addresses are those of its arguments, its outputs and its scratch, in that order.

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
        self.site, self.backend, self.build = site, trace.backend, result.build
        arguments = trace.roots[: len(arrays)]
        for root in result.outputs:
            site.check_can_allocate(root.name or "the output")
        self.slots = {root: slot for slot, root in enumerate([*arguments, *result.outputs])}
        self.alignment = max([root.alignment for root in result.scratch], default=1)
        self.workspace = workspace.index if workspace and result.scratch else None
        if workspace and result.scratch:
            workspace.written = workspace.declared = True
            workspace.alignment = self.alignment
        written = (root.index for root in arguments if root.written)
        self.written_tensors = [i for i in written if library_of(arrays[i]) is TORCH]
        self.held = list(trace.held.storage.values())
        self.held_written = list(trace.held.written_tensors.values())
        self.tensors = trace.held.tensors()
        self._pointers = [tensor.data_ptr() for tensor in self.tensors]
        self.functions = launches.load(trace.steps, trace.backend)

    def has_moved(self) -> bool:
        """Tell whether one of the `tensors` that the function holds now has other memory."""
        return [*map(sys.modules["torch"].Tensor.data_ptr, self.tensors)] != self._pointers

    def written_among(self, arrays: list[Any]) -> list[Any]:
        return [*map(arrays.__getitem__, self.written_tensors), *self.held_written]


class Replay:
    """Checks a call's addresses, allocates for it, and launches."""

    def __init__(self, setting: Setting, script: Script) -> None:
        self.setting, self.length = setting, len(script.steps)
        self._site = site = setting.site
        library, device, arguments = site.library, site.device, script.arguments
        offsets, words = scratch.lay_out(script.scratch, self.length)
        self.outputs = [library.maker(shape, r.view.dtype, device) for r, shape in script.outputs]
        self._make_scratch = None
        if setting.workspace is not None:
            root, view, _ = arguments[setting.workspace]
            call = Call(site.owner, _WORKSPACE, {"workspace": view}, device, setting.backend)
            call.expect("workspace", (words,))
            arguments = arguments.copy()
            arguments[root.index] = Argument(root, call.checked["workspace"], 4 * words)
        elif words:
            # Pools align to 256 bytes, but NumPy does not.
            slack = setting.alignment // 4 if setting.alignment > 16 else 0
            self._make_scratch = library.maker((words + slack,), "u32", device)
        self.keeps_scratch = setting.workspace is None and words <= _MOST_KEPT_WORDS
        self.writes_tensors = bool(setting.written_tensors or setting.held_written)
        self.placement = Placement(site.owner, arguments, script.steps, script.held)
        self.launches = launches.for_steps(
            script.steps, setting.functions, setting.backend, setting.slots, offsets
        )

    def __call__(
        self,
        arrays: list[Any],
        addresses: tuple[int, ...],
        scalars: list[Any],
        stream: Stream | None,
    ) -> Any:
        """Launch, and return the result. `arrays` is extended with the outputs."""
        if addresses != self.placement.passed:
            self.placement.check(addresses)
        site, setting = self._site, self.setting
        if not (self.length or self.outputs):
            return setting.build(arrays, scalars)
        handle = site.current_stream() if stream is None else site.given_stream(stream)
        found = [*addresses]
        for make in self.outputs:
            arrays.append(array := make(handle))
            found.append(site.library.address(array))
        runner = self.launches.runner(handle)
        if self.keeps_scratch and runner is not self.launches:
            found.append((runner.kept or self.keep_scratch(runner, handle))[0][0])
        else:
            found.append(self._scratch(arrays, addresses, handle))
        runner.run(found, scalars, handle)
        if self.writes_tensors:
            version_raiser()(setting.written_among(arrays))
        if CAPTURES or stream is not None:
            site.keep([*arrays, setting.held], setting.written_among(arrays), handle)
        return setting.build(arrays, scalars)

    def keep_scratch(self, graph: Any, stream: int) -> list[Any]:
        """Give a graph its own, and return `graph.kept`, whose first item has the address."""
        arrays: list[Any] = []
        graph.kept.append((self._scratch(arrays, (), stream), arrays))
        return list(graph.kept)

    def _scratch(self, arrays: list[Any], addresses: tuple[int, ...], stream: int) -> int:
        """Return the address of the scratch. If that is allocated, add it to `arrays`."""
        if self._make_scratch:
            arrays.append(array := self._make_scratch(stream))
            start = self._site.library.address(array)
            return start + -start % self.setting.alignment
        return 0 if self.setting.workspace is None else addresses[self.setting.workspace]

    def bind(
        self,
        arrays: list[Any],
        addresses: tuple[int, ...],
        scalars: list[Any],
        stream: Stream | None,
    ) -> Bound[Any]:
        """Check and allocate once."""
        self.placement.check(addresses)
        site, setting = self._site, self.setting
        handle = site.current_stream() if stream is None else site.given_stream(stream)
        outputs = [make(handle) for make in self.outputs]
        arrays += outputs
        found = [*addresses, *map(site.library.address, outputs)]
        fixed = self.launches.fixed([*found, self._scratch(arrays, addresses, handle)], scalars)
        return Bound(
            lambda nothing, stream: fixed.runner(stream).run(nothing, nothing, stream),
            (),
            setting.build(arrays, scalars),
            site=site,
            arrays=[*arrays, setting.held],
            written=[*setting.written_among(arrays), *outputs],
            stream=stream,
        )
