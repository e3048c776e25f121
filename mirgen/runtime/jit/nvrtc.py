"""Compiles a unit to a cubin with NVRTC. No GPU is needed.

CuPy's own `RawModule` is not used: it needs a GPU, flushes subnormals to zero whatever the
options say, and leaves included headers out of its cache key.
"""

import contextlib
import difflib
import functools
import os
import re
import tempfile
import warnings
from pathlib import Path

import attrs

from mirgen.architectures import needs
from mirgen.errors import CompileError, os_errors
from mirgen.runtime.cuda import INSTALL_HINT, cupy
from mirgen.runtime.jit import cache, forks, standard_headers
from mirgen.runtime.jit.headers import find_headers
from mirgen.runtime.jit.reads import Reads, located, reads_of
from mirgen.runtime.jit.source import Unit
from mirgen.runtime.settings import allow_compile, cache_dir

_OLDEST_ARCH = 80
_EMULATOR = "the emulator"
_LAST_HEADER = "__nv_name_map"
# nvcc takes these words of GNU's, and NVRTC by itself does not.
_OF_GNU = {
    "__asm__": "-D__asm__=asm",
    "__extension__": "-D__extension__=",
    "__int128": "--device-int128",
    "__volatile__": "-D__volatile__=volatile",
}
_WARNING = re.compile(r"\s*(\S.*\): warning|Remark:)")
_NOT_FOUND = re.compile(
    r'^#if __has_include\([<"](.*)[>"]\)  // not found by the build', re.MULTILINE
)


@attrs.frozen
class Cubin:
    """Machine code, and what ptxas said about it."""

    image: bytes = attrs.field(repr=False)
    log: str
    symbol: str
    """The function's name in the image."""
    filled: tuple[str, ...] = ()
    """Likewise, those of the variables that a call fills."""
    reads: Reads | None = attrs.field(default=None, eq=False, repr=False)
    """The headers that a fresh one was made from."""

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
    symbols, log, image = _fetch(unit, arch).code.split(b"\0", 2)
    symbol, *filled = symbols.decode().split()
    return Cubin(image, log.decode(), symbol, tuple(filled))


def is_stored(unit: Unit, arch: str) -> bool:
    """Tell whether the cache on disk has the unit, once it is compiled."""
    return cache.read(cache_dir() / _fetch(unit, arch).name) is not None


def _fetch(unit: Unit, arch: str) -> cache.Compiled:
    def make() -> tuple[bytes, Reads | None]:
        cubin = compile_afresh(unit, arch)
        symbols = " ".join([cubin.symbol, *cubin.filled])
        return b"\0".join([symbols.encode(), cubin.log.encode(), cubin.image]), cubin.reads

    def name_of(key: str) -> str:
        if not allow_compile():
            # Any NVRTC's cubin will do, and none need be installed. The oldest suits most drivers.
            pattern = cache.entry_name(unit.entry, key, f"{arch}.*")
            return min((path.name for path in cache_dir().glob(pattern)), default=pattern)
        tools = "nvrtc{}-{}.headers{}".format(*version(), find_headers(version()).identity)
        return cache.entry_name(unit.entry, key, f"{arch}.{tools}")

    constants = ", ".join(f"{name}={value}" for name, value in unit.constants)
    what = f"{unit.entry}({constants}) for {arch}"
    # Headers count by their contents and not their folders, so that a cache can move.
    symbols = unit.adopted and unit.adopted.symbols
    key = cache.digest(unit.source.text, symbols, _options(unit, arch), standard_headers.digest())
    with os_errors(f"compiling {what}"):
        return cache.fetch_compiled(name_of, key, unit.options().folders, make, what)


def _options(unit: Unit, arch: str) -> list[str]:
    """Return all options but the include path."""
    given = unit.options()
    if given.arch and not _runs_on(given.arch, arch):
        raise CompileError(
            f"{unit.kernel} cannot be compiled for {arch}: its options ask for {given.arch}, "
            f"whose code does not run on {arch}"
        )
    if not (target := unit.source.target(arch)):
        raise CompileError(
            f"{unit.kernel} cannot be compiled for {arch}: it needs "
            + needs(unit.source.architectures)
        )
    own = [f"-arch={target}", f"-std={given.standard}", "-default-device", "--ptxas-options=-v"]
    own += [option for word, option in _OF_GNU.items() if word in unit.source.text]
    headers = [f"--pre-include={header}" for header in given.headers]
    return [*own, *unit.defines(), *given.macros, *headers, *given.others]


def _runs_on(made_for: str, arch: str) -> bool:
    """A cubin serves the later devices of its generation, unless it is of a kind like sm_90a."""
    code, device = (re.fullmatch(r"sm_(\d+)(\d)([af]?)", name) for name in (made_for, arch))
    if not (code and device and code[1] == device[1]):
        return False
    return code[2] == device[2] if code[3] == "a" else code[2] <= device[2]


def compile_afresh(unit: Unit, arch: str) -> Cubin:
    """Run NVRTC, whatever the cache holds."""
    check_arch(arch)
    return _compile(unit, arch, _options(unit, arch))


def compile_to_ptx(unit: Unit) -> Cubin:
    """Run NVRTC for the emulator. The image is then an H100's PTX, with its source lines."""
    arch = unit.options().arch or "sm_90"
    options = [option for option in _options(unit, arch) if not option.startswith("-arch=")]
    virtual = unit.source.target(arch).replace("sm_", "compute_")
    return _compile(unit, _EMULATOR, [*options, "-lineinfo", f"-arch={virtual}"])


@forks.held_back()
def _compile(unit: Unit, arch: str, options: list[str]) -> Cubin:
    toolkit, given = find_headers(version()).search_path(), unit.options()
    options = options + [f"-I{path}" for path in (*given.folders, *toolkit)]
    with contextlib.ExitStack() as stack:
        listing = None
        with contextlib.suppress(OSError):
            listing = Path(stack.enter_context(tempfile.TemporaryDirectory()), "headers")
            # NVRTC has no option like -MD, but its front end has.
            options += ["-Xcudafe=--trace_includes", f"-Xcudafe=--error_output={listing}"]
        cubin = _run_with_fitting_integers(unit, arch, options)
        lines = os.fsdecode(listing.read_bytes()).splitlines() if listing else []
    if lines[-1:] != [_LAST_HEADER]:
        warnings.warn(
            "mirgen cannot cache its kernels, since NVRTC cannot list their headers in the "
            "temporary folder. Set TMPDIR to a folder with room.",
            RuntimeWarning,
            stacklevel=1,
        )
        return cubin
    files = {line.lstrip(" ") for line in lines}
    return attrs.evolve(cubin, reads=reads_of(unit.source.text, given, files, toolkit))


def _run_with_fitting_integers(unit: Unit, arch: str, options: list[str]) -> Cubin:
    if not standard_headers.USES_CCCL.search(unit.source.text):
        try:
            return _run(unit, arch, options)
        except CompileError as error:
            # Another header may bring CCCL in.
            if not standard_headers.CLASHES_WITH_CCCL.search(str(error)):
                raise
    return _run(unit, arch, [*options, standard_headers.FOR_CCCL])


def _run(unit: Unit, arch: str, options: list[str]) -> Cubin:
    nvrtc, headers = cupy().cuda.nvrtc, standard_headers.headers(unit.options().folders)
    names, texts = ([each.encode() for each in part] for part in (headers, headers.values()))
    program = nvrtc.createProgram(unit.source.text, unit.source.name, texts, names)
    wanted = unit.adopted.symbols if unit.adopted else ()
    try:
        for expression in wanted:
            nvrtc.addNameExpression(program, expression)
        nvrtc.compileProgram(program, options)
        try:
            image = (nvrtc.getPTX if arch == _EMULATOR else nvrtc.getCUBIN)(program)
        except RuntimeError:
            raise CompileError(
                f"{unit.kernel}: with the options {' '.join(unit.options().others)}, NVRTC makes "
                "no machine code"
            ) from None
        symbol, *filled = [nvrtc.getLoweredName(program, each) for each in wanted] or [unit.entry]
        log = nvrtc.getProgramLog(program).strip("\0")
        # A hand-written file may hold other kernels too.
        reports = re.split(r"(?=ptxas info *: Compiling entry function)", log)
        own = next((report for report in reports if f"'{symbol}'" in report), log)
        # CuPy drops the cubin's last byte, taking it for the end of a string.
        return Cubin(image + b"\0", own, symbol, tuple(filled))
    except nvrtc.NVRTCError as error:
        log = _explained(nvrtc.getProgramLog(program), unit) or str(error)
        raise CompileError(f"{unit.kernel} does not compile for {arch}:\n{log}") from None
    finally:
        nvrtc.destroyProgram(program)


def _explained(log: str, unit: Unit) -> str:
    """Print places as `file:line`, and add what to do where that is known."""
    text, folders = unit.source.text, unit.options().folders

    def suggest(match: re.Match[str]) -> str:
        if header := standard_headers.header_of(match[1]):
            return f"{match[0]}. Add `#include <{header}>`"
        words = set(re.findall(r"[A-Za-z_]\w*", text)) - {match[1]}
        close = difflib.get_close_matches(match[1], sorted(words), n=1, cutoff=0.75)
        return f"{match[0]}. Did you mean `{close[0]}`?" if close else match[0]

    log = re.sub(r"^ptxas (info| +\.).*\n?", "", log.replace("\0", ""), flags=re.M).strip()
    # Warnings would bury the errors.
    log = "\n\n".join(
        part for part in log.split("\n\n") if not _WARNING.match(part) or "error" in part
    )
    log = re.sub(r"^(\S.*?)\((\d+)\): ", r"\1:\2: ", log, flags=re.MULTILINE)
    is_deliberate = "static assert" in log or "#error directive" in log
    missing = _NOT_FOUND.findall(text) if " error" in log and not is_deliberate else []
    missing = [name for name in missing if not located(name.removeprefix("./"), folders)]
    if 'cannot open source file "curand' in log:
        return (
            f"{log}\ncuRAND needs its headers: pip install 'cuda-toolkit[curand]=={version()[0]}.*'"
        )
    if missing or "cannot open source file" in log:
        log += (
            f"\nThe build did not find {', '.join(dict.fromkeys(missing)) or 'that header'}. An "
            "adopted file's own folders go in its family's `include_paths`."
        )
    return re.sub(r'identifier "(\w+)" is undefined', suggest, log)
