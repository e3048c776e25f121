"""What is left to check at a call, once a combination of layouts has passed its checks."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from mirgen.errors import ArgumentError
from mirgen.runtime.call.shapes import Call
from mirgen.runtime.device.arrays import HOST, share_memory
from mirgen.runtime.device.libraries import Library
from mirgen.runtime.device.streams import Stream, stream_handle

WorkT = TypeVar("WorkT")


class Plan(Generic[WorkT]):
    """The work to do on arrays of known layouts. Only their addresses remain to be checked."""

    def __init__(
        self, call: Call, work: WorkT, library: Library, *, has_current_stream: bool
    ) -> None:
        self.work = work
        self._owner, self._library, self._device = call.owner, library, call.device
        self._buffers = list(call.buffers.values())
        self._omitted = {
            index: (call.omitted[buffer.name], call.dtype_of(buffer.name))
            for index, buffer in enumerate(self._buffers)
            if buffer.name in call.omitted
        }
        self._given = {
            index: call.checked[buffer.name]
            for index, buffer in enumerate(self._buffers)
            if buffer.name in call.checked and index not in self._omitted
        }
        self.current_stream: Callable[[], int] = (
            library.stream_finder(call.device) if has_current_stream else self._no_current_stream
        )
        self.limits = tuple(
            limit
            for i, view in self._given.items()
            for limit in (self._alignment(i) - 1, view.span)
        )
        """For each given array, the address bits that must be zero and the bytes that it spans."""
        self.spans = {
            index: call.checked[buffer.name].span
            for index, buffer in enumerate(self._buffers)
            if buffer.name in call.checked
        }
        self.replay: tuple[object, Sequence[Any]] = None, ()
        """An op's launches, which `run_chain` keeps here."""

    def _alignment(self, index: int) -> int:
        return max(self._buffers[index].align, self._given[index].itemsize)

    def check_addresses(self, pointers: Sequence[int]) -> None:
        """Refuse a freed or misaligned array, and a written one that overlaps another."""
        for index in self._given:
            if not pointers[index]:
                name = self._buffers[index].name
                raise ArgumentError(f"{self._owner}: {name} has no memory: its storage was freed")
            if past := pointers[index] % self._alignment(index):
                raise ArgumentError(
                    f"{self._owner}: {self._buffers[index].name} must be aligned to "
                    f"{self._alignment(index)} bytes, got an address {past} past that. Pass a copy"
                )
        for i, j in itertools.combinations(self._given, 2):
            written = self._buffers[i].role != "in" or self._buffers[j].role != "in"
            if written and -self._given[j].span < pointers[j] - pointers[i] < self._given[i].span:
                self._check_overlap(i, j, pointers)

    def _check_overlap(self, i: int, j: int, pointers: Sequence[int]) -> None:
        if self._buffers[j].role == "in":
            i, j = j, i
        other, written = self._buffers[i], self._buffers[j]
        other_view, written_view = self._given[i], self._given[j]
        hint = ""
        if written.may_alias == other.name:
            if pointers[i] == pointers[j] and other_view == written_view:
                return
            hint = f" without being the same array as {other.name}"
        if share_memory(pointers[i], other_view, pointers[j], written_view):
            raise ArgumentError(
                f"{self._owner}: {written.name} is written by the kernel, but overlaps "
                f"{other.name}{hint}"
            )

    def given_stream(self, stream: Stream) -> int:
        """Return the handle of the caller's `stream=`. The emulator has no streams."""
        return 0 if self._device == HOST else stream_handle(self._owner, stream, self._device)

    def _no_current_stream(self) -> int:
        raise ArgumentError(
            f"{self._owner}: stream= must be given unless the arrays are all CuPy's or all "
            "PyTorch's"
        )

    def allocate(self, arrays: list[Any], index: int, stream: int) -> int:
        """Fill in an array that the caller omitted, and return its address: 0 if it has none."""
        if index not in self._omitted:
            return 0
        arrays[index] = self._library.empty(*self._omitted[index], self._device, stream)
        return self._library.address(arrays[index])


class Checked(NamedTuple, Generic[WorkT]):
    """A call that has passed its checks."""

    plan: Plan[WorkT]
    arrays: list[Any]
    """With those that were omitted filled in, and those from DLPack viewed through CuPy."""
    values: tuple[Any, ...]
    """The arrays' addresses, then the scalars that cannot be None."""
    stream: int
