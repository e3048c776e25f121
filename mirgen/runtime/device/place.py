"""Where a call runs and an op keeps its arrays, and how those get to and from the host."""

import functools
from typing import TYPE_CHECKING, Any

import attrs

from mirgen.errors import ArgumentError
from mirgen.runtime.device.arrays import HOST
from mirgen.runtime.device.backend import EMULATOR, Backend
from mirgen.runtime.device.gpu import Gpu
from mirgen.runtime.device.libraries import NUMPY, Library, inspect, numpy_dtype
from mirgen.runtime.device.tracing import refuse_in_program

if TYPE_CHECKING:
    import numpy.typing as npt


def backend_for(owner: str, name: str, device: int) -> Backend:
    """Return the backend for the argument `name`, which is on `device`."""
    emulator = EMULATOR.get()
    if device == HOST:
        if emulator is None:
            raise ArgumentError(
                f"{owner}: {name} is in host memory. Move it to the GPU, or run the kernel on "
                "the CPU inside `with mirgen.emulate():`"
            )
        return emulator
    if emulator is not None:
        raise ArgumentError(
            f"{owner}: {name} is on GPU {device}, but `mirgen.emulate()` takes NumPy arrays "
            "and CPU tensors"
        )
    return _gpu(device)


@functools.cache
def _gpu(index: int) -> Backend:
    return Gpu(index)


@attrs.frozen
class Place:
    """A library, a device and a stream. The arrays that it moves must be contiguous."""

    library: Library
    backend: Backend
    device: int
    stream: int

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.library.empty(shape, dtype, self.device, self.stream)

    def upload(self, array: Any, values: "npt.NDArray[Any]") -> None:
        """Fill an array with host values of the same dtype and shape, and wait."""
        view = self.library.view(array)
        assert values.flags.c_contiguous
        assert (values.dtype, values.shape) == (numpy_dtype(view.dtype), view.shape)
        address = self.library.address(array)
        self.backend.copy(address, values.ctypes.data, values.nbytes, self.stream)

    def download(self, array: Any) -> "npt.NDArray[Any]":
        """Wait for the stream, and return a copy of an array."""
        import numpy as np

        view = self.library.view(array)
        values = np.empty(view.shape, numpy_dtype(view.dtype))
        address = self.library.address(array)
        self.backend.copy(values.ctypes.data, address, values.nbytes, self.stream)
        return values


def place_of(owner: str, array: Any, name: str = "weight") -> Place:
    """Return where an array is, with its library's current stream, for work that waits."""
    refuse_in_program(f"{owner}, which waits for the device,", "Do it before the call")
    library, view = inspect(owner, name, array)
    backend = backend_for(owner, name, view.device)
    return Place(library, backend, view.device, library.stream_finder(view.device)())


def to_host(array: Any) -> "npt.NDArray[Any]":
    """Return the values of a contiguous array, with no copy if NumPy has them already."""
    library, view = inspect("to_host", "the array", array)
    if library is NUMPY:
        values: npt.NDArray[Any] = array
        return values
    if view.device != HOST:
        return place_of("to_host", array).download(array)
    import numpy as np

    flat = array.detach().reshape(-1).view(library.dtype("u8"))
    return np.from_dlpack(flat).view(numpy_dtype(view.dtype)).reshape(view.shape)
