"""A chain of launches as a CUDA graph, whose arguments may change from one run to the next.

The host would pay for each node that it changes. So it changes only the first, a kernel that
rewrites the others' arguments on the device. The graph is built node by node, since a capture
would restrict what other threads may do meanwhile.
"""

import ctypes
import operator
import struct
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from mirgen.arithmetic import ceil_div
from mirgen.errors import DeviceError
from mirgen.runtime.cuda import cupy, on_device
from mirgen.runtime.device import driver
from mirgen.runtime.device.arguments import Arguments, Blob, Packing, code_of, packing_of
from mirgen.runtime.device.arrays import View
from mirgen.runtime.device.backend import Launcher
from mirgen.runtime.device.launch import Launch
from mirgen.runtime.device.libraries import CUPY
from mirgen.runtime.device.place import backend_for
from mirgen.runtime.device.signature import Buffer, zeroed_spans
from mirgen.runtime.jit.source import Source, Unit

_UPDATE = """
extern "C" __device__ int cudaGraphKernelNodeSetParam(void*, size_t, const void*, size_t);
struct Change { void* node; unsigned offset; unsigned short size, word; unsigned long long added; };
struct Words { unsigned long long word[WORDS]; };
extern "C" __global__ void update(
    const __grid_constant__ Words words, const Change* changes, unsigned count) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  const Change change = changes[index];
  const unsigned long long value = words.word[change.word] + change.added;
  cudaGraphKernelNodeSetParam(change.node, change.offset, &value, change.size);
}
"""
_ZERO = """
extern "C" __global__ void zero(char* bytes, size_t size) {
  const size_t head = min(size, -reinterpret_cast<size_t>(bytes) % 16), words = (size - head) / 16;
  const size_t index = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < words) reinterpret_cast<uint4*>(bytes + head)[index] = {};
  if (index < head) bytes[index] = 0;
  if (index < (size - head) % 16) bytes[head + 16 * words + index] = 0;
}
"""
_CHANGE, _NODE = struct.Struct("PIHHQ"), struct.Struct("P7I4P")
_FEW_WORDS, _MOST_WORDS = 16, 500
_DEVICE_UPDATABLE = 13
_OVERLAPPING_EDGE = bytes([1, 0, 1, 0, 0, 0, 0, 0])
_DOING = "making a graph of a program"


class Link(NamedTuple):
    """One launch of a chain.

    Attributes:
        values: Its arguments. Those that change from run to run are 0.
        moves: An argument's position, the index of an address, and the offset from that.
        numbers: An argument's position, and the index of a scalar.
    """

    launcher: Launcher
    packing: Packing
    values: list[Any]
    moves: list[tuple[int, int, int]]
    numbers: list[tuple[int, int]]
    function: Any
    launch: Launch
    buffers: Sequence[tuple[Buffer, View | None]]


class ChainGraph:
    """Each run starts after the one before has ended, whatever their streams.

    Attributes:
        kept: For the caller's use.
    """

    def __init__(self, links: Sequence[Link], stream: int) -> None:
        self.kept: list[Any] = []
        self._device, self._context = links[0].function.device.index, links[0].function.context
        self._lock, self._api = threading.Lock(), driver.driver()
        self._current_context = cupy().cuda.driver.ctxGetCurrent
        if not hasattr(self._api, "cuFuncGetParamInfo"):
            raise DeviceError(f"{_DOING} needs the driver of CUDA 12.4")
        self._graph, self._executable = ctypes.c_void_p(), ctypes.c_void_p()
        self._updater: ctypes.c_void_p | None = None
        with on_device(self._device), driver.beside_captures():
            self._call("cuGraphCreate", ctypes.byref(self._graph), 0)
            weakref.finalize(self, _destroy, self._graph, self._executable).atexit = False
            self._build([each for link in links for each in self._with_zeroing(link)], stream)
            flags = ctypes.c_uint64()
            self._call(
                "cuGraphInstantiateWithFlags", ctypes.byref(self._executable), self._graph, flags
            )
            self._call("cuGraphUpload", self._executable, ctypes.c_void_p(stream))
        self._stream = ctypes.c_void_p(stream)

    def run(self, addresses: Sequence[int], scalars: Sequence[Any], stream: int) -> None:
        """Launch on the stream that it was made for."""
        with self._lock:
            if self._updater:
                self._pack(self._words, 0, *self._addresses(addresses), *self._scalars(scalars))
            if self._current_context() == self._context:
                status = self._launch()
            else:
                with on_device(self._device):
                    status = self._launch()
        if status:
            driver.fail(status, "the launch of a program's graph failed")

    def _launch(self) -> Any:
        failed = self._updater and self._set_node(self._executable, self._updater, self._parameters)
        return failed or self._api.cuGraphLaunch(self._executable, self._stream)

    def _with_zeroing(self, link: Link) -> list[Link]:
        """Only a kernel's node can be changed on the device, so a kernel does the zeroing."""
        links = []
        for position, size in zeroed_spans(link.buffers):
            zero = link._replace(
                packing=packing_of(("u64", "u64")),
                values=[link.values[position], size],
                moves=[(0, *move[1:]) for move in link.moves if move[0] == position],
                numbers=[],
                function=self._load("zero", _ZERO),
                launch=Launch((ceil_div(size, 4096), 1, 1), (256, 1, 1)),
            )
            links.append(zero)
        return [
            *links,
            link._replace(launch=link.launch._replace(overlap=False)) if links else link,
        ]

    def _build(self, links: Sequence[Link], stream: int) -> None:
        slots = sorted({slot for link in links for _, slot, _ in link.moves})
        scalars = {(i, link.packing.kinds[p]): 0 for link in links for p, i in link.numbers}
        word_of = {key: word for word, key in enumerate([*slots, *scalars])}
        if len(word_of) > _MOST_WORDS:
            raise DeviceError(f"{_DOING}: more than {_MOST_WORDS} arguments change")
        nodes, changes = list[ctypes.c_void_p](), list[bytes]()
        for link in links:
            arguments = Arguments(link.packing)
            link.packing.pack(arguments.values, 0, *link.values)
            nodes.append(node := self._add(link.function, link.launch, arguments)[0])
            if len(nodes) > 1:
                overlaps = link.function.overlaps(link.launch)
                self._order(nodes[-2], node, _OVERLAPPING_EDGE if overlaps else None)
            wanted = [(p, word_of[slot], offset) for p, slot, offset in link.moves]
            wanted += [(p, word_of[i, link.packing.kinds[p]], 0) for p, i in link.numbers]
            changes += self._changes(node, link, wanted) if wanted else ()
        if changes:
            self._order(self._add_updater(changes, len(word_of), stream), nodes[0], None)
            self._pack = packing_of((*["u64"] * len(slots), *(kind for _, kind in scalars))).pack
            self._addresses, self._scalars = _picker(slots), _picker([i for i, _ in scalars])

    def _changes(
        self, node: ctypes.c_void_p, link: Link, wanted: Sequence[tuple[int, int, int]]
    ) -> list[bytes]:
        attribute, offset, size = (ctypes.c_uint64 * 8)(1), ctypes.c_size_t(), ctypes.c_size_t()
        self._call("cuGraphKernelNodeSetAttribute", node, _DEVICE_UPDATABLE, attribute)
        self._call("cuGraphKernelNodeGetAttribute", node, _DEVICE_UPDATABLE, attribute)
        function, changes = ctypes.c_void_p(link.function.handle), []
        for position, word, added in wanted:
            length = struct.calcsize(f"={code_of(link.packing.kinds[position])}")
            for parameter in (i for i, p in enumerate(link.packing.order) if p == position):
                place = ctypes.byref(offset), ctypes.byref(size)
                self._call("cuFuncGetParamInfo", function, ctypes.c_size_t(parameter), *place)
                changes.append(_CHANGE.pack(attribute[1], offset.value, length, word, added))
        return changes

    def _add_updater(self, changes: Sequence[bytes], words: int, stream: int) -> ctypes.c_void_p:
        words = _FEW_WORDS if words <= _FEW_WORDS else _MOST_WORDS
        function = self._load("update", _UPDATE.replace("WORDS", str(words)))
        self._table = CUPY.empty((len(changes), _CHANGE.size), "u8", self._device, stream)
        driver.upload(self._table.data.ptr, b"".join(changes), stream)
        packing = packing_of((Blob(8 * words, is_given=False), "u64", "u32"))
        self._arguments = Arguments(packing)
        self._words = self._arguments.values
        packing.pack(self._words, 0, self._table.data.ptr, len(changes))
        launch = Launch((ceil_div(len(changes), 32), 1, 1), (32, 1, 1))
        self._updater, self._parameters = self._add(function, launch, self._arguments)
        self._set_node = self._api.cuGraphExecKernelNodeSetParams_v2
        return self._updater

    def _add(
        self, function: Any, launch: Launch, arguments: Arguments
    ) -> tuple[ctypes.c_void_p, bytes]:
        geometry = (*launch.grid, *launch.block, launch.shared)
        parameters = _NODE.pack(function.handle, *geometry, arguments.table, 0, 0, 0)
        node, none = ctypes.c_void_p(), ctypes.c_size_t()
        self._call(
            "cuGraphAddKernelNode_v2", ctypes.byref(node), self._graph, None, none, parameters
        )
        return node, parameters

    def _order(self, first: ctypes.c_void_p, second: ctypes.c_void_p, edge: bytes | None) -> None:
        ends = ctypes.byref(first), ctypes.byref(second)
        self._call("cuGraphAddDependencies_v2", self._graph, *ends, edge, ctypes.c_size_t(1))

    def _load(self, name: str, text: str) -> Any:
        backend = backend_for("a program", name, self._device)
        return backend.load(Unit(name, Source(f"{name}.cu", text), name, ()))

    def _call(self, name: str, *arguments: object) -> None:
        driver.check(getattr(self._api, name)(*arguments), _DOING)


def _picker(indices: Sequence[int]) -> Any:
    """Return a function that gives those items of a list, as a sequence even if there is one."""
    if len(indices) > 1:
        return operator.itemgetter(*indices)
    return operator.itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))


def _destroy(graph: ctypes.c_void_p, executable: ctypes.c_void_p) -> None:
    """The driver lets a run that has been launched finish."""
    with driver.beside_captures():
        if executable:
            driver.driver().cuGraphExecDestroy(executable)
        driver.driver().cuGraphDestroy(graph)
