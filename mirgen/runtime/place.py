"""Where an op keeps arrays of its own, and how they get to and from the host."""

from typing import TYPE_CHECKING, Any

import attrs

from mirgen.runtime.backend import Backend
from mirgen.runtime.libraries import Library, numpy_dtype

if TYPE_CHECKING:
    import numpy.typing as npt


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
