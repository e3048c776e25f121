"""Kernels that take a list of arrays, and get a table of their addresses.

For each length of the list there is a plain kernel, which has every array as a buffer of its own
and the table as a workspace. So its checks, `bind` and programs are those of any kernel.
"""

from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import attrs

from mirgen.errors import ArgumentError
from mirgen.runtime.call.bound import Bound
from mirgen.runtime.call.family import FamilyT
from mirgen.runtime.call.kernel import Kernel
from mirgen.runtime.call.shapes import Call
from mirgen.runtime.device.arrays import ArrayT
from mirgen.runtime.device.backend import Backend, Function
from mirgen.runtime.device.launch import Launch
from mirgen.runtime.device.signature import Buffer
from mirgen.runtime.device.streams import Stream

Arrays: TypeAlias = list[ArrayT] | tuple[ArrayT, ...]

_MAX_ARRAYS = 256


class KernelWithTables(Kernel[FamilyT]):
    """The base of a generated kernel that has a buffer with `table=True`."""

    def __init__(self, family: FamilyT) -> None:
        super().__init__(family)
        self._run = self._run_spread
        self._spread: dict[tuple[int, ...], _Spread] = {}

    def _run_spread(self, arrays: list[Any], numbers: Sequence[Any], stream: Stream | None) -> Any:
        kernel, every = self._spread_out(arrays)
        return kernel._run(every, numbers, stream)

    def _bind(self, arrays: list[Any], numbers: Sequence[Any], stream: Stream | None) -> Bound[Any]:
        kernel, every = self._spread_out(arrays)
        return kernel._bind(every, numbers, stream)

    def _spread_out(self, arrays: list[Any]) -> tuple["_Spread", list[Any]]:
        pairs = list(zip(self._buffers, arrays, strict=True))
        lists = {buffer.name: given for buffer, given in pairs if buffer.table}
        for name, given in lists.items():
            is_list = isinstance(given, list | tuple)
            if not (is_list and 1 <= len(given) <= _MAX_ARRAYS):
                got = f"{len(given)} of them" if is_list else type(given).__name__
                raise ArgumentError(
                    f"{self._owner}: {name} must be a list of 1 to {_MAX_ARRAYS} arrays, got {got}"
                )
        every = [None if buffer.table else given for buffer, given in pairs]
        every += [array for given in lists.values() for array in given]
        return self._for_counts(tuple(map(len, lists.values()))), every

    def _for_counts(self, counts: tuple[int, ...]) -> "_Spread":
        return self._spread.get(counts) or self._spread.setdefault(counts, _Spread(self, counts))


class _Spread(Kernel[Any]):
    """The arrays of the lists come after the declared buffers."""

    def __init__(self, whole: KernelWithTables[Any], counts: tuple[int, ...]) -> None:
        declared = whole._buffers
        self._whole = whole
        self._counts = dict(zip((b.name for b in declared if b.table), counts, strict=True))
        buffers = [
            Buffer(b.name, "workspace", ("u64",), b.axes[:1]) if b.table else self._following(b)
            for b in declared
        ]
        tables = []
        for index, table in enumerate(declared):
            if table.table:
                tables.append((index, len(buffers), self._counts[table.name]))
                first = attrs.evolve(self._following(table), axes=table.axes[1:], table=False)
                for name in (names := _items(table.name, self._counts)):
                    follows = name != names[0] and not isinstance(first.dtypes, str)
                    buffers.append(
                        attrs.evolve(first, name=name, dtypes=names[0] if follows else first.dtypes)
                    )

        def moved(index: int) -> int:
            return index + sum(counts) * (index >= len(declared))

        adopted = whole._adopted
        assert adopted
        adopted = adopted._replace(
            order=tuple(map(moved, adopted.order)),
            structs=tuple(
                (size, tuple((moved(index), offset) for index, offset in members))
                for size, members in adopted.structs
            ),
            constants=tuple((name, moved(index)) for name, index in adopted.constants),
            tables=tuple(tables),
        )
        vars(self).update(
            _name=whole._name, _buffers=tuple(buffers), _scalars=whole._scalars, _adopted=adopted
        )
        super().__init__(whole._family)
        self._functions = whole._functions

    def _following(self, buffer: Buffer) -> Buffer:
        """Make a buffer whose dtype is a table's follow the first array of that."""
        leader = buffer.dtypes
        return attrs.evolve(buffer, dtypes=f"{leader}[0]") if leader in self._counts else buffer

    def _variants(self, card: str) -> tuple[Self, ...]:
        counts = tuple(self._counts.values())
        variants: Any = [whole._for_counts(counts) for whole in self._whole._variants(card)]
        return tuple(variants)

    def _describe(self, call: Call, planned: Sequence[Any]) -> Launch:
        listed: Any = _ListedCall(call, self._counts)
        return self._whole._describe(listed, planned)

    def _dtypes(self, call: Call) -> tuple[str, ...]:
        listed: Any = _ListedCall(call, self._counts)
        return self._whole._dtypes(listed)

    def _function(self, backend: Backend, dtypes: tuple[str, ...]) -> Function:
        return self._whole._function(backend, dtypes)


def _items(name: str, counts: dict[str, int]) -> list[str]:
    return [f"{name}[{index}]" for index in range(counts[name])]


class _ListedCall:
    """Shows a plan each list as one buffer, whose first axis runs along the list."""

    def __init__(self, call: Call, counts: dict[str, int]) -> None:
        self._call, self._counts = call, counts

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)

    def dtype_of(self, name: str) -> str:
        return self._call.dtype_of(f"{name}[0]" if name in self._counts else name)

    def itemsize(self, name: str) -> int:
        return self._call.itemsize(f"{name}[0]" if name in self._counts else name)

    def infer(
        self, dim: str, name: str, axis: int, shape: Any, factor: int = 1, *, offset: int = 0
    ) -> int:
        if name not in self._counts:
            return self._call.infer(dim, name, axis, shape, factor, offset=offset)
        if axis:
            return self._call.infer(dim, f"{name}[0]", axis - 1, shape[1:], factor, offset=offset)
        # If the length does not fit, `expect` says so.
        return max(1, (self._counts[name] - offset) // factor)

    def expect(self, name: str, shape: tuple[int, ...], *, needed: str = "") -> None:
        if name not in self._counts:
            self._call.expect(name, shape, needed=needed)
            return
        if shape[0] != self._counts[name]:
            raise ArgumentError(
                f"{self._call.owner}: {name} must be a list of {shape[0]} arrays, got "
                f"{self._counts[name]}"
            )
        self._call.expect(name, shape[:1])
        for item in _items(name, self._counts):
            self._call.expect(item, shape[1:])
