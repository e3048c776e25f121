"""What is left to check at a call, once a combination of layouts has passed its checks."""

import itertools
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from mirgen.runtime.call.addresses import Access, check_address, check_apart
from mirgen.runtime.call.shapes import Call
from mirgen.runtime.call.site import Site

WorkT = TypeVar("WorkT")


class Plan(Generic[WorkT]):
    """The work to do on arrays of known layouts. Only their addresses remain to be checked."""

    def __init__(self, call: Call, work: WorkT, site: Site) -> None:
        self.work, self.site, self.current_stream = work, site, site.current_stream
        self._buffers = list(call.buffers.values())
        self._omitted = {
            index: site.library.maker(
                call.omitted[buffer.name], call.dtype_of(buffer.name), site.device
            )
            for index, buffer in enumerate(self._buffers)
            if buffer.name in call.omitted
        }
        self._given = {
            index: call.checked[buffer.name]
            for index, buffer in enumerate(self._buffers)
            if buffer.name in call.checked and index not in self._omitted
        }
        self.limits = tuple(
            limit
            for i, view in self._given.items()
            for limit in (self._alignment(i) - 1, view.span)
        )
        """For each given array, the address bits that must be zero and the bytes that it spans."""

    def _alignment(self, index: int) -> int:
        return max(self._buffers[index].align, self._given[index].itemsize)

    def check_addresses(self, pointers: Sequence[int]) -> None:
        """Refuse a freed or misaligned array, and a written one that overlaps another."""
        accesses = []
        for index, view in self._given.items():
            buffer, address = self._buffers[index], pointers[index]
            check_address(self.site.owner, buffer.name, address, self._alignment(index))
            accesses.append(
                Access(buffer.name, address, view, buffer.role != "in", buffer.may_alias)
            )
        for pair in itertools.combinations(accesses, 2):
            check_apart(self.site.owner, *pair)

    def allocate(self, arrays: list[Any], index: int, stream: int) -> int:
        """Fill in an array that the caller omitted, and return its address: 0 if it has none."""
        if index not in self._omitted:
            return 0
        arrays[index] = self._omitted[index](stream)
        return self.site.library.address(arrays[index])


class Checked(NamedTuple, Generic[WorkT]):
    """A call that has passed its checks."""

    plan: Plan[WorkT]
    arrays: list[Any]
    """With those that were omitted filled in, and those from DLPack viewed through CuPy."""
    values: tuple[Any, ...]
    """The arrays' addresses, then the scalars that cannot be None."""
