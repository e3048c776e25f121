"""Keeps arrays alive for as long as a graph, or a launch on a side stream, may use them."""

import collections
import contextlib
import threading
import time
from typing import Any

import attrs

from mirgen.runtime.cuda import cupy, driver_errors, on_device
from mirgen.runtime.device import driver

_POLL_SECONDS = 0.01


@attrs.define
class Holdings:
    """What a graph needs."""

    arrays: list[object] = attrs.Factory(list)
    written_tensors: dict[int, object] = attrs.Factory(dict)
    """By `id`. Each replay raises their versions."""


CAPTURES: dict[int, Holdings] = {}
"""For each stream that `mirgen.capture` is recording."""

# CuPy arrays allocated during captures that mirgen did not start. Nothing tells when those graphs
# die, and CuPy's pool would hand their memory to someone else, so they stay for good.
_orphans: list[object] = []


def keep_if_captured(array: object, stream: int) -> None:
    """Keep a new CuPy array if someone else's graph is about to use it."""
    if stream and stream not in CAPTURES and cupy().cuda.runtime.streamIsCapturing(stream):
        _orphans.append(array)


class _InFlight:
    """Arrays that are in use on a stream that their library knows nothing of.

    A pool would reuse a freed one at once. A thread lets go of them once their work has run, and
    ends when none are left.
    """

    def __init__(self) -> None:
        self._waiting: collections.deque[tuple[Any, int, object]] = collections.deque()
        self._lock = threading.Lock()
        self._watched = False

    def keep(self, arrays: object, stream: int, device: int) -> None:
        cuda = cupy().cuda
        with driver_errors("recording an event"), on_device(device):
            if stream and cuda.runtime.streamIsCapturing(stream):
                return
            event = cuda.Event(disable_timing=True)
            cuda.runtime.eventRecord(event.ptr, stream)
        with self._lock:
            self._waiting.append((event, device, arrays))
            if not self._watched:
                self._watched = True
                threading.Thread(target=self._watch, name="mirgen lifetimes", daemon=True).start()

    @driver.beside_captures()
    def _watch(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            for _ in range(len(self._waiting)):
                self._look_at(self._waiting.popleft())
            with self._lock:
                if not self._waiting:
                    self._watched = False
                    return

    def _look_at(self, entry: tuple[Any, int, object]) -> None:
        event, device, _ = entry
        # After a failure of the device, nothing more runs.
        with contextlib.suppress(cupy().cuda.runtime.CUDARuntimeError), on_device(device):
            if not event.done:
                self._waiting.append(entry)


keep_until_run = _InFlight().keep
