"""What is left to check at a call, once a combination of layouts has passed its checks."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from mirgen.errors import ArgumentError
from mirgen.runtime.arrays import HOST, share_memory
from mirgen.runtime.call import Call
from mirgen.runtime.libraries import Library
from mirgen.runtime.streams import Stream, stream_handle

WorkT = TypeVar("WorkT")


class Plan(Generic[WorkT]):
    """The work to do on arrays of known layouts. Only their addresses remain to be checked."""

    def __init__(
        self, call: Call, work: WorkT, library: Library, *, has_current_stream: bool
    ) -> None:
        self.work = work
        self._owner, self._library, self._device = call.owner, library, call.device
        self._buffers = buffers = list(call.buffers.values())
        self.omitted = [
            (index, call.omitted[buffer.name], call.dtype_of(buffer.name))
            for index, buffer in enumerate(buffers)
            if buffer.name in call.omitted
        ]
        self.current_stream: Callable[[], int] = (
            library.stream_finder(call.device) if has_current_stream else self._no_current_stream
        )
        self._given = given = {
            index: call.checked[buffer.name]
            for index, buffer in enumerate(buffers)
            if buffer.name in call.checked and buffer.name not in call.omitted
        }
        self._masks = [(i, max(buffers[i].align, v.itemsize) - 1) for i, v in given.items()]
        self._pairs = [
            (i, j, -given[j].span, given[i].span)
            for i, j in itertools.combinations(given, 2)
            if buffers[i].role != "in" or buffers[j].role != "in"
        ]

    def check_addresses(self, pointers: Sequence[int]) -> None:
        """Refuse a misaligned array, and a written one that overlaps another."""
        for index, mask in self._masks:
            if pointers[index] & mask:
                raise ArgumentError(
                    f"{self._owner}: {self._buffers[index].name} must be aligned to {mask + 1} "
                    f"bytes, got an address {pointers[index] & mask} past that. Pass a copy"
                )
        for i, j, low, high in self._pairs:
            if low < pointers[j] - pointers[i] < high:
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

    def allocate(self, arrays: list[Any], pointers: list[int], stream: int) -> None:
        """Fill in the omitted outputs and workspaces."""
        for index, shape, dtype in self.omitted:
            arrays[index] = self._library.empty(shape, dtype, self._device, stream)
            pointers[index] = self._library.read(arrays[index])[0]
