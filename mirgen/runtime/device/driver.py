"""The functions of CUDA's driver that CuPy lacks, such as `cuLaunchKernelEx`.

NVIDIA's cuda-bindings has them, but probes the driver in a way that compute-sanitizer reports as
dozens of errors. They are called with no `argtypes`, which would double the cost of a call, so pass
pointers as ctypes objects or `bytes`.
"""

import contextlib
import ctypes
import functools
import struct
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from mirgen.arithmetic import round_up
from mirgen.errors import DeviceError
from mirgen.runtime.cuda import cupy
from mirgen.runtime.device.tensor_maps import ARGUMENT, SWIZZLES, TensorMap

COOPERATIVE = 2
CLUSTER_DIMENSION = 4
PROGRAMMATIC_STREAM_SERIALIZATION = 6

_RELAXED_CAPTURE = 2
_MAX_STREAMS = 64
_CONFIG = struct.Struct("7I2PI")
_ATTRIBUTE = struct.Struct("i4x3I52x")
# A copy needs no more of a type than its size. These are the unsigned ones.
_MAP_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}
_L2_LINES_OF_128 = 2


@functools.cache
def driver() -> Any:
    """Return the driver's library."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def fail(status: int, doing: str) -> NoReturn:
    """Raise for a function's result that was not 0."""
    raise DeviceError(f"{doing}: {cupy().cuda.driver.CUDADriverError(status)}")


def check(status: int, doing: str) -> None:
    """Raise unless a function's result is 0."""
    if status:
        fail(status, doing)


@contextlib.contextmanager
def beside_captures() -> Iterator[None]:
    """Keep this thread's calls from spoiling a capture of some other stream."""
    mode = ctypes.c_int(_RELAXED_CAPTURE)
    driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    try:
        yield
    finally:
        driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))


def starter(
    function: int, geometry: tuple[int, ...], attributes: tuple[tuple[int, int, int, int], ...]
) -> Callable[..., None]:
    """Return CuPy's `launchKernel` or, as that takes no attributes, a slower stand-in for it.

    Call it with this function and geometry, and then the stream, the table and 0.

    Args:
        geometry: The grid, the block and the shared bytes.
        attributes: Each is an identifier and three words of value.
    """
    api = cupy().cuda.driver
    if not attributes:
        plain: Callable[..., None] = api.launchKernel
        return plain
    launch, pointer, handle = driver().cuLaunchKernelEx, ctypes.c_void_p, ctypes.c_void_p(function)
    listed = ctypes.create_string_buffer(b"".join(_ATTRIBUTE.pack(*each) for each in attributes))
    configs: dict[int, bytes] = {}

    def start(*given: int) -> None:
        if (config := configs.get(stream := given[8])) is None:
            if len(configs) >= _MAX_STREAMS:
                configs.clear()
            config = _CONFIG.pack(*geometry, stream, ctypes.addressof(listed), len(attributes))
            configs[stream] = config
        if status := launch(config, handle, pointer(given[9]), None):
            raise api.CUDADriverError(status)

    return start


def variable(module: int, name: str) -> tuple[int, int]:
    """Return the address and the bytes of a variable in a loaded module."""
    address, size = ctypes.c_uint64(), ctypes.c_size_t()
    status = driver().cuModuleGetGlobal_v2(
        ctypes.byref(address), ctypes.byref(size), ctypes.c_void_p(module), name.encode()
    )
    check(status, f"finding the variable {name}")
    return address.value, size.value


def encode_map(tensor_map: TensorMap, address: int) -> bytes:
    """Return a `CUtensorMap` with no interleave, which reads zeros outside the array."""
    _, itemsize, extents, strides, box, swizzle = tensor_map
    room = ctypes.create_string_buffer(2 * ARGUMENT.size)
    start = round_up(ctypes.addressof(room), ARGUMENT.size)
    long, short = ctypes.c_uint64 * len(box), ctypes.c_uint32 * len(box)
    array = _MAP_TYPES[itemsize], len(box), ctypes.c_void_p(address), long(*extents), long(*strides)
    tile = short(*box), short(*[1] * len(box)), 0, SWIZZLES.index(swizzle), _L2_LINES_OF_128, 0
    if status := driver().cuTensorMapEncodeTiled(ctypes.c_void_p(start), *array, *tile):
        fail(status, f"encoding {tensor_map} at {address:#x}")
    return ctypes.string_at(start, ARGUMENT.size)


def upload(target: int, data: bytes, stream: int) -> None:
    """Copy bytes to the device, in a stream's order."""
    status = driver().cuMemcpyHtoDAsync_v2(
        ctypes.c_uint64(target), data, ctypes.c_size_t(len(data)), ctypes.c_void_p(stream)
    )
    check(status, "copying arguments to the device")
