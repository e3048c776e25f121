"""A GPU as a backend: loading kernels, and the one path by which they are launched."""

import contextlib
import ctypes
import functools
import math
from collections.abc import Sequence

import attrs

from mirgen.errors import ArgumentError, DeviceError
from mirgen.runtime.cuda import DeviceInfo, cupy, device_info, driver_errors, on_device
from mirgen.runtime.device import driver
from mirgen.runtime.device.arguments import Arguments
from mirgen.runtime.device.arrays import View
from mirgen.runtime.device.backend import DEFAULT_SHARED_BYTES, Function, Launcher
from mirgen.runtime.device.launch import NO_CLUSTER, Launch
from mirgen.runtime.device.signature import Buffer
from mirgen.runtime.device.tensor_maps import TensorMap
from mirgen.runtime.jit import nvrtc
from mirgen.runtime.jit.source import Unit

_MAPS_KEPT = 4096


@functools.cache
def _attributes(
    overlaps: bool, cooperative: bool, cluster: tuple[int, int, int]
) -> tuple[tuple[int, int, int, int], ...]:
    wanted = {driver.PROGRAMMATIC_STREAM_SERIALIZATION: overlaps, driver.COOPERATIVE: cooperative}
    flags = [(name, 1, 0, 0) for name, is_on in wanted.items() if is_on]
    clusters = [(driver.CLUSTER_DIMENSION, *cluster)] * (cluster != NO_CLUSTER)
    return *flags, *clusters


@functools.lru_cache(_MAPS_KEPT)
def _encoded(device: int, tensor_map: TensorMap, address: int) -> bytes:
    with on_device(device):
        return driver.encode_map(tensor_map, address)


class Gpu:
    """One CUDA device. Modules stay loaded for good, since a captured graph may use them."""

    def __init__(self, index: int) -> None:
        self._info = device_info(index)
        self.card, self.compute_capability = self._info.name, self._info.compute_capability
        self.multiprocessors = self._info.multiprocessors
        self.max_shared = self._info.max_shared_memory
        self._functions: dict[tuple[object, ...], GpuFunction] = {}
        self._is_capturing = driver.driver().cuStreamIsCapturing
        self._captured: dict[bytes, bytes] = {}

    def load(self, unit: Unit) -> Function:
        cubin = nvrtc.compile_unit(unit, self._info.arch)
        key = unit.entry, unit.adopted, cubin.image
        if key not in self._functions:
            self._functions.setdefault(key, self._load(unit, cubin))
        return self._functions[key]

    def _load(self, unit: Unit, cubin: nvrtc.Cubin) -> "GpuFunction":
        api = cupy().cuda.driver
        with driver_errors(f"{unit.kernel}: loading the kernel"), on_device(self._info.index):
            handle = api.moduleGetFunction(module := api.moduleLoadData(cubin.image), cubin.symbol)
            filled = [driver.variable(module, name) for name in cubin.filled]
            static = api.funcGetAttribute(api.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, handle)
            threads = api.funcGetAttribute(api.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, handle)
            context = api.ctxGetCurrent()
        return GpuFunction(unit.kernel, handle, self._info, context, static, threads, filled)

    def encode(self, tensor_map: TensorMap, address: int) -> bytes:
        return _encoded(self._info.index, tensor_map, address)

    def chain(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def zero(self, pointer: int, size: int, stream: int) -> None:
        with driver_errors("zeroing a buffer"), on_device(self._info.index):
            cupy().cuda.runtime.memsetAsync(pointer, 0, size, stream)

    def upload(self, target: int, data: bytes, stream: int) -> None:
        # The driver copies so few bytes at once, but a graph reads them again at each replay.
        if self.capturing(stream):
            data = self._captured.setdefault(data, data)
        with on_device(self._info.index):
            driver.upload(target, data, stream)

    def move(self, target: int, source: int, size: int, stream: int) -> None:
        runtime = cupy().cuda.runtime
        with driver_errors("copying an array"), on_device(self._info.index):
            runtime.memcpyAsync(target, source, size, runtime.memcpyDeviceToDevice, stream)

    def capturing(self, stream: int) -> bool:
        status = ctypes.c_int()
        if stream:
            asked = self._is_capturing(ctypes.c_void_p(stream), ctypes.byref(status))
            if asked:
                # A special handle means nothing in a thread that has no context yet.
                with driver_errors("asking about a stream"), on_device(self._info.index):
                    return bool(cupy().cuda.runtime.streamIsCapturing(stream))
        return bool(status)

    def synchronize(self, stream: int) -> None:
        with driver_errors("waiting for a stream"), on_device(self._info.index):
            cupy().cuda.runtime.streamSynchronize(stream)

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        runtime = cupy().cuda.runtime
        with driver_errors("copying an array"), on_device(self._info.index):
            runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, stream)
            runtime.streamSynchronize(stream)


@attrs.define(eq=False)
class GpuFunction:
    """A kernel that is loaded on one device."""

    name: str
    handle: int
    device: DeviceInfo
    context: int
    static_shared: int
    max_threads: int
    filled: Sequence[tuple[int, int]] = ()
    _shared_allowed: int = DEFAULT_SHARED_BYTES

    def overlaps(self, launch: Launch) -> bool:
        return launch.overlap and self.device.compute_capability >= (9, 0)

    def launcher(self, launch: Launch, buffers: Sequence[tuple[Buffer, View | None]]) -> Launcher:
        if self.static_shared + launch.shared > self._shared_allowed:
            self._allow_all_shared_memory()
        if launch.cooperative:
            self._check_resident(launch)
        attributes = _attributes(self.overlaps(launch), launch.cooperative, launch.cluster)
        gx, gy, gz, bx, by, bz, shared = geometry = (*launch.grid, *launch.block, launch.shared)
        handle, api = self.handle, cupy().cuda.driver
        start = driver.starter(handle, geometry, attributes)
        context, current_context = self.context, api.ctxGetCurrent

        def launcher(arguments: Arguments, stream: int) -> None:
            try:
                if current_context() == context:
                    start(handle, gx, gy, gz, bx, by, bz, shared, stream, arguments.table, 0)
                else:
                    with on_device(self.device.index):
                        start(handle, gx, gy, gz, bx, by, bz, shared, stream, arguments.table, 0)
            except api.CUDADriverError as error:
                raise DeviceError(f"{self.name}: the launch failed: {error}") from error

        return launcher

    def _check_resident(self, launch: Launch) -> None:
        with driver_errors(self.name), on_device(self.device.index):
            each = cupy().cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
                self.handle, math.prod(launch.block), launch.shared
            )
        if (blocks := math.prod(launch.grid)) > each * self.device.multiprocessors:
            raise ArgumentError(
                f"{self.name}: a cooperative launch needs all its {blocks} blocks to run at once, "
                f"but the device holds {each * self.device.multiprocessors} of them, {each} on "
                "each multiprocessor. Size the grid by `Multiprocessors`"
            )

    def _allow_all_shared_memory(self) -> None:
        api, most = cupy().cuda.driver, self.device.max_shared_memory
        attribute = api.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        with driver_errors(self.name), on_device(self.device.index):
            api.funcSetAttribute(self.handle, attribute, most - self.static_shared)
        self._shared_allowed = most
