"""Where a kernel runs: a GPU, or the emulator."""

import contextvars
import functools
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import attrs

from mirgen.errors import ArgumentError, DeviceError
from mirgen.runtime import nvrtc
from mirgen.runtime.arrays import HOST, View
from mirgen.runtime.cuda import cupy, device_info, driver_errors, on_device
from mirgen.runtime.launch import Launch, reordered
from mirgen.runtime.overlap import launch_overlapping
from mirgen.runtime.signature import Buffer
from mirgen.runtime.source import Unit

DEFAULT_SHARED_BYTES = 48 * 1024

Launcher: TypeAlias = Callable[[int, int], None]
"""Takes the address of the table of argument pointers, and a stream."""


class Function(Protocol):
    """A loaded kernel."""

    @property
    def static_shared(self) -> int: ...

    @property
    def max_threads(self) -> int: ...

    def launcher(self, launch: Launch, buffers: Sequence[tuple[Buffer, View | None]]) -> Launcher:
        """Prepare launches of one geometry."""


class Backend(Protocol):
    """A device that loads and runs kernels."""

    @property
    def card(self) -> str: ...

    @property
    def compute_capability(self) -> tuple[int, int]: ...

    @property
    def multiprocessors(self) -> int: ...

    @property
    def max_shared(self) -> int: ...

    def load(self, unit: Unit) -> Function: ...

    def zero(self, pointer: int, size: int, stream: int) -> None: ...

    def capturing(self, stream: int) -> bool: ...

    def synchronize(self, stream: int) -> None: ...

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        """Copy between the device and the host, after the stream's work, and wait for it."""


EMULATOR: contextvars.ContextVar[Backend | None] = contextvars.ContextVar("emulator", default=None)
"""Set inside `mirgen.emulate()`."""


def backend_for(owner: str, name: str, device: int) -> Backend:
    """Return the backend for the argument `name`, which is on `device`."""
    emulator = EMULATOR.get()
    if device == HOST:
        if emulator is None:
            raise ArgumentError(
                f"{owner}: {name} is in host memory. Move it to the GPU, or run the kernel on "
                "the CPU inside `with mirgen.emulate():`"
            )
        return emulator
    if emulator is not None:
        raise ArgumentError(
            f"{owner}: {name} is on GPU {device}, but `mirgen.emulate()` takes NumPy arrays "
            "and CPU tensors"
        )
    return _gpu(device)


@functools.cache
def _gpu(index: int) -> Backend:
    return Gpu(index)


class Gpu:
    """One CUDA device. Modules stay loaded for good, since a captured graph may use them."""

    def __init__(self, index: int) -> None:
        self._info = device_info(index)
        self.card, self.compute_capability = self._info.name, self._info.compute_capability
        self.multiprocessors = self._info.multiprocessors
        self.max_shared = self._info.max_shared_memory
        self._functions: dict[tuple[object, ...], _GpuFunction] = {}

    def load(self, unit: Unit) -> Function:
        cubin = nvrtc.compile_unit(unit, self._info.arch)
        key = unit.entry, unit.adopted, cubin.image
        if key not in self._functions:
            self._functions.setdefault(key, self._load(unit, cubin))
        return self._functions[key]

    def _load(self, unit: Unit, cubin: nvrtc.Cubin) -> "_GpuFunction":
        driver = cupy().cuda.driver
        with driver_errors(f"{unit.kernel}: loading the kernel"), on_device(self._info.index):
            handle = driver.moduleGetFunction(driver.moduleLoadData(cubin.image), cubin.symbol)
            static = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, handle)
            threads = driver.funcGetAttribute(
                driver.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, handle
            )
            context = driver.ctxGetCurrent()
        room = self.max_shared - static
        order = unit.adopted.order if unit.adopted else ()
        return _GpuFunction(
            unit.kernel, handle, self._info.index, context, static, threads, room, order
        )

    def zero(self, pointer: int, size: int, stream: int) -> None:
        with driver_errors("zeroing a buffer"), on_device(self._info.index):
            cupy().cuda.runtime.memsetAsync(pointer, 0, size, stream)

    def capturing(self, stream: int) -> bool:
        with driver_errors("asking about a stream"), on_device(self._info.index):
            return bool(stream and cupy().cuda.runtime.streamIsCapturing(stream))

    def synchronize(self, stream: int) -> None:
        with driver_errors("waiting for a stream"), on_device(self._info.index):
            cupy().cuda.runtime.streamSynchronize(stream)

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        runtime = cupy().cuda.runtime
        with driver_errors("copying an array"), on_device(self._info.index):
            runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, stream)
            runtime.streamSynchronize(stream)


@attrs.frozen
class _GpuFunction:
    name: str
    handle: int
    device: int
    context: int
    static_shared: int
    max_threads: int
    max_dynamic_shared: int
    order: tuple[int, ...] = ()

    def launcher(self, launch: Launch, buffers: Sequence[tuple[Buffer, View | None]]) -> Launcher:
        driver = cupy().cuda.driver
        if self.static_shared + launch.shared > DEFAULT_SHARED_BYTES:
            attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            with driver_errors(self.name), on_device(self.device):
                driver.funcSetAttribute(self.handle, attribute, self.max_dynamic_shared)
        start, handle, shared = driver.launchKernel, self.handle, launch.shared
        if launch.overlap and device_info(self.device).compute_capability >= (9, 0):
            start = launch_overlapping
        (gx, gy, gz), (bx, by, bz) = launch.grid, launch.block
        context, current_context = self.context, driver.ctxGetCurrent

        def launcher(arguments: int, stream: int) -> None:
            try:
                if current_context() == context:
                    start(handle, gx, gy, gz, bx, by, bz, shared, stream, arguments, 0)
                else:
                    with on_device(self.device):
                        start(handle, gx, gy, gz, bx, by, bz, shared, stream, arguments, 0)
            except driver.CUDADriverError as error:
                raise DeviceError(f"{self.name}: the launch failed: {error}") from error

        return reordered(launcher, self.order) if self.order else launcher
