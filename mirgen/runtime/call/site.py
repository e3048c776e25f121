"""The library and the device of a call's arrays, which settle its stream and its new arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mirgen.errors import ArgumentError
from mirgen.runtime.device import lifetimes
from mirgen.runtime.device.arrays import HOST, View
from mirgen.runtime.device.libraries import Library, storage_of
from mirgen.runtime.device.streams import Stream, stream_handle


class Site:
    """Where a call runs. It is `uniform` if its arrays are all CuPy's, PyTorch's or NumPy's."""

    def __init__(self, owner: str, library: Library, device: int, *, uniform: bool) -> None:
        self.owner, self.library, self.device, self.uniform = owner, library, device, uniform
        self.current_stream: Callable[[], int] = (
            library.stream_finder(device) if uniform or device == HOST else _NoStream(owner)
        )

    def given_stream(self, stream: Stream) -> int:
        """Return the handle of the caller's `stream=`. The emulator has no streams."""
        return 0 if self.device == HOST else stream_handle(self.owner, stream, self.device)

    def check_can_allocate(self, name: str) -> None:
        """Refuse to choose a library for an output."""
        if not self.uniform:
            raise ArgumentError(
                f"{self.owner}: {name} must be given unless the arrays are all of one library: "
                "CuPy, PyTorch or NumPy"
            )

    def keep(self, arrays: Sequence[Any], written_tensors: Sequence[Any], stream: int) -> None:
        """After a launch that is captured, or not on the current stream, hold on to its arrays."""
        if self.device == HOST:
            return
        if holdings := lifetimes.CAPTURES.get(stream):
            holdings.arrays += map(storage_of, arrays)
            holdings.written_tensors |= {id(tensor): tensor for tensor in written_tensors}
        elif not self.uniform or stream != self.current_stream():
            lifetimes.keep_until_run([*map(storage_of, arrays)], stream, self.device)


class _NoStream:
    def __init__(self, owner: str) -> None:
        self._owner = owner

    def __call__(self) -> int:
        raise ArgumentError(
            f"{self._owner}: stream= must be given unless the arrays are all CuPy's or all "
            "PyTorch's"
        )


def common_device(owner: str, views: Mapping[str, View]) -> int:
    """Return the device that all arrays are on, or refuse them."""
    if not views:
        raise ArgumentError(f"{owner}: give at least one array, to say where it should run")
    first = next(iter(views))
    device = views[first].device
    for name, view in views.items():
        if view.device != device:
            raise on_two_devices(owner, first, device, name, view.device)
    return device


def on_two_devices(owner: str, first: str, device: int, second: str, other: int) -> ArgumentError:
    """Build the refusal of two arrays that are not in one place."""
    return ArgumentError(f"{owner}: {first} is {_place(device)}, but {second} is {_place(other)}")


def _place(device: int) -> str:
    return "in host memory" if device == HOST else f"on GPU {device}"
