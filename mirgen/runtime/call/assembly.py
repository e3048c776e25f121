"""What precedes the launch of an adopted kernel: its structs, tables and variables are filled in.

All of them are made from the packed arguments, so a bound call and a program need to know of none.
"""

import struct
from collections.abc import Sequence

from mirgen.errors import ArgumentError
from mirgen.runtime.device.arguments import Arguments, Packing, code_of
from mirgen.runtime.device.arrays import View
from mirgen.runtime.device.backend import Backend, Function, Launcher
from mirgen.runtime.device.signature import Buffer
from mirgen.runtime.jit.source import Adopted


def after_assembly(
    launch: Launcher,
    owner: str,
    adopted: Adopted,
    packing: Packing,
    function: Function,
    backend: Backend,
    buffers: Sequence[tuple[Buffer, View | None]],
) -> Launcher:
    """Return a launcher that first does all that `adopted` describes."""

    def bytes_of(index: int, offset: int = 0, size: int = 0) -> slice:
        start = packing.offsets[index] + offset
        return slice(start, start + (size or struct.calcsize(f"={code_of(packing.kinds[index])}")))

    first_struct = len(packing.kinds) - len(adopted.structs)
    members = [
        (bytes_of(whole, offset, source.stop - source.start), source)
        for whole, (_, listed) in enumerate(adopted.structs, first_struct)
        for index, offset in listed
        for source in [bytes_of(index)]
    ]
    tables = [(index, bytes_of(first, 0, 8 * count)) for index, first, count in adopted.tables]
    arrays, values = [], []
    for (name, index), (address, size) in zip(adopted.constants, function.filled, strict=True):
        if index >= len(buffers):
            values.append((address, bytes_of(index, 0, size)))
        elif view := buffers[index][1]:
            if view.span > size:
                raise ArgumentError(
                    f"{owner}: {buffers[index][0].name} would be {view}, which is {view.span} "
                    f"bytes, but the variable {name} has {size}"
                )
            arrays.append((address, index, view.span))

    def launcher(arguments: Arguments, stream: int) -> None:
        addresses = arguments.values
        packed = memoryview(addresses).cast("B")
        for target, source in members:
            packed[target] = packed[source]
        for index, source in tables:
            backend.upload(addresses[index], bytes(packed[source]), stream)
        for address, source in values:
            backend.upload(address, bytes(packed[source]), stream)
        for address, index, size in arrays:
            backend.move(address, addresses[index], size, stream)
        launch(arguments, stream)

    return launcher
