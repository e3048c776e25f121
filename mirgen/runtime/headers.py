"""Finds CUDA's headers."""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

import attrs

from mirgen.errors import CompileError
from mirgen.runtime.cuda import INSTALL_HINT


@attrs.frozen
class Headers:
    """A folder of CUDA headers and the toolkit version that it is from."""

    folder: Path
    version: tuple[int, int]

    def search_path(self) -> list[Path]:
        """Return this folder and those beside it that the `crt` and CCCL headers may be in."""
        wheels = self.folder.parent.parent
        extra = [self.folder / "cccl", wheels / "cuda_cccl/include", wheels / "cuda_nvcc/include"]
        return [self.folder, *(folder for folder in extra if folder.is_dir())]


@functools.cache
def find_headers(version: tuple[int, int] | None = None) -> Headers:
    """Find the headers of a toolkit version, or of its major version, or of any if None."""
    found = [headers for folder in _candidates() if (headers := _identify(folder))]
    if version is None and found:
        return found[0]
    if version is not None:
        for wanted in (version, version[:1]):
            for headers in found:
                if headers.version[: len(wanted)] == wanted:
                    return headers
    needed = "" if version is None else f" for NVRTC {version[0]}.{version[1]}"
    others = "".join(f"; {h.folder} is from CUDA {h.version[0]}.{h.version[1]}" for h in found)
    raise CompileError(f"found no CUDA headers{needed}{others}: {INSTALL_HINT}")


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
