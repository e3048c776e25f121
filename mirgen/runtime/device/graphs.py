"""CUDA graph capture and event timing."""

import contextlib
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from mirgen.errors import DeviceError
from mirgen.runtime.cuda import cupy, device_info, driver_errors, on_device
from mirgen.runtime.device.libraries import version_raiser
from mirgen.runtime.device.lifetimes import CAPTURES, Holdings
from mirgen.runtime.device.streams import Stream, cupy_stream, stream_handle, torch_stream
from mirgen.runtime.device.tracing import refuse_in_program


def _current_stream(device: int) -> int:
    """Return CuPy's current stream or, if that is the default one, PyTorch's."""
    handle: int = cupy().cuda.get_current_stream(device).ptr
    if not handle and _torch_in_use():
        handle = sys.modules["torch"].cuda.current_stream(device).cuda_stream
    return handle


def _torch_in_use() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.cuda.is_initialized())


class Graph:
    """The launches that `capture` recorded, and the arrays that they use."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._holdings = Holdings()
        self._executable: Any = None

    def replay(self, *, stream: Stream | None = None) -> None:
        """Run the launches again, on `stream` or else the current one, without waiting."""
        refuse_in_program("the replay of a graph")
        if self._executable is None:
            raise DeviceError("Graph.replay: the capture has not ended, or it failed")
        if stream is None:
            stream = _current_stream(self._device)
        handle = stream_handle("Graph.replay", stream, self._device)
        with driver_errors("Graph.replay"), on_device(self._device):
            cupy().cuda.runtime.graphLaunch(self._executable.graphExec, handle)
        if tensors := self._holdings.written_tensors:
            version_raiser()(tensors.values())


@contextlib.contextmanager
def capture() -> Iterator[Graph]:
    """Record the launches of a `with` block as a CUDA graph, without running them.

    The block runs with a new stream as the current one of CuPy and PyTorch.
    """
    refuse_in_program("a capture")
    device = device_info().index
    graph = Graph(device)
    stream = cupy().cuda.Stream(non_blocking=True)
    with contextlib.ExitStack() as stack:
        stack.enter_context(driver_errors("capture"))
        stack.enter_context(cupy_stream(stream.ptr, device))
        stack.enter_context(_holding_cupy_memory(graph))
        if _torch_in_use():
            stack.enter_context(torch_stream(stream.ptr, device))
            stack.enter_context(_holding_torch_memory(graph))
        CAPTURES[stream.ptr] = graph._holdings
        stack.callback(CAPTURES.pop, stream.ptr)
        # Pools are kept by stream handle, so the handle must not be reused while the graph lives.
        graph._holdings.arrays.append(stream)
        stream.begin_capture()
        try:
            yield graph
        except BaseException:
            with contextlib.suppress(cupy().cuda.runtime.CUDARuntimeError):
                stream.end_capture()
            raise
        graph._executable = stream.end_capture()


def _holding_cupy_memory(graph: Graph) -> Any:
    allocate = cupy().cuda.get_allocator()

    def allocate_and_hold(size: int) -> Any:
        graph._holdings.arrays.append(memory := allocate(size))
        return memory

    return cupy().cuda.using_allocator(allocate_and_hold)


@contextlib.contextmanager
def _holding_torch_memory(graph: Graph) -> Iterator[None]:
    """Give the graph a pool of its own, as `torch.cuda.graph` does.

    `torch.cuda.MemPool` would do, but it ends the process if it is freed during another capture.
    """
    torch, device = sys.modules["torch"], graph._device
    pool = torch.cuda.graph_pool_handle()
    torch._C._cuda_beginAllocateCurrentStreamToPool(device, pool)
    weakref.finalize(graph, torch._C._cuda_releasePool, device, pool).atexit = False
    try:
        yield
    finally:
        torch._C._cuda_endAllocateToPool(device, pool)


class Timer:
    """Times the device work that a `with` block queues on one stream, with CUDA events."""

    def __init__(self, *, stream: Stream | None = None) -> None:
        refuse_in_program("a timer")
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
