"""The emulator as a backend of the runtime: loads compiled kernels and launches them."""

import contextlib
import ctypes
import math
from collections.abc import Sequence

import attrs

from mirgen.arithmetic import ceil_div
from mirgen.emulator import chain, reports
from mirgen.emulator.loaded import Library
from mirgen.emulator.ptx.step import MULTIPROCESSORS, RESERVED_SHARED_BYTES
from mirgen.emulator.records import Map, Outcome, Region, Regions, Request
from mirgen.errors import ArgumentError, CompileError, EmulationError
from mirgen.runtime.device.arguments import Arguments
from mirgen.runtime.device.arrays import View
from mirgen.runtime.device.backend import DEFAULT_SHARED_BYTES, Function, Launcher
from mirgen.runtime.device.launch import NO_CLUSTER, Launch
from mirgen.runtime.device.signature import Buffer
from mirgen.runtime.device.tensor_maps import TensorMap
from mirgen.runtime.jit.source import Unit

# An H100's multiprocessors, and the blocks, warps and shared memory that each can hold.
_OF_THE_CARD = 132, 32, 64, 228 * 1024


@attrs.frozen
class Emulator:
    """A device with an H100's limits. Its few multiprocessors make grid-stride loops loop."""

    check_races: bool
    card: str = "emulator"
    compute_capability: tuple[int, int] = (9, 0)
    multiprocessors: int = MULTIPROCESSORS
    max_shared: int = 227 * 1024

    def load(self, unit: Unit) -> Function:
        library = Library(unit, translated=False)
        static = library.facts.static_shared
        if static > DEFAULT_SHARED_BYTES:
            raise CompileError(
                f"{unit.kernel} has {static} bytes of static shared memory, and CUDA allows "
                f"{DEFAULT_SHARED_BYTES}: use dynamic shared memory"
            )
        return _Function(unit, library, self.check_races, static, library.facts.max_threads)

    def encode(self, tensor_map: TensorMap, address: int) -> bytes:
        return bytes(Map.of(tensor_map, address))

    def chain(self) -> contextlib.AbstractContextManager[None]:
        return chain.chain()

    def zero(self, pointer: int, size: int, stream: int) -> None:
        self.synchronize(stream)
        ctypes.memset(pointer, 0, size)

    def upload(self, target: int, data: bytes, stream: int) -> None:
        self.synchronize(stream)
        ctypes.memmove(target, data, len(data))

    def move(self, target: int, source: int, size: int, stream: int) -> None:
        self.copy(target, source, size, stream)

    def capturing(self, stream: int) -> bool:
        return False

    def synchronize(self, stream: int) -> None:
        chain.leave_in_flight([])

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        self.synchronize(stream)
        ctypes.memmove(target, source, size)


@attrs.define(eq=False)
class _Function:
    unit: Unit
    library: Library
    check_races: bool
    static_shared: int
    max_threads: int
    _translation: Library | None = None
    _has_state: bool = False
    """`library` has written its own variables, so no other can take its place."""

    @property
    def filled(self) -> Sequence[tuple[int, int]]:
        regions = (self.library.variables[index] for index in self.library.facts.filled)
        return [(region.start, region.size) for region in regions]

    def launcher(self, launch: Launch, buffers: Sequence[tuple[Buffer, View | None]]) -> Launcher:
        launch = self._with_own_cluster(launch)
        resident, blocks = self._resident(launch), math.prod(launch.grid)
        if launch.cooperative and blocks > resident:
            raise ArgumentError(
                f"{self.unit.kernel}: a cooperative launch needs all its {blocks} blocks to run at "
                f"once, but an H100 holds at most {resident} of them"
            )

        def launcher(arguments: Arguments, stream: int) -> None:
            regions = [
                Region.of(self.unit.kernel, buffer, view, arguments.values[index])
                for index, (buffer, view) in enumerate(buffers)
                if view
            ]
            earlier = chain.in_flight() if launch.overlap else []

            def run(library: Library) -> Outcome:
                return self._run(library, launch, arguments, regions, earlier)

            outcome = run(library := self.library)
            if outcome.deferred and not self._has_state:
                # If NVRTC refuses the text, the report of what C++ leaves undefined stands.
                with contextlib.suppress(CompileError):
                    self._translation = self._translation or Library(self.unit, translated=True)
                    outcome = run(library := self._translation)
            if outcome.wrote_variables:
                self.library, self._has_state = library, True
            if outcome.text:
                raise EmulationError(reports.describe(self.unit, library, launch, outcome))
            chain.leave_in_flight(regions if outcome.held_next else regions + earlier)

        return launcher

    def _with_own_cluster(self, launch: Launch) -> Launch:
        """A hand-written kernel may have `__cluster_dims__`."""
        if not (own := self.library.facts.cluster):
            return launch
        x, y, z = (*own, 1, 1)[:3]
        if launch.cluster not in (NO_CLUSTER, (x, y, z)):
            raise ArgumentError(
                f"{self.unit.kernel}: the cluster would be {launch.cluster}, but the function's "
                f"__cluster_dims__ are {x, y, z}"
            )
        launch = launch._replace(cluster=(x, y, z))
        launch.check_geometry(self.unit.kernel)
        return launch

    def _resident(self, launch: Launch) -> int:
        """Return how many blocks the card runs at once, if registers are no limit."""
        multiprocessors, blocks, warps, shared = _OF_THE_CARD
        shared //= self.static_shared + launch.shared + RESERVED_SHARED_BYTES
        return multiprocessors * min(blocks, warps // ceil_div(math.prod(launch.block), 32), shared)

    def _run(
        self,
        library: Library,
        launch: Launch,
        arguments: Arguments,
        regions: list[Region],
        earlier: list[Region],
    ) -> Outcome:
        workspace = ctypes.c_uint64()
        barrier = Region(b"", b"the grid's barrier", ctypes.addressof(workspace), 8, True)
        request = Request(
            kernel=library.kernel,
            arguments=arguments.table,
            buffers=Regions.of(regions + library.variables + [barrier] * launch.cooperative),
            shared=Regions.of(library.shared(launch.shared)),
            in_flight=Regions.of(earlier),
            grid=launch.grid,
            block=launch.block,
            cluster=launch.cluster,
            dynamic_shared=launch.shared,
            resident=self._resident(launch),
            grid_workspace=barrier.start if launch.cooperative else 0,
            check_races=self.check_races,
            translated=library.translated,
            hand_written=bool(self.unit.adopted),
        )
        outcome = Outcome()
        try:
            library.run(request, outcome)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(reports.describe_interrupt(self.unit, library, launch, outcome))
            raise
        return outcome
