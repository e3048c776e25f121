"""CUDA graph capture and event timing."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from mirgen.errors import DeviceError
from mirgen.runtime.cuda import cupy, device_info, driver_errors, on_device
from mirgen.runtime.device.streams import Stream, cupy_stream, stream_handle, torch_stream

# For each stream that `capture` is recording, the arrays allocated on it so far.
_captures: dict[int, list[object]] = {}
# CuPy arrays allocated during captures that mirgen did not start. Nothing tells when those graphs
# die, and CuPy's pool would hand their memory to someone else, so they stay for good.
_orphans: list[object] = []


def keep_for_graph(array: object, stream: int, *, pool_knows_graphs: bool) -> None:
    """Keep an array that was allocated during a capture for as long as the graph may use it."""
    if stream in _captures:
        _captures[stream].append(array)
    elif stream and not pool_knows_graphs and cupy().cuda.runtime.streamIsCapturing(stream):
        _orphans.append(array)


def _current_stream(device: int) -> int:
    """Return CuPy's current stream or, if that is the default one, PyTorch's."""
    handle: int = cupy().cuda.get_current_stream(device).ptr
    if not handle and _torch_in_use():
        handle = sys.modules["torch"].cuda.current_stream(device).cuda_stream
    return handle


def _torch_in_use() -> bool:
    return "torch" in sys.modules and bool(sys.modules["torch"].cuda.is_initialized())


class Graph:
    """The launches that `capture` recorded, and the arrays that mirgen allocated for them."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._arrays: list[object] = []
        self._executable: Any = None

    def replay(self, *, stream: Stream | None = None) -> None:
        """Run the launches again, on `stream` or else the current one, without waiting."""
        if self._executable is None:
            raise DeviceError("Graph.replay: the capture has not ended, or it failed")
        if stream is None:
            stream = _current_stream(self._device)
        handle = stream_handle("Graph.replay", stream, self._device)
        with driver_errors("Graph.replay"), on_device(self._device):
            cupy().cuda.runtime.graphLaunch(self._executable.graphExec, handle)


@contextlib.contextmanager
def capture() -> Iterator[Graph]:
    """Record the launches of a `with` block as a CUDA graph, without running them.

    The block runs with a new stream as the current one of CuPy and PyTorch.
    """
    device = device_info().index
    graph = Graph(device)
    stream = cupy().cuda.Stream(non_blocking=True)
    with contextlib.ExitStack() as stack:
        stack.enter_context(driver_errors("capture"))
        stack.enter_context(cupy_stream(stream.ptr, device))
        if _torch_in_use():
            stack.enter_context(torch_stream(stream.ptr, device))
        _captures[stream.ptr] = graph._arrays
        stack.callback(_captures.pop, stream.ptr)
        # Pools are kept by stream handle, so the handle must not be reused while the graph lives.
        graph._arrays.append(stream)
        stream.begin_capture()
        try:
            yield graph
        except BaseException:
            with contextlib.suppress(cupy().cuda.runtime.CUDARuntimeError):
                stream.end_capture()
            raise
        graph._executable = stream.end_capture()


class Timer:
    """Times the device work that a `with` block queues on one stream, with CUDA events."""

    def __init__(self, *, stream: Stream | None = None) -> None:
        device = device_info().index
        stream = _current_stream(device) if stream is None else stream
        self._stream = stream_handle("Timer", stream, device)
        self._start, self._stop = cupy().cuda.Event(), cupy().cuda.Event()

    def __enter__(self) -> "Timer":
        cupy().cuda.runtime.eventRecord(self._start.ptr, self._stream)
        return self

    def __exit__(self, *exception: object) -> None:
        cupy().cuda.runtime.eventRecord(self._stop.ptr, self._stream)

    @property
    def seconds(self) -> float:
        """Wait for the block's work, and return how long it took."""
        with driver_errors("Timer"):
            self._stop.synchronize()
            return float(cupy().cuda.get_elapsed_time(self._start, self._stop)) / 1000
