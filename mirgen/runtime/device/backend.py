"""What a GPU and the emulator both provide."""

import contextlib
import contextvars
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from mirgen.runtime.device.arguments import Arguments
from mirgen.runtime.device.arrays import View
from mirgen.runtime.device.launch import Launch
from mirgen.runtime.device.signature import Buffer
from mirgen.runtime.device.tensor_maps import TensorMap
from mirgen.runtime.jit.source import Unit

DEFAULT_SHARED_BYTES = 48 * 1024

Launcher: TypeAlias = Callable[[Arguments, int], None]
"""Takes packed arguments and a stream."""


class Function(Protocol):
    """A loaded kernel."""

    @property
    def static_shared(self) -> int: ...

    @property
    def max_threads(self) -> int: ...

    @property
    def filled(self) -> Sequence[tuple[int, int]]:
        """The address and the bytes of each variable that a call fills."""

    def launcher(self, launch: Launch, buffers: Sequence[tuple[Buffer, View | None]]) -> Launcher:
        """Prepare launches of one geometry."""


class Backend(Protocol):
    """A device that loads and runs kernels."""

    @property
    def card(self) -> str: ...

    @property
    def compute_capability(self) -> tuple[int, int]: ...

    @property
    def multiprocessors(self) -> int: ...

    @property
    def max_shared(self) -> int: ...

    def load(self, unit: Unit) -> Function: ...

    def encode(self, tensor_map: TensorMap, address: int) -> bytes:
        """Return a map of the array at an address, as a kernel takes it."""

    def chain(self) -> contextlib.AbstractContextManager[None]:
        """Say that this thread's launches in a `with` block follow each other on one stream.

        The emulator then checks each overlapping one against those that may still be running.
        """

    def zero(self, pointer: int, size: int, stream: int) -> None: ...

    def upload(self, target: int, data: bytes, stream: int) -> None:
        """Put a few bytes on the device, in the stream's order, and do not wait."""

    def move(self, target: int, source: int, size: int, stream: int) -> None:
        """Copy within the device, in the stream's order, and do not wait."""

    def capturing(self, stream: int) -> bool: ...

    def synchronize(self, stream: int) -> None: ...

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        """Copy between the device and the host, after the stream's work, and wait for it."""


EMULATOR: contextvars.ContextVar[Backend | None] = contextvars.ContextVar("emulator", default=None)
"""Set inside `mirgen.emulate()`."""
