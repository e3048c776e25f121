"""Compiles the harness and kernels with the host's C++ compiler, through the compile cache."""

import atexit
import contextlib
import functools
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from mirgen.emulator import reports
from mirgen.emulator.translate import host_text
from mirgen.errors import CompileError, os_errors
from mirgen.runtime.jit import cache
from mirgen.runtime.jit.headers import find_host_headers
from mirgen.runtime.jit.reads import Reads, prerequisites, reads_of
from mirgen.runtime.jit.source import Unit

_HERE = Path(__file__).parent
_COMMON = ["-std=c++17", "-fPIC", "-fno-exceptions", "-fno-rtti"]
_KERNEL = [
    *_COMMON,
    "-O1",
    # Older versions of addr2line misread the file names of DWARF 5.
    "-gdwarf-4",
    "-g1",
    "-w",
    # Else g++ makes all libraries use one copy of an inline function's shared variables.
    "-fvisibility=hidden",
    # With --gc-sections, the other kernels of a hand-written file add no shared memory.
    "-ffunction-sections",
    "-fdata-sections",
    # As on a GPU: type punning works, integers wrap, and a*b+c is not fused behind one's back.
    "-fno-strict-aliasing",
    "-fwrapv",
    "-fsigned-char",
    "-ffp-contract=off",
    "-fno-threadsafe-statics",
    "-fstack-protector-strong",
    "-U_FORTIFY_SOURCE",
    # These call harness/memory.cpp. The sanitizers' own runtimes are never linked.
    "-fsanitize=thread,alignment,bounds,object-size,integer-divide-by-zero",
]
_NO_ROOM = re.compile("No space left on device|Disk quota exceeded|File (size limit ex|too l)\\w+")
_WRAPPED = ("memcpy", "memmove", "memset", "__stack_chk_fail")
_LINK = [
    "-shared",
    "-Wl,-z,defs,-Bsymbolic,--gc-sections",
    *(f"-Wl,--wrap={name}" for name in _WRAPPED),
]


@functools.cache
def _compiler(chosen: str) -> tuple[tuple[str, ...], str]:
    """Return the compiler's command, and what identifies its version."""
    if sys.platform != "linux":
        raise CompileError(f"the emulator runs on Linux, WSL included, but this is {sys.platform}")
    found = next((name for name in ("g++", "clang++", "c++") if shutil.which(name)), "g++")
    command = (*shlex.split(chosen),) or (found,)
    if not shutil.which(command[0]):
        raise CompileError(
            f"the emulator needs a C++17 compiler, and found no {command[0]}: install g++ or "
            "clang++, or name one in CXX"
        )
    return command, _run([*command, "--version"]).stdout + platform.machine()


def compiler_version() -> str:
    """Name the host's compiler, or say why there is none."""
    return _compiler(os.environ.get("CXX", ""))[1].partition("\n")[0]


def _run(
    command: Sequence[str | Path], folder: Path | None = None
) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"LC_ALL": "C"}
    result = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace"
    )
    if result.returncode and (full := _NO_ROOM.search(result.stderr)):
        raise OSError(full[0])
    return result


@contextlib.contextmanager
def _file_errors() -> Iterator[None]:
    with os_errors("the emulator needs a temporary folder", "Set TMPDIR to one"):
        folder = tempfile.gettempdir()
    with os_errors(f"the emulator cannot work in {folder}", "Make room there, or set TMPDIR"):
        if not _workshop().is_dir():
            # A cleaner of old files has been here.
            _workshop.cache_clear()
        yield


@functools.cache
def _workshop() -> Path:
    """Return a private folder to load libraries from, since the cache's may vanish or be shared."""
    folder, owner = Path(tempfile.mkdtemp(prefix="mirgen-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    return folder


@functools.cache
def _own_sources() -> str:
    files = sorted([*_HERE.glob("harness/*"), *_HERE.glob("shim/*")])
    return cache.digest(*(path.read_bytes() for path in files))


def _library(name: str, payload: bytes) -> Path:
    path = _workshop() / name
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=_workshop(), delete=False) as partial:
            partial.write(payload)
        Path(partial.name).replace(path)
    return path


@_file_errors()
def harness_library() -> Path:
    """Return the scheduler and the memory checks, compiled."""
    command, version = _compiler(os.environ.get("CXX", ""))
    name = cache.entry_name(
        "harness", cache.digest(_own_sources(), command, version, _COMMON), "emulator"
    )

    def make() -> bytes:
        with tempfile.TemporaryDirectory(dir=_workshop()) as folder:
            output = Path(folder, name)
            options = [*_COMMON, "-O2", "-shared", "-fvisibility=hidden", f"-Wl,-soname,{name}"]
            result = _run([*command, *options, *_HERE.glob("harness/*.cpp"), "-o", output])
            if result.returncode:
                raise CompileError(f"{command[0]} cannot compile the emulator:\n{result.stderr}")
            return output.read_bytes()

    return _library(name, cache.fetch(name, make, "the emulator"))


@_file_errors()
def kernel_library(unit: Unit) -> Path:
    """Return a unit, compiled. Its function `mirgen_kernel` runs one thread."""
    command, version = _compiler(os.environ.get("CXX", ""))
    harness, headers = harness_library(), find_host_headers()
    given = unit.options()
    options = [*_KERNEL, *unit.defines(), *given.macros]
    # The shim needs C++17.
    options += [f"-std={given.standard}"] * (given.standard > "c++17")
    if "Free Software Foundation" in version:
        # g++ would place an error where the shim defines a macro, and not where it is used.
        options.append("-ftrack-macro-expansion=0")
    text = host_text(unit)
    key = cache.digest(text, options, given.headers, _LINK, harness.name, headers.identity)

    def make() -> tuple[bytes, Reads | None]:
        # NVRTC looks in the current folder too.
        includes = [f"-iquote{Path.cwd()}", *(f"-I{Path(f).absolute()}" for f in given.folders)]
        includes += [f"-isystem{path}" for path in headers.search_path()]
        for header in (_HERE / "shim/cuda_shim.h", *given.headers):
            includes += ["-include", str(header)]
        with tempfile.TemporaryDirectory(dir=_workshop()) as name:
            folder = Path(name)
            (folder / "kernel.cpp").write_text(text, encoding="utf-8")
            relative = f"-fdebug-prefix-map={folder}=."
            for step in (
                [*options, *includes, relative, "-MD", "-c", "kernel.cpp"],
                [*_LINK, "kernel.o", str(harness), "-o", "kernel.so"],
            ):
                result = _run([*command, *step], folder)
                if result.returncode:
                    raise reports.compile_failure(unit, result.stderr)
            files = prerequisites((folder / "kernel.d").read_bytes())
            tools = [_HERE, *headers.search_path(), *_system_folders(command)]
            return (folder / "kernel.so").read_bytes(), reads_of(text, given, files, tools)

    def name_of(key: str) -> str:
        return cache.entry_name(unit.entry, key, "emulator")

    code = cache.fetch_compiled(name_of, key, given.folders, make, unit.kernel).code
    return _library(name_of(hashlib.sha256(code).hexdigest()[:40]), code)


@functools.cache
def _system_folders(command: tuple[str, ...]) -> list[Path]:
    """Return where the compiler's own headers are, which its version stands for."""
    plain = ["env", "-u", "CPATH", "-u", "CPLUS_INCLUDE_PATH", *command]
    log = _run([*plain, "-E", "-v", "-x", "c++", os.devnull]).stderr
    listed = log.partition("<...> search starts here:\n")[2].partition("End of search list")[0]
    return [Path(line.strip()) for line in listed.splitlines()]
