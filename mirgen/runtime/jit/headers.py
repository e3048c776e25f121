"""Finds CUDA's headers."""

import functools
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import attrs

from mirgen.errors import CompileError
from mirgen.runtime.cuda import INSTALL_HINT

_HOST_NEEDS = ("crt/host_defines.h", "nv/target")


@attrs.frozen
class Headers:
    """A folder of CUDA headers and the toolkit version that it is from."""

    folder: Path
    version: tuple[int, int]
    rest: "Headers | None" = None
    """Another installation of that version, which has what this one lacks."""

    def search_path(self) -> list[Path]:
        """Return this folder and those beside it that may hold `crt`, CCCL and cuRAND."""
        wheels = self.folder.parent.parent
        beside = (wheels / name / "include" for name in ("cuda_cccl", "cuda_nvcc", "curand"))
        extra = [self.folder / "cccl", *beside]
        own = [self.folder, *(folder for folder in extra if folder.is_dir())]
        return own + (self.rest.search_path() if self.rest else [])

    def is_complete(self) -> bool:
        """PyTorch's wheels bring the runtime's headers, but not `crt` or CCCL."""
        folders = self.search_path()
        return all(any((folder / name).is_file() for folder in folders) for name in _HOST_NEEDS)

    @functools.cached_property
    def identity(self) -> str:
        """Tells these headers from any others. CCCL has releases of its own."""
        files = ("cuda_runtime_api.h", "cuda/std/__cccl/version.h")
        paths = [folder / name for folder in self.search_path() for name in files]
        texts = b"".join(path.read_bytes() for path in paths if path.is_file())
        return "{}-{}-{:08x}".format(*self.version, zlib.crc32(texts))


@functools.cache
def find_headers(version: tuple[int, int]) -> Headers:
    """Find the headers of NVRTC's version, or else of its major version."""
    found = _installed()
    for wanted in (version, version[:1]):
        for headers in found:
            if headers.version[: len(wanted)] == wanted:
                alike = (each for each in found if each.version == headers.version)
                rest = next(filter(Headers.is_complete, alike), None)
                return headers if headers.is_complete() else attrs.evolve(headers, rest=rest)
    others = "".join(f"; {h.folder} is from CUDA {h.version[0]}.{h.version[1]}" for h in found)
    raise CompileError(
        f"found no CUDA headers for NVRTC {version[0]}.{version[1]}{others}: {INSTALL_HINT}"
    )


@functools.cache
def find_host_headers() -> Headers:
    """Find headers that a host compiler can use, which needs more of them than NVRTC does."""
    for headers in _installed():
        if headers.is_complete():
            return headers
    raise CompileError(
        f"the emulator found no CUDA headers with {' and '.join(_HOST_NEEDS)}: {INSTALL_HINT}"
    )


def _installed() -> list[Headers]:
    return [headers for folder in _candidates() if (headers := _identify(folder))]


def _candidates() -> Iterator[Path]:
    try:
        from cuda import pathfinder
    except ImportError:
        pass
    else:
        if folder := pathfinder.find_nvidia_header_directory("cudart"):
            yield Path(folder)
    for root in (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"):
        if root:
            yield Path(root, "include")


def _identify(folder: Path) -> Headers | None:
    try:
        text = (folder / "cuda_runtime_api.h").read_bytes()
    except OSError:
        return None
    if not (match := re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", text)):
        return None
    number = int(match[1])
    return Headers(folder, (number // 1000, number % 1000 // 10))
