"""CUDA arrays of other libraries, which come through DLPack."""

import ctypes
from typing import Any, NamedTuple

from mirgen.errors import ArgumentError
from mirgen.runtime.cuda import cupy
from mirgen.runtime.device.libraries import library_of
from mirgen.runtime.device.streams import LEGACY_STREAM, Stream, cupy_stream, stream_handle

_CUDA_KINDS = (2, 13)
_VERSIONED = b"dltensor_versioned"
_FLAGS_OFFSET, _READ_ONLY = 24, 1

_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Exported(NamedTuple):
    """Hands CuPy a capsule that has already been looked at."""

    capsule: object
    device: tuple[int, int]

    def __dlpack__(self, **_: object) -> object:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device


def is_foreign(array: Any) -> bool:
    """Tell whether something is a CUDA array, but neither CuPy's nor PyTorch's."""
    if library_of(array) or not hasattr(array, "__dlpack_device__"):
        return False
    return array.__dlpack_device__()[0] in _CUDA_KINDS


def adopt(owner: str, name: str, array: Any, stream: Stream | None) -> tuple[Any, bool]:
    """View a foreign array through CuPy, after its producer's work. Tell if it may be written."""
    if stream is None:
        raise ArgumentError(f"{owner}: {name} comes through DLPack, so stream= must be given")
    kind, device = array.__dlpack_device__()
    handle = stream_handle(owner, stream, device)
    try:
        try:
            capsule = array.__dlpack__(stream=handle or LEGACY_STREAM, max_version=(1, 0))
        except TypeError:
            capsule = array.__dlpack__(stream=handle or LEGACY_STREAM)
        # JAX's arrays are immutable, but its capsules do not say so.
        writable = not (_flags(capsule) & _READ_ONLY or type(array).__module__.startswith("jax"))
        with cupy_stream(handle, device):
            return cupy().from_dlpack(_Exported(capsule, (kind, device)), copy=False), writable
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{owner}: {name} cannot be taken through DLPack: {error}") from None


def _flags(capsule: object) -> int:
    if not _is_named(capsule, _VERSIONED):
        return 0
    return ctypes.c_uint64.from_address(_pointer(capsule, _VERSIONED) + _FLAGS_OFFSET).value
