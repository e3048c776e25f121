"""Launches that may start before the previous kernel ends.

CuPy lacks `cuLaunchKernelEx`, so this calls the driver itself. NVIDIA's cuda-bindings has it, but
probes the driver for functions in a way that compute-sanitizer reports as dozens of errors.
"""

import ctypes
import functools
import sys
from typing import Any

from mirgen.runtime.cuda import cupy

_PROGRAMMATIC_STREAM_SERIALIZATION = 6
_MAX_CONFIGS = 1024


class _Attribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int), ("value", ctypes.c_uint64 * 8))


class _Config(ctypes.Structure):
    _fields_ = (
        ("grid_block_shared", ctypes.c_uint * 7),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("attribute_count", ctypes.c_uint),
    )


_OVERLAP = ctypes.pointer(_Attribute(_PROGRAMMATIC_STREAM_SERIALIZATION, (1,)))


@functools.cache
def _launch_kernel_ex() -> Any:
    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    driver.cuLaunchKernelEx.argtypes = [ctypes.c_void_p] * 4
    return driver.cuLaunchKernelEx


@functools.lru_cache(_MAX_CONFIGS)
def _config(geometry_and_stream: tuple[int, ...]) -> Any:
    """A configuration is never changed, so threads can share it."""
    return ctypes.byref(_Config(geometry_and_stream[:7], geometry_and_stream[7], _OVERLAP, 1))


def launch_overlapping(function: int, *rest: int) -> None:
    """Take the arguments of CuPy's `launchKernel`, and raise as it does."""
    if status := _launch_kernel_ex()(_config(rest[:8]), function, rest[8], None):
        cupy().cuda.driver.check_status(status)
