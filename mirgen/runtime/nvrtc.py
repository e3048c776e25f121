"""Compiles a unit to a cubin with NVRTC. No GPU is needed.

CuPy's own `RawModule` is not used: it needs a GPU, flushes subnormals to zero whatever the
options say, and leaves included headers out of its cache key.
"""

import functools
import re

import attrs

from mirgen.errors import CompileError
from mirgen.runtime import cache
from mirgen.runtime.cuda import INSTALL_HINT, cupy
from mirgen.runtime.headers import find_headers
from mirgen.runtime.source import Unit

_OLDEST_ARCH = 80


@attrs.frozen
class Cubin:
    """Machine code, and what ptxas said about it."""

    image: bytes = attrs.field(repr=False)
    log: str

    @property
    def registers(self) -> int:
        return self._reported(r"Used (\d+) registers")

    @property
    def spilled_bytes(self) -> int:
        return self._reported(r"(\d+) bytes spill stores")

    @property
    def static_shared_bytes(self) -> int:
        return self._reported(r"(\d+) bytes smem")

    def _reported(self, pattern: str) -> int:
        return sum(int(number) for number in re.findall(pattern, self.log))


@functools.cache
def version() -> tuple[int, int]:
    """Return NVRTC's version."""
    try:
        major, minor = cupy().cuda.nvrtc.getVersion()
    except (OSError, RuntimeError) as error:
        raise CompileError(f"NVRTC cannot be loaded ({error}): {INSTALL_HINT}") from error
    return major, minor


def check_arch(arch: str) -> None:
    """Refuse an architecture that mirgen or this NVRTC cannot compile for."""
    major, minor = version()
    known = [number for number in cupy().cuda.nvrtc.getSupportedArchs() if number >= _OLDEST_ARCH]
    match = re.fullmatch(r"sm_(\d+)[af]?", arch)
    if not match or int(match[1]) not in known:
        names = ", ".join(f"sm_{number}" for number in known)
        raise CompileError(
            f"cannot compile for {arch}: with NVRTC {major}.{minor}, mirgen supports {names}"
        )


def compile_unit(unit: Unit, arch: str) -> Cubin:
    """Return the unit's cubin for `arch`, from the cache if it is there."""
    headers = find_headers(version())
    options = [f"-arch={arch}", "-std=c++17", "-default-device", "--ptxas-options=-v"]
    options += unit.defines() + unit.options()
    key = cache.digest(
        unit.source.text, options, unit.outside_headers(), version(), headers.version
    )

    def make() -> bytes:
        check_arch(arch)
        cubin = _compile(unit, arch, options + [f"-I{path}" for path in headers.search_path()])
        return cubin.log.encode() + b"\0" + cubin.image

    log, _, image = cache.fetch(f"{key}.{arch}.cubin", make).partition(b"\0")
    return Cubin(image, log.decode())


def _compile(unit: Unit, arch: str, options: list[str]) -> Cubin:
    nvrtc = cupy().cuda.nvrtc
    program = nvrtc.createProgram(unit.source.text, unit.source.name, [], [])
    try:
        nvrtc.compileProgram(program, options)
        # CuPy drops the cubin's last byte, taking it for the end of a string.
        return Cubin(nvrtc.getCUBIN(program) + b"\0", nvrtc.getProgramLog(program).strip("\0"))
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program).strip() or error
        raise CompileError(f"{unit.kernel} does not compile for {arch}:\n{log}") from None
    finally:
        nvrtc.destroyProgram(program)
