"""The one place that imports CuPy, and what it knows about devices."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import attrs

from mirgen.architectures import name_of
from mirgen.errors import DeviceError

INSTALL_HINT = "install mirgen with its `cuda13` extra (`cuda12` for a CUDA 12 driver)"


@functools.cache
def cupy() -> Any:
    """Import CuPy, which takes about a second, at its first use."""
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(f"CuPy cannot be imported ({error}): {INSTALL_HINT}") from error
    return cupy


@contextlib.contextmanager
def driver_errors(doing: str) -> Iterator[None]:
    """Turn CuPy's driver and runtime errors into `DeviceError`."""
    cuda = cupy().cuda
    try:
        yield
    except (cuda.driver.CUDADriverError, cuda.runtime.CUDARuntimeError) as error:
        raise DeviceError(f"{doing}: {error}") from error


@contextlib.contextmanager
def on_device(index: int) -> Iterator[None]:
    """Make a device's context current, even in a thread that has none yet."""
    cuda = cupy().cuda
    previous = cuda.driver.ctxGetCurrent()
    cuda.runtime.setDevice(index)
    try:
        yield
    finally:
        if previous:
            cuda.driver.ctxSetCurrent(previous)


@attrs.frozen(kw_only=True)
class DeviceInfo:
    """What a GPU is and has. Sizes are in bytes."""

    index: int
    name: str
    compute_capability: tuple[int, int]
    multiprocessors: int
    memory: int
    l2_cache: int
    max_shared_memory: int
    """The most that one block can have."""

    @property
    def arch(self) -> str:
        """The architecture's name, such as `sm_90`."""
        return name_of(self.compute_capability)


def device_count() -> int:
    """Count the usable GPUs: 0 when CuPy or the driver is missing."""
    try:
        with driver_errors("counting GPUs"):
            return int(cupy().cuda.runtime.getDeviceCount())
    except DeviceError:
        return 0


def device_info(index: int | None = None) -> DeviceInfo:
    """Describe a GPU, by default the current one."""
    runtime = cupy().cuda.runtime
    with driver_errors("no usable GPU"):
        index = runtime.getDevice() if index is None else index
    return _describe(index)


@functools.cache
def _describe(index: int) -> DeviceInfo:
    with driver_errors(f"no usable GPU {index}"):
        properties = cupy().cuda.runtime.getDeviceProperties(index)
    return DeviceInfo(
        index=index,
        name=properties["name"].decode(),
        compute_capability=(properties["major"], properties["minor"]),
        multiprocessors=properties["multiProcessorCount"],
        memory=properties["totalGlobalMem"],
        l2_cache=properties["l2CacheSize"],
        max_shared_memory=properties["sharedMemPerBlockOptin"],
    )
