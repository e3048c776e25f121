"""A kernel's arguments as the driver takes them: their bytes, and a table of pointers to them."""

import ctypes
import functools
import struct
import threading
from typing import NamedTuple, TypeAlias

from mirgen.arithmetic import round_up

STRUCT_CODES = {
    "bool": "?",
    "dim": "q",
    "i8": "b",
    "u8": "B",
    "i16": "h",
    "u16": "H",
    "i32": "i",
    "u32": "I",
    "i64": "q",
    "u64": "Q",
    "f16": "e",
    "bf16": "H",
    "f32": "f",
    "f64": "d",
}


class Blob(NamedTuple):
    """The kind of an argument that is given as `bytes`, such as a struct."""

    size: int
    alignment: int = 8
    is_given: bool = True
    """If not, `pack` takes no value for it, and leaves zeros for a launcher to fill."""


Kind: TypeAlias = str | Blob


class Packing:
    """Where each argument's bytes are. Addresses come first, and every argument starts a word.

    Attributes:
        pack: Takes `Arguments.values`, 0, and a value for each kind.
        order: For each parameter of the function, the argument that it takes.
        own: `own.arguments` is this thread's. The driver reads them with the GIL released.
    """

    def __init__(self, kinds: tuple[Kind, ...], order: tuple[int, ...]) -> None:
        self.kinds, self.order = kinds, order or tuple(range(len(kinds)))
        self.offsets: list[int] = []
        self.alignment = max([8, *(kind.alignment for kind in kinds if isinstance(kind, Blob))])
        layout = "="
        for kind in kinds:
            end = struct.calcsize(layout)
            self.offsets.append(round_up(end, max(8, getattr(kind, "alignment", 8))))
            layout += f"{self.offsets[-1] - end}x{code_of(kind)}"
        self.size = round_up(struct.calcsize(layout), 8)
        self.pack = struct.Struct(layout).pack_into
        self.own = _PerThread(self)


def code_of(kind: Kind) -> str:
    """Return how `struct` packs an argument."""
    return (
        f"{kind.size}{'s' if kind.is_given else 'x'}"
        if isinstance(kind, Blob)
        else STRUCT_CODES[kind]
    )


@functools.cache
def packing_of(kinds: tuple[Kind, ...], order: tuple[int, ...] = ()) -> Packing:
    """Return the packing that all kernels with these parameters share."""
    return Packing(kinds, order)


class Arguments:
    """Room for one launch's arguments. `values[i]` is the address of array i.

    `table` is the address of a pointer to each parameter's bytes.
    """

    __slots__ = ("_pointers", "table", "values")

    def __init__(self, packing: Packing) -> None:
        room = ctypes.create_string_buffer(packing.size + packing.alignment)
        skipped = -ctypes.addressof(room) % packing.alignment
        self.values = (ctypes.c_uint64 * (packing.size // 8)).from_buffer(room, skipped)
        first = ctypes.addressof(self.values)
        pointers = [first + packing.offsets[index] for index in packing.order]
        self._pointers = (ctypes.c_void_p * len(pointers))(*pointers)
        self.table = ctypes.addressof(self._pointers)


class _PerThread(threading.local):
    def __init__(self, packing: Packing) -> None:
        self.arguments = Arguments(packing)
