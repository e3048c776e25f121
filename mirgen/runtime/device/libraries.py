"""Adapters for the array libraries: CuPy, PyTorch and NumPy."""

import abc
import functools
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from mirgen import dtypes
from mirgen.errors import ArgumentError
from mirgen.runtime.cuda import cupy
from mirgen.runtime.device.arrays import HOST, View, dense_strides
from mirgen.runtime.device.backend import EMULATOR
from mirgen.runtime.device.lifetimes import keep_if_captured
from mirgen.runtime.device.streams import cupy_stream, torch_stream

if TYPE_CHECKING:
    import numpy as np


@functools.cache
def numpy_dtype(name: str) -> "np.dtype[Any]":
    """Return the NumPy dtype of one of mirgen's."""
    import ml_dtypes
    import numpy as np

    return np.dtype(ml_dtypes.bfloat16 if name == "bf16" else dtypes.BY_NAME[name].array_name)


@functools.cache
def short_name(dtype: object) -> str:
    """Return mirgen's name of a library's dtype, or else the library's."""
    array_name = str(dtype).removeprefix("torch.")
    known = dtypes.BY_ARRAY_NAME.get(array_name)
    return known.name if known else array_name


class Library(abc.ABC):
    """How to read, make and reinterpret one library's arrays."""

    def __init__(self, module: str) -> None:
        self.module = module
        self.address: Callable[[Any], int] = eval(f"lambda array: {self.address_code('array')}")

    @abc.abstractmethod
    def address_code(self, array: str) -> str:
        """Return code for an array's address."""

    @abc.abstractmethod
    def layout_code(self, array: str, *, strided: bool) -> str:
        """Return code for hashable values that, with its shape, settle a sound array's `view`."""

    @abc.abstractmethod
    def maker(self, shape: tuple[int, ...], dtype: str, device: int) -> Callable[[int], Any]:
        """Return a function that allocates an array which is safe to use on a given stream."""

    def empty(self, shape: tuple[int, ...], dtype: str, device: int, stream: int) -> Any:
        return self.maker(shape, dtype, device)(stream)

    def view(self, array: Any) -> View:
        """Describe the array."""
        return View(
            short_name(array.dtype),
            array.itemsize,
            array.shape,
            array.strides,
            *self._placement(array),
        )

    def _placement(self, array: Any) -> tuple[int, bool]:
        return HOST, array.flags.writeable

    def stream_finder(self, device: int) -> Callable[[], int]:
        """Return a function that gives the library's current stream on `device`."""
        return int

    def dtype(self, name: str) -> Any:
        """Return the library's own dtype for one of mirgen's. It leaves other names as they are."""
        return numpy_dtype(name) if name in dtypes.BY_NAME else name


class _NumPy(Library):
    def address_code(self, array: str) -> str:
        return f"{array}.ctypes.data"

    def layout_code(self, array: str, *, strided: bool) -> str:
        return f"{array}.dtype, {array}.strides, {array}.flags.writeable"

    def maker(self, shape: tuple[int, ...], dtype: str, device: int) -> Callable[[int], Any]:
        return lambda _: sys.modules["numpy"].empty(shape, numpy_dtype(dtype))


class _CuPy(Library):
    def address_code(self, array: str) -> str:
        return f"{array}.data.ptr"

    def layout_code(self, array: str, *, strided: bool) -> str:
        return f"{array}.dtype, {array}.strides, {array}.data.device_id"

    def _placement(self, array: Any) -> tuple[int, bool]:
        return array.data.device_id, True

    def stream_finder(self, device: int) -> Callable[[], int]:
        current = cupy().cuda.get_current_stream
        return lambda: current(device).ptr

    def maker(self, shape: tuple[int, ...], dtype: str, device: int) -> Callable[[int], Any]:
        new, cuda, kind = cupy().ndarray, cupy().cuda, numpy_dtype(dtype)
        current_device, current_stream = cuda.runtime.getDevice, cuda.get_current_stream

        def make(stream: int) -> Any:
            if current_device() == device and current_stream(device).ptr == stream:
                array = new(shape, kind)
            else:
                with cupy_stream(stream, device):
                    array = new(shape, kind)
            if stream:
                keep_if_captured(array, stream)
            return array

        return make


class _Torch(Library):
    def address_code(self, array: str) -> str:
        return f"{array}.data_ptr()"

    def layout_code(self, array: str, *, strided: bool) -> str:
        strides = "stride" if strided else "is_contiguous"
        return f"{array}.dtype, {array}.{strides}(), {array}.device, {array}.is_neg()"

    def view(self, array: Any) -> View:
        if not (array.is_cuda or array.is_cpu):
            raise ValueError(f"it is on the {array.device.type} device")
        if array.is_neg():
            raise ValueError("its memory holds its negative. Pass tensor.resolve_neg()")
        array.data_ptr()  # Raises for sparse, nested and fake tensors, which have no plain memory.
        return tensor_view(array)

    def stream_finder(self, device: int) -> Callable[[], int]:
        if device == HOST:
            return int
        # `torch.cuda.current_stream` costs as much as a launch. Triton uses this function too.
        return functools.partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, device)

    def maker(self, shape: tuple[int, ...], dtype: str, device: int) -> Callable[[int], Any]:
        torch, kind = sys.modules["torch"], _torch_dtype(dtype)
        if device == HOST:
            return lambda _: torch.empty(shape, dtype=kind, device="cpu")
        # What `torch.compile` allocates with, on the current device, in half the time.
        new, strides = torch._C._dynamo.guards._empty_strided_cuda, dense_strides(shape, 1)
        current_device, current_stream = (
            torch._C._cuda_getDevice,
            torch._C._cuda_getCurrentRawStream,
        )

        def make(stream: int) -> Any:
            if current_device() == device and current_stream(device) == stream:
                return new(shape, strides, kind)
            with torch_stream(stream, device):
                return torch.empty(shape, dtype=kind, device=device)

        return make

    def dtype(self, name: str) -> Any:
        return _torch_dtype(name) if name in dtypes.BY_NAME else name


@functools.cache
def _torch_dtype(name: str) -> Any:
    return getattr(sys.modules["torch"], dtypes.BY_NAME[name].array_name)


def tensor_view(tensor: Any) -> View:
    """Describe a tensor, which need have no memory."""
    itemsize = tensor.element_size()
    return View(
        short_name(tensor.dtype),
        itemsize,
        tuple(tensor.shape),
        tuple([stride * itemsize for stride in tensor.stride()]),
        tensor.get_device() if tensor.is_cuda else HOST,
    )


TORCH, CUPY, NUMPY = _Torch("torch"), _CuPy("cupy"), _NumPy("numpy")
_ARRAY_TYPES = (("torch", "Tensor", TORCH), ("cupy", "ndarray", CUPY), ("numpy", "ndarray", NUMPY))


def library_of(array: object) -> Library | None:
    """Return the adapter for an array of CuPy, PyTorch or NumPy, importing none of them."""
    for module, name, library in _ARRAY_TYPES:
        if isinstance(array, getattr(sys.modules.get(module), name, ())):
            return library
    return None


def is_tensor(array: object) -> bool:
    """Tell whether something is PyTorch's."""
    return library_of(array) is TORCH


def storage_of(array: Any) -> object:
    """Return an object that keeps an array's present memory alive."""
    return array.untyped_storage() if is_tensor(array) else array


def version_raiser() -> Callable[[Iterable[Any]], None]:
    """Return the function that tells autograd of tensors that were written in place.

    `torch.autograd.graph.increment_version` wraps it, at twice the cost.
    """
    raiser: Callable[[Iterable[Any]], None] = sys.modules["torch"]._C._increment_version
    return raiser


def require_library(owner: str, name: str, array: object) -> Library:
    """Return the adapter for the argument `name`, or refuse it."""
    library = library_of(array)
    if library is None:
        kind = "None" if array is None else type(array).__name__
        if kind == "Traced":
            raise ArgumentError(
                f"{owner}: {name} was kept from a program's trace, so has no memory"
            )
        wanted = "a NumPy array" if EMULATOR.get() else "a CuPy array"
        raise ArgumentError(f"{owner}: {name} must be {wanted} or a PyTorch tensor, got {kind}")
    return library


def inspect(owner: str, name: str, array: object) -> tuple[Library, View]:
    """Describe the argument `name`, or refuse it."""
    library = require_library(owner, name, array)
    try:
        return library, library.view(array)
    except (RuntimeError, ValueError) as error:
        raise ArgumentError(f"{owner}: {name} has no memory to launch on: {error}") from None
