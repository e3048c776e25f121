"""CUDA streams, whichever library made them."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any, Protocol, TypeAlias

import attrs

from mirgen.errors import ArgumentError
from mirgen.runtime.cuda import cupy, on_device

LEGACY_STREAM = 1
"""Another handle of the default stream."""


class _ProtocolStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


class _TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...


class _AcceleratorStream(Protocol):
    @property
    def stream_id(self) -> int: ...


Stream: TypeAlias = _ProtocolStream | _TorchStream | _AcceleratorStream | int
"""A CuPy or PyTorch stream, any object with `__cuda_stream__`, or a raw handle."""


def stream_handle(owner: str, stream: Any, device: int) -> int:
    """Return the raw handle of `stream`, which must be on `device`."""
    if type(stream) is int and 0 <= stream < 2**63:
        return stream
    if type(stream) is getattr(torch := sys.modules.get("torch"), "Stream", None):
        stream = _as_cuda_stream(torch, stream)
    if hasattr(stream, "cuda_stream"):
        handle, home = stream.cuda_stream, getattr(stream, "device_index", -1)
    elif hasattr(stream, "__cuda_stream__"):
        handle, home = stream.__cuda_stream__()[1], getattr(stream, "device_id", -1)
    else:
        raise ArgumentError(
            f"{owner}: stream must be a CuPy or PyTorch stream or a raw handle, got {stream!r}"
        )
    if home not in (-1, device):
        raise ArgumentError(f"{owner}: stream is on GPU {home}, but the arrays are on GPU {device}")
    return int(handle)


def _as_cuda_stream(torch: Any, stream: Any) -> Any:
    if stream.device.type != "cuda":
        return stream
    names = ("stream_id", "device_index", "device_type")
    return torch.cuda.Stream(**{name: getattr(stream, name) for name in names})


@attrs.frozen
class _RawStream:
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


@contextlib.contextmanager
def cupy_stream(handle: int, device: int) -> Iterator[None]:
    """Make a device, and a stream of it, CuPy's current ones."""
    with on_device(device), cupy().cuda.Stream.from_external(_RawStream(handle)):
        yield


@contextlib.contextmanager
def torch_stream(handle: int, device: int) -> Iterator[None]:
    """Make a device, and a stream of it, the current ones of PyTorch, which is imported."""
    cuda = sys.modules["torch"].cuda
    default = handle in (0, LEGACY_STREAM)
    with cuda.stream(
        cuda.default_stream(device) if default else cuda.ExternalStream(handle, device)
    ):
        yield
