"""Brings bytes from files to arrays, with no copy in host memory but the page cache's.

A `device` is PyTorch's. None stands for CuPy's current GPU or, on the emulator, for NumPy.
"""

import concurrent.futures
import contextlib
import ctypes
import functools
import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from mirgen.errors import ArgumentError, FileError, os_errors
from mirgen.integrations.checkpoints.files import Entry
from mirgen.ops.references import Array
from mirgen.runtime.cuda import cupy, device_info, driver_errors, on_device
from mirgen.runtime.device import libraries
from mirgen.runtime.device.backend import EMULATOR
from mirgen.runtime.device.place import Place, place_of

# One thread copies a few GB a second from the page cache, which is a tenth of what the bus takes.
_THREADS = 8
_CHUNK_BYTES = 2**21

_Chunk: TypeAlias = tuple[int, list[tuple[str, int, int]]]
"""Where some bytes go in an array, and the file, start and size of each piece of them."""


def read(entries: Sequence[Entry], shape: Sequence[int], dtype: str, device: Any) -> Any:
    """Return the bytes of some tensors, one after the other, as one array."""
    array = _empty(tuple(shape), dtype, device)
    if getattr(array, "is_meta", False) or not array.nbytes:
        return array
    address = libraries.require_library("Checkpoint", "an array", array).address(array)
    assert array.nbytes == sum(entry.size for entry in entries)
    if isinstance(array, np.ndarray) or getattr(array, "is_cpu", False):
        _fill(entries, functools.partial(_to_host, address))
        return array
    place = place_of("Checkpoint", array)
    place.backend.synchronize(place.stream)  # The memory may still be in use by earlier work.
    _fill(entries, functools.partial(_to_card, place, address))
    return array


def read_on_host(entries: Sequence[Entry], shape: Sequence[int], dtype: str) -> Array:
    """The same as a NumPy array, for small tensors that say how to read the others."""
    values = np.empty(shape, libraries.numpy_dtype(dtype))
    _fill(entries, functools.partial(_to_host, values.ctypes.data))
    return values


def upload(values: Array, device: Any) -> Any:
    """Return a copy of some values."""
    array = _empty(values.shape, libraries.short_name(values.dtype), device)
    place_of("Checkpoint", array).upload(array, np.ascontiguousarray(values))
    return array


def torch_device(owner: str, device: Any) -> Any:
    """Return a device as PyTorch's object, if arrays can be made there."""
    torch = importlib.import_module("torch")
    try:
        found = torch.device(device)
    except (RuntimeError, TypeError):
        found = None
    if found is None or found.type not in ("cuda", "cpu", "meta"):
        raise ArgumentError(f"{owner}: device must be a GPU or the CPU, got {device!r}")
    if found.type == "cuda":
        device_info(found.index)  # It explains why there is no GPU.
    return found


def _empty(shape: tuple[int, ...], dtype: str, device: Any) -> Any:
    if device is not None:
        device, torch = torch_device("Checkpoint", device), importlib.import_module("torch")
        return torch.empty(shape, dtype=libraries.TORCH.dtype(dtype), device=device)
    if EMULATOR.get():
        return np.empty(shape, libraries.numpy_dtype(dtype))
    device_info()
    return cupy().empty(shape, libraries.numpy_dtype(dtype))


def _chunks(entries: Sequence[Entry]) -> list[_Chunk]:
    """Small tensors share a chunk, and so a copy to the card."""
    chunks: list[_Chunk] = []
    done = 0
    for *_, path, start, size in entries:
        while size:
            if done % _CHUNK_BYTES == 0:
                chunks.append((done, []))
            taken = min(size, _CHUNK_BYTES - done % _CHUNK_BYTES)
            chunks[-1][1].append((path, start, taken))
            start, size, done = start + taken, size - taken, done + taken
    return chunks


def _fill(entries: Sequence[Entry], move: Callable[[list[_Chunk], dict[str, int]], None]) -> None:
    chunks = _chunks(entries)
    with os_errors("reading a checkpoint"), contextlib.ExitStack() as stack:
        files = {}
        for path in {entry.path for entry in entries}:
            files[path] = os.open(path, os.O_RDONLY)
            stack.callback(os.close, files[path])
        count = min(_THREADS, len(chunks))
        if count <= 1:
            move(chunks, files)
            return
        pool = stack.enter_context(concurrent.futures.ThreadPoolExecutor(count, "mirgen reader"))
        for share in [pool.submit(move, chunks[n::count], files) for n in range(count)]:
            share.result()


def _read_chunk(chunk: _Chunk, files: dict[str, int], address: int) -> int:
    done = 0
    for path, start, size in chunk[1]:
        target = memoryview((ctypes.c_char * size).from_address(address + done))
        while target:
            if not (count := os.preadv(files[path], [target], start)):
                raise FileError(f"{path} was cut short while it was being read")
            target, start = target[count:], start + count
        done += size
    return done


def _to_host(address: int, chunks: list[_Chunk], files: dict[str, int]) -> None:
    for chunk in chunks:
        _read_chunk(chunk, files, address + chunk[0])


def _to_card(place: Place, address: int, chunks: list[_Chunk], files: dict[str, int]) -> None:
    with _pinned(place.device) as staging:
        for chunk in chunks:
            size = _read_chunk(chunk, files, staging)
            place.backend.copy(address + chunk[0], staging, size, place.stream)


@contextlib.contextmanager
def _pinned(device: int) -> Iterator[int]:
    """Lend a chunk of the page-locked memory that CuPy keeps in a pool."""
    with driver_errors("allocating pinned memory"), on_device(device):
        memory = cupy().cuda.alloc_pinned_memory(_CHUNK_BYTES)
    yield memory.ptr
