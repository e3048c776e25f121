"""What generating needs of a device beside its kernels: memory, and ids while it keeps working."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from mirgen.errors import DeviceError
from mirgen.runtime.cuda import cupy, driver_errors, on_device
from mirgen.runtime.device.arrays import HOST
from mirgen.runtime.device.backend import EMULATOR
from mirgen.runtime.device.libraries import TORCH, numpy_dtype
from mirgen.runtime.device.place import Place
from mirgen.runtime.device.streams import cupy_stream, torch_stream


@contextlib.contextmanager
def working_at(place: Place) -> Iterator[None]:
    """Make a place's device and stream the current ones, or its emulator, in any thread."""
    token = EMULATOR.set(place.backend if place.device == HOST else None)
    try:
        if place.device == HOST:
            yield
        else:
            current = torch_stream if place.library is TORCH else cupy_stream
            with driver_errors("generating"), on_device(place.device):  # noqa: SIM117
                with current(place.stream, place.device):
                    yield
    finally:
        EMULATOR.reset(token)


def free_bytes(place: Place) -> int:
    """Return how much more the place's library can allocate, what its pool holds included."""
    if place.device == HOST:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    free = int(cupy().cuda.runtime.memGetInfo()[0])
    if place.library is TORCH:
        cuda = sys.modules["torch"].cuda
        return free + int(cuda.memory_reserved(place.device) - cuda.memory_allocated(place.device))
    pool = cupy().get_default_memory_pool()
    limit = pool.get_limit() or sys.maxsize
    return int(min(free + pool.free_bytes(), limit - pool.used_bytes()))


def trim(place: Place) -> None:
    """Give the blocks that the library's pool has no use for back to the driver."""
    if place.device == HOST:
        return
    if place.library is TORCH:
        sys.modules["torch"].cuda.empty_cache()
    else:
        cupy().get_default_memory_pool().free_all_blocks()


class NoRoom(DeviceError):
    """The device's memory is too small for the work."""


def require(place: Place, what: str, needed: int) -> None:
    """Refuse what needs more bytes than are free."""
    if needed > (free := free_bytes(place)):
        raise NoRoom(f"{what} does not fit: it needs {needed:,} bytes, and {free:,} are free")


@contextlib.contextmanager
def memory_errors(what: str) -> Iterator[None]:
    """Turn each library's way of running out of memory into `NoRoom`."""
    try:
        yield
    except (MemoryError, getattr(sys.modules.get("torch"), "OutOfMemoryError", MemoryError)) as e:
        raise NoRoom(f"{what} does not fit in the device's memory: {e}") from None


def put(place: Place, array: Any, values: Any, dtype: type) -> None:
    """Write values to the start of a contiguous array, in the stream's order, without waiting."""
    data = np.asarray(values, dtype).tobytes()
    assert len(data) <= array.nbytes
    place.backend.upload(place.library.address(array), data, place.stream)


class Mailbox:
    """Brings a contiguous array to the host, without waiting for the work that is queued after it.

    The copy has its own stream, since one between two graphs would hold the second up. So nothing
    may write the array between `send` and `receive`.
    """

    def __init__(self, place: Place, array: Any) -> None:
        self._place, self._source, self._size = place, place.library.address(array), array.nbytes
        if place.device == HOST:
            self._memory: Any = np.empty(self._size, np.uint8)
            self._address = self._memory.ctypes.data
        else:
            cuda = cupy().cuda
            self._memory = cuda.alloc_pinned_memory(self._size)
            self._address, self._side = self._memory.ptr, cuda.Stream(non_blocking=True)
            self._written, self._copied = (cuda.Event(disable_timing=True) for _ in range(2))
        view, data = place.library.view(array), ctypes.c_char * self._size
        values = np.frombuffer(data.from_address(self._address), numpy_dtype(view.dtype))
        self._values = values.reshape(view.shape)

    def send(self) -> None:
        """Start the copy, after all that is queued on the place's stream."""
        if self._place.device == HOST:
            self._place.backend.copy(self._address, self._source, self._size, self._place.stream)
            return
        runtime, side = cupy().cuda.runtime, self._side.ptr
        runtime.eventRecord(self._written.ptr, self._place.stream)
        runtime.streamWaitEvent(side, self._written.ptr)
        runtime.memcpyAsync(
            self._address, self._source, self._size, runtime.memcpyDeviceToHost, side
        )
        runtime.eventRecord(self._copied.ptr, side)

    def receive(self, count: int) -> list[Any]:
        """Wait for the last copy, and return its first rows."""
        if self._place.device != HOST:
            cupy().cuda.runtime.eventSynchronize(self._copied.ptr)
        return list(self._values[:count].tolist())
