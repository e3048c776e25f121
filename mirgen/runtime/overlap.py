"""Launches that may start before the previous kernel ends. CuPy lacks them, so this uses NVIDIA's
cuda-bindings."""

from collections.abc import Callable
from typing import Any

from mirgen.errors import DeviceError

_MAX_STREAMS = 64


def overlapping_launch(name: str) -> Callable[..., None] | None:
    """Return a stand-in for CuPy's `launchKernel`, for one function and one geometry.

    Without cuda-bindings it returns None. An ordinary launch is then just as right, and slower.
    """
    try:
        from cuda.bindings import driver
    except ImportError:
        return None
    attribute = driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    # A configuration holds its stream, and is never changed, so that threads can share it.
    prepared: dict[int, tuple[Any, Any]] = {}

    def launch(function: int, *rest: int) -> None:
        stream, arguments = rest[7:9]
        if (pair := prepared.get(stream)) is None:
            config = driver.CUlaunchConfig()
            config.gridDimX, config.gridDimY, config.gridDimZ = rest[:3]
            config.blockDimX, config.blockDimY, config.blockDimZ = rest[3:6]
            config.sharedMemBytes, config.hStream = rest[6], driver.CUstream(stream)
            config.attrs, config.numAttrs = [attribute], 1
            if len(prepared) >= _MAX_STREAMS:
                prepared.clear()
            pair = prepared[stream] = config, driver.CUfunction(function)
        (status,) = driver.cuLaunchKernelEx(*pair, arguments, 0)
        if status:
            raise DeviceError(f"{name}: the launch failed: {status.name}")

    return launch
