"""How the benchmarks make data, time work, and reach PyTorch."""

import contextlib
import functools
import importlib.util
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

import mirgen
from mirgen.arithmetic import ceil_div
from mirgen.runtime.cuda import cupy
from mirgen.runtime.device.libraries import numpy_dtype
from mirgen.testing import assert_same_bits
from mirgen_kernels._memory_probe import MemoryProbe

CALLS = 16
REPLAYS = 9
ZERO_SHARE = 1.5e-4
"""Of random weights that are packed. They then have more exceptions than real ones have."""
_PROBE_BYTES = 2**31


@attrs.frozen
class Result:
    """One timed piece of work."""

    name: str
    microseconds: float
    bytes_moved: int = 0
    """The fewest bytes that it must read and write, or 0 where that is not the point."""
    peer: str = ""
    peer_microseconds: float | None = None


@attrs.frozen
class Section:
    """The results of one family at one shape, and other facts about it."""

    title: str
    results: Sequence[Result]
    facts: Mapping[str, float] = attrs.Factory(dict)


@attrs.frozen
class _Replay:
    graph: Any
    captured: object
    """Keeps alive the arrays that the graph reads."""

    def __call__(self) -> None:
        self.graph.replay()


@functools.cache
def torch() -> Any:
    """Return PyTorch if it is installed and can use the GPU, or else None."""
    if importlib.util.find_spec("torch") is None:
        return None
    module = importlib.import_module("torch")
    return module if module.cuda.is_available() else None


def as_tensor(array: Any) -> Any:
    """View a CuPy array as a tensor, so that a peer runs on the very same data."""
    return torch().from_dlpack(array)


class Bench:
    """One run on the current GPU."""

    def __init__(self) -> None:
        self.device = mirgen.device_info()
        self._random = cupy().random.default_rng(0)
        self._probe = MemoryProbe()
        # Eight times the size of L2.
        words = self._probe.block_words
        flush = self.integers(2**32, (ceil_div(2 * self.device.l2_cache, words), words), "u32")
        self._flush = self._probe.read.bind(flush)

    def normal(self, shape: tuple[int, ...], dtype: str, scale: float = 1.0) -> Any:
        """Return normally distributed values. Zeros would run faster than real data does."""
        values = self._random.standard_normal(shape, dtype=np.float32)
        values *= scale
        return values.astype(numpy_dtype(dtype), copy=False)

    def integers(self, limit: int, shape: tuple[int, ...], dtype: str) -> Any:
        """Return integers from 0 up to `limit`."""
        return self._random.integers(0, limit - 1, shape, numpy_dtype(dtype), endpoint=True)

    def copies(self, size: int) -> int:
        """Return how many sets of `size` bytes calls must rotate among, so that none is in L2."""
        return min(CALLS, ceil_div(4 * self.device.l2_cache, size))

    def time(self, call: Callable[[int], object], *, peer: bool = False) -> float:
        """Return the microseconds of one call: the median over replays of a graph of `CALLS`.

        L2 is flushed before each replay, which also keeps the GPU busy while it is launched.
        """
        return self.time_in_turns(self.capture(call, peer=peer))[0]

    def capture(self, call: Callable[[int], object], *, peer: bool = False) -> Callable[[], object]:
        """Return the replay of a graph of `CALLS`.

        `call` gets its index in the graph. A peer is captured by PyTorch.
        """
        call(0)
        cupy().cuda.runtime.deviceSynchronize()
        if peer:
            graph = torch().cuda.CUDAGraph()
            with torch().cuda.graph(graph):
                for index in range(CALLS):
                    call(index)
        else:
            with mirgen.capture() as graph:
                for index in range(CALLS):
                    call(index)
        return _Replay(graph, call)

    def time_eagerly(self, call: Callable[[int], object]) -> float:
        """Return the microseconds of one call, launched without a graph."""
        return self.time_in_turns(lambda: [call(index) for index in range(CALLS)])[0]

    def time_in_turns(self, *contenders: Callable[[], object]) -> list[float]:
        """Return the median microseconds of a call, for contenders that each launch `CALLS`."""
        for all_calls in contenders:
            all_calls()
        rounds = [[self.time_once(all_calls) for all_calls in contenders] for _ in range(REPLAYS)]
        return [statistics.median(times) / CALLS for times in zip(*rounds, strict=True)]

    def time_once(self, call: Callable[[], object]) -> float:
        """Flush L2, and return the microseconds of the work that `call` launches."""
        timer = mirgen.Timer()
        self._flush()
        with timer:
            call()
        return timer.seconds * 1e6

    def read_rate(self) -> float:
        """Return the TB/s of a kernel that only reads: the limit for work bound by memory."""
        words = self._probe.block_words
        size = min(_PROBE_BYTES, self.device.memory // 8)
        data = self.integers(2**32, (size // 4 // words, words), "u32")
        parity = self._probe.read(data)
        with checking("the read probe"):
            assert_same_bits(parity[::97], np.bitwise_xor.reduce(data[::97].get(), axis=1))
        return float(data.nbytes / self.time(lambda _: self._probe.read(data, parity)) / 1e6)


@contextlib.contextmanager
def checking(name: str) -> Iterator[None]:
    """Stop rather than time a wrong result."""
    try:
        yield
    except AssertionError as error:
        raise mirgen.MirgenError(f"{name} is wrong, so it was not timed: {error}") from None
