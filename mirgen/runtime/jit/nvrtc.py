"""Compiles a unit to a cubin with NVRTC. No GPU is needed.

CuPy's own `RawModule` is not used: it needs a GPU, flushes subnormals to zero whatever the
options say, and leaves included headers out of its cache key.
"""

import difflib
import functools
import re

import attrs

from mirgen.errors import CompileError
from mirgen.runtime.cuda import INSTALL_HINT, cupy
from mirgen.runtime.jit import cache
from mirgen.runtime.jit.headers import find_headers
from mirgen.runtime.jit.source import Unit
from mirgen.runtime.jit.standard_headers import HEADERS, header_of
from mirgen.runtime.settings import allow_compile, cache_dir

_OLDEST_ARCH = 80
_HOST_CODE = re.compile("cannot open source file|device-side kernel launch|host function")


@attrs.frozen
class Cubin:
    """Machine code, and what ptxas said about it."""

    image: bytes = attrs.field(repr=False)
    log: str
    symbol: str
    """The function's name in the image."""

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
    # A call looks for its device's plain name, so it would never find a cubin for sm_90a.
    match = re.fullmatch(r"sm_(\d+)", arch)
    if not match or int(match[1]) not in known:
        names = ", ".join(f"sm_{number}" for number in known)
        raise CompileError(
            f"cannot compile for {arch}: with NVRTC {major}.{minor}, mirgen supports {names}"
        )


def compile_unit(unit: Unit, arch: str) -> Cubin:
    """Return the unit's cubin for `arch`, from the cache if it is there."""

    def make() -> bytes:
        cubin = compile_afresh(unit, arch)
        return b"\0".join([cubin.symbol.encode(), cubin.log.encode(), cubin.image])

    constants = ", ".join(f"{name}={value}" for name, value in unit.constants)
    payload = cache.fetch(_entry_name(unit, arch), make, f"{unit.entry}({constants}) for {arch}")
    symbol, log, image = payload.split(b"\0", 2)
    return Cubin(image, log.decode(), symbol.decode())


def is_stored(unit: Unit, arch: str) -> bool:
    """Tell whether the cache on disk has the unit."""
    return cache.read(cache_dir() / _entry_name(unit, arch)) is not None


def _options(unit: Unit, arch: str) -> list[str]:
    own = [f"-arch={arch}", "-std=c++17", "-default-device", "--ptxas-options=-v"]
    return own + unit.defines() + unit.options()


def _entry_name(unit: Unit, arch: str) -> str:
    # Headers count by their contents, so that a cache can move to another machine.
    portable = [option for option in _options(unit, arch) if not option.startswith("-I")]
    key = cache.digest(unit.source.text, portable, unit.outside_headers())
    if not allow_compile():
        # Any NVRTC's cubin will do, and none need be installed. The oldest suits most drivers.
        pattern = cache.entry_name(unit.entry, key, f"{arch}.*")
        return min((path.name for path in cache_dir().glob(pattern)), default=pattern)
    tools = "nvrtc{}-{}.headers{}-{}".format(*version(), *find_headers(version()).version)
    return cache.entry_name(unit.entry, key, f"{arch}.{tools}")


def compile_afresh(unit: Unit, arch: str) -> Cubin:
    """Run NVRTC, whatever the cache holds."""
    check_arch(arch)
    paths = find_headers(version()).search_path()
    nvrtc = cupy().cuda.nvrtc
    names, texts = ([each.encode() for each in part] for part in (HEADERS, HEADERS.values()))
    program = nvrtc.createProgram(unit.source.text, unit.source.name, texts, names)
    try:
        if unit.adopted:
            nvrtc.addNameExpression(program, unit.adopted.function)
        nvrtc.compileProgram(program, _options(unit, arch) + [f"-I{path}" for path in paths])
        symbol = (
            nvrtc.getLoweredName(program, unit.adopted.function) if unit.adopted else unit.entry
        )
        log = nvrtc.getProgramLog(program).strip("\0")
        # A hand-written file may hold other kernels too.
        reports = re.split(r"(?=ptxas info *: Compiling entry function)", log)
        own = next((report for report in reports if f"'{symbol}'" in report), log)
        # CuPy drops the cubin's last byte, taking it for the end of a string.
        return Cubin(nvrtc.getCUBIN(program) + b"\0", own, symbol)
    except nvrtc.NVRTCError as error:
        log = _explained(nvrtc.getProgramLog(program), unit.source.text) or str(error)
        raise CompileError(f"{unit.kernel} does not compile for {arch}:\n{log}") from None
    finally:
        nvrtc.destroyProgram(program)


def _explained(log: str, text: str) -> str:
    """Print places as `file:line`, and add what to do where that is known."""

    def suggest(match: re.Match[str]) -> str:
        if header := header_of(match[1]):
            return f"{match[0]}. Add `#include <{header}>`"
        words = set(re.findall(r"[A-Za-z_]\w*", text)) - {match[1]}
        close = difflib.get_close_matches(match[1], sorted(words), n=1, cutoff=0.75)
        return f"{match[0]}. Did you mean `{close[0]}`?" if close else match[0]

    log = re.sub(r"^ptxas (info| +\.).*\n?", "", log.replace("\0", ""), flags=re.M).strip()
    log = re.sub(r"^(\S.*?)\((\d+)\): ", r"\1:\2: ", log, flags=re.MULTILINE)
    if _HOST_CODE.search(log):
        log += "\nHost code, and headers that only it needs, go under `#ifndef __CUDACC_RTC__`."
    return re.sub(r'identifier "(\w+)" is undefined', suggest, log)
