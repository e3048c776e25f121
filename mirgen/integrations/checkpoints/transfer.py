"""Brings bytes from files to arrays, with no copy in host memory but the page cache's.

A `device` is PyTorch's. None stands for CuPy's current GPU or, on the emulator, for NumPy.
"""

import collections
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
# While another thread imports, each of a chunk's calls waits 5 ms for the interpreter's lock. So a
# long read takes large chunks.
_LEAST_CHUNK, _MOST_CHUNK = 2**21, 2**24

_Chunk: TypeAlias = tuple[int, list[tuple[str, int, int]]]
"""The address at which some bytes go, and the file, start and size of each piece of them."""
_Move: TypeAlias = Callable[[Iterator[_Chunk], dict[str, int], int], None]


def read(entries: Sequence[Entry], shape: Sequence[int], dtype: str, device: Any) -> Any:
    """Return the bytes of some tensors, one after the other, as one array."""
    array = empty(tuple(shape), dtype, device)
    if not getattr(array, "is_meta", False) and array.nbytes:
        fill([(entries, array)])
    return array


def fill(
    targets: Sequence[tuple[Sequence[Entry], Any]], tell: Callable[[int], None] = lambda _: None
) -> None:
    """Do the same for many arrays on one device, and tell of each count of bytes that is done."""
    assert all(array.nbytes == sum(entry.size for entry in own) for own, array in targets)
    first = targets[0][1]
    address = libraries.require_library("Checkpoint", "an array", first).address
    move: _Move = _to_host
    if not (isinstance(first, np.ndarray) or getattr(first, "is_cpu", False)):
        place = place_of("Checkpoint", first)
        place.backend.synchronize(place.stream)  # The memory may still be in use by earlier work.
        move = functools.partial(_to_card, place)
    _fill([(entries, address(array)) for entries, array in targets], move, tell)


def read_on_host(entries: Sequence[Entry], shape: Sequence[int], dtype: str) -> Array:
    """The same as a NumPy array, for small tensors that say how to read the others."""
    values = np.empty(shape, libraries.numpy_dtype(dtype))
    fill([(entries, values)])
    return values


def upload(values: Array, device: Any) -> Any:
    """Return a copy of some values."""
    array = empty(values.shape, libraries.short_name(values.dtype), device)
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


def empty(shape: tuple[int, ...], dtype: str, device: Any) -> Any:
    """Return a new array."""
    if device is not None:
        device, torch = torch_device("Checkpoint", device), importlib.import_module("torch")
        return torch.empty(shape, dtype=libraries.TORCH.dtype(dtype), device=device)
    if EMULATOR.get():
        return np.empty(shape, libraries.numpy_dtype(dtype))
    device_info()
    return cupy().empty(shape, libraries.numpy_dtype(dtype))


def _chunks(entries: Sequence[Entry], address: int, most: int) -> list[_Chunk]:
    """Small tensors share a chunk, and so a copy to the card."""
    chunks: list[_Chunk] = []
    done = 0
    for *_, path, start, size in entries:
        while size:
            if done % most == 0:
                chunks.append((address + done, []))
            taken = min(size, most - done % most)
            chunks[-1][1].append((path, start, taken))
            start, size, done = start + taken, size - taken, done + taken
    return chunks


def _fill(
    targets: Sequence[tuple[Sequence[Entry], int]], move: _Move, tell: Callable[[int], None]
) -> None:
    entries = [entry for own, _ in targets for entry in own]
    most = _MOST_CHUNK if sum(entry.size for entry in entries) > 2**31 else _LEAST_CHUNK
    waiting = collections.deque(chunk for each in targets for chunk in _chunks(*each, most))
    finished = collections.deque[int]()

    def share() -> Iterator[_Chunk]:
        with contextlib.suppress(IndexError):
            while True:
                yield (chunk := waiting.popleft())
                finished.append(sum(size for *_, size in chunk[1]))

    with os_errors("reading a checkpoint"), contextlib.ExitStack() as stack:
        files = {}
        for path in {entry.path for entry in entries}:
            files[path] = os.open(path, os.O_RDONLY)
            stack.callback(os.close, files[path])
        if (count := min(_THREADS, len(waiting))) <= 1:
            move(share(), files, most)
            tell(sum(finished))
            return
        pool = stack.enter_context(concurrent.futures.ThreadPoolExecutor(count, "mirgen reader"))
        stack.callback(waiting.clear)  # After an error or Ctrl-C, each thread only ends its chunk.
        running = {pool.submit(move, share(), files, most) for _ in range(count)}
        while running:
            ended, running = concurrent.futures.wait(running, 0.1)
            for thread in ended:
                thread.result()
            tell(sum(finished.popleft() for _ in range(len(finished))))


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


def _to_host(chunks: Iterator[_Chunk], files: dict[str, int], most: int) -> None:
    for chunk in chunks:
        _read_chunk(chunk, files, chunk[0])


def _to_card(place: Place, chunks: Iterator[_Chunk], files: dict[str, int], most: int) -> None:
    """The other threads read while one waits for its copy. CuPy keeps pinned memory in a pool."""
    cuda = cupy().cuda
    with driver_errors("copying a tensor to the GPU"), on_device(place.device):
        staging, kind = cuda.alloc_pinned_memory(most), cuda.runtime.memcpyHostToDevice
        for chunk in chunks:
            size = _read_chunk(chunk, files, staging.ptr)
            cuda.runtime.memcpyAsync(chunk[0], staging.ptr, size, kind, place.stream)
            cuda.runtime.streamSynchronize(place.stream)
