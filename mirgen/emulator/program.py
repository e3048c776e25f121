"""The emulator as a backend of the runtime: loads compiled kernels and launches them."""

import contextlib
import ctypes
import functools
import math
import threading
from collections.abc import Sequence
from pathlib import Path

import attrs

from mirgen.emulator import chain, reports, toolchain
from mirgen.emulator.records import Outcome, Region, Request
from mirgen.errors import CompileError, EmulationError
from mirgen.runtime.device.arguments import Arguments
from mirgen.runtime.device.arrays import View
from mirgen.runtime.device.backend import DEFAULT_SHARED_BYTES, Function, Launcher
from mirgen.runtime.device.launch import Launch
from mirgen.runtime.device.signature import Buffer
from mirgen.runtime.jit.source import Unit

# The harness keeps the state of one launch.
_RUNNING = threading.Lock()


@attrs.frozen
class Emulator:
    """A device with an H100's limits. Its few multiprocessors make grid-stride loops loop."""

    check_races: bool
    card: str = "emulator"
    compute_capability: tuple[int, int] = (9, 0)
    multiprocessors: int = 3
    max_shared: int = 227 * 1024

    def load(self, unit: Unit) -> Function:
        harness = _harness(toolchain.harness_library())
        library = toolchain.kernel_library(unit)
        with _RUNNING:
            kernel = ctypes.cast(_open(library).mirgen_kernel, ctypes.c_void_p)
            static = harness.mirgen_static_shared(kernel)
        if static > DEFAULT_SHARED_BYTES:
            raise CompileError(
                f"{unit.kernel} has {static} bytes of static shared memory, and CUDA allows "
                f"{DEFAULT_SHARED_BYTES}: use dynamic shared memory"
            )
        return _Function(unit, library, harness, kernel, self.check_races, static)

    def chain(self) -> contextlib.AbstractContextManager[None]:
        return chain.chain()

    def zero(self, pointer: int, size: int, stream: int) -> None:
        self.synchronize(stream)
        ctypes.memset(pointer, 0, size)

    def capturing(self, stream: int) -> bool:
        return False

    def synchronize(self, stream: int) -> None:
        chain.leave_in_flight([])

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        self.synchronize(stream)
        ctypes.memmove(target, source, size)


def _open(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise EmulationError(
            f"the emulator cannot load its code ({error}). TMPDIR must allow executable files"
        ) from None


@functools.cache
def _harness(path: Path) -> ctypes.CDLL:
    harness = _open(path)
    harness.mirgen_static_shared.restype = ctypes.c_size_t
    harness.mirgen_run.restype = ctypes.c_uint64
    return harness


@attrs.frozen
class _Function:
    unit: Unit
    library: Path
    harness: ctypes.CDLL
    kernel: ctypes.c_void_p
    check_races: bool
    static_shared: int
    max_threads: int = 1024

    def launcher(self, launch: Launch, buffers: Sequence[tuple[Buffer, View | None]]) -> Launcher:
        def launcher(arguments: Arguments, stream: int) -> None:
            regions = [
                Region.of(self.unit.kernel, buffer, view, arguments.values[index])
                for index, (buffer, view) in enumerate(buffers)
                if view
            ]
            earlier = chain.in_flight() if launch.overlap else []
            request = Request(
                self.kernel,
                ctypes.cast(arguments.table, ctypes.c_void_p),
                (Region * len(regions))(*regions),
                (Region * len(earlier))(*earlier),
                len(regions),
                len(earlier),
                self.check_races,
                launch.grid,
                launch.block,
                launch.shared,
            )
            fault, block = Outcome(), 0
            with _RUNNING:
                while block < math.prod(launch.grid) and not fault.text:
                    block = self.harness.mirgen_run(
                        ctypes.byref(request), ctypes.c_uint64(block), ctypes.byref(fault)
                    )
            if fault.text:
                raise EmulationError(self._report(fault, launch))
            chain.leave_in_flight(regions if fault.held_next else regions + earlier)

        return launcher

    def _report(self, fault: Outcome, launch: Launch) -> str:
        def thread(index: int, frames: Sequence[int]) -> str:
            trace = reports.trace(self.unit, self.library, frames)
            return f"thread {_coordinates(index, launch.block)}{trace}"

        text = f"{self.unit.kernel}: {fault.text.decode(errors='replace')}\n"
        text += f"  in block {_coordinates(fault.block, launch.grid)}, "
        text += thread(fault.thread, fault.frames)
        if fault.other_thread >= 0:
            text += "\n  the other is "
            if fault.other_block != fault.block:
                text += f"block {_coordinates(fault.other_block, launch.grid)}, "
            text += thread(fault.other_thread, [fault.other_frame])
        return text


def _coordinates(index: int, extents: tuple[int, int, int]) -> tuple[int, int, int]:
    x, y, _ = extents
    return index % x, index // x % y, index // x // y
