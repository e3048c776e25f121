"""The emulator as a backend of the runtime: loads compiled kernels and launches them."""

import ctypes
import functools
import math
import threading
from collections.abc import Sequence
from pathlib import Path

import attrs

from mirgen.emulator import reports, toolchain
from mirgen.errors import CompileError, EmulationError
from mirgen.runtime.device.arguments import Arguments
from mirgen.runtime.device.arrays import View, overlaps_itself
from mirgen.runtime.device.backend import DEFAULT_SHARED_BYTES, Function, Launcher
from mirgen.runtime.device.launch import Launch
from mirgen.runtime.device.signature import Buffer
from mirgen.runtime.jit.source import Unit

_MAX_FRAMES = 16
_MAX_STEPS = 8
_Triple = ctypes.c_uint * 3

# The harness keeps the state of one launch.
_RUNNING = threading.Lock()


# These three have twins in harness/state.h.
class _Region(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("start", ctypes.c_size_t),
        ("size", ctypes.c_size_t),
        ("writable", ctypes.c_int),
        ("steps", ctypes.c_int),
        ("stride", ctypes.c_size_t * _MAX_STEPS),
        ("span", ctypes.c_size_t * _MAX_STEPS),
    )


class _Request(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("arguments", ctypes.c_void_p),
        ("buffers", ctypes.POINTER(_Region)),
        ("buffer_count", ctypes.c_int),
        ("check_races", ctypes.c_int),
        ("grid", _Triple),
        ("block", _Triple),
        ("dynamic_shared", ctypes.c_size_t),
    )


class _Fault(ctypes.Structure):
    _fields_ = (
        ("text", ctypes.c_char * 512),
        ("block", _Triple),
        ("thread", ctypes.c_int),
        ("other_thread", ctypes.c_int),
        ("frames", ctypes.c_size_t * _MAX_FRAMES),
        ("other_frame", ctypes.c_size_t),
    )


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

    def zero(self, pointer: int, size: int, stream: int) -> None:
        ctypes.memset(pointer, 0, size)

    def capturing(self, stream: int) -> bool:
        return False

    def synchronize(self, stream: int) -> None:
        """A launch has ended by the time that it returns."""

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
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


def _region(buffer: Buffer, view: View, start: int) -> _Region:
    region = _Region(buffer.name.encode(), start, view.span, buffer.role != "in")
    gaps, span = [], view.itemsize
    for stride, extent in [] if overlaps_itself(view) else view.steps():
        if stride > span:
            gaps.append((stride, span))
        span += (extent - 1) * stride
    region.steps = min(len(gaps), _MAX_STEPS)
    for step in range(region.steps):
        region.stride[step], region.span[step] = gaps[-1 - step]
    return region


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
                _region(buffer, view, arguments.values[index])
                for index, (buffer, view) in enumerate(buffers)
                if view
            ]
            request = _Request(
                self.kernel,
                ctypes.cast(arguments.table, ctypes.c_void_p),
                (_Region * len(regions))(*regions),
                len(regions),
                self.check_races,
                launch.grid,
                launch.block,
                launch.shared,
            )
            fault, block = _Fault(), 0
            with _RUNNING:
                while block < math.prod(launch.grid) and not fault.text:
                    block = self.harness.mirgen_run(
                        ctypes.byref(request), ctypes.c_uint64(block), ctypes.byref(fault)
                    )
            if fault.text:
                raise EmulationError(self._report(fault, launch))

        return launcher

    def _report(self, fault: _Fault, launch: Launch) -> str:
        def thread(index: int, frames: Sequence[int]) -> str:
            x, y, _ = launch.block
            trace = reports.trace(self.unit, self.library, frames)
            return f"thread {(index % x, index // x % y, index // x // y)}{trace}"

        text = f"{self.unit.kernel}: {fault.text.decode(errors='replace')}\n"
        text += f"  in block {tuple(fault.block)}, {thread(fault.thread, fault.frames)}"
        if fault.other_thread >= 0:
            text += f"\n  the other is {thread(fault.other_thread, [fault.other_frame])}"
        return text
