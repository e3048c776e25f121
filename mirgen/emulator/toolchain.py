"""The host's C++ compiler, a folder for it to work in, and the harness that it builds."""

import atexit
import contextlib
import functools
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

import attrs

from mirgen.errors import CompileError, os_errors
from mirgen.runtime.jit import cache

HERE = Path(__file__).parent
# As on a GPU, a*b+c is not fused behind one's back.
LANGUAGE = ["-std=c++17", "-fno-exceptions", "-fno-rtti", "-ffp-contract=off"]
_NO_ROOM = re.compile("No space left on device|Disk quota exceeded|File (size limit ex|too l)\\w+")
_USES_BEFORE_PRECOMPILING = 3

_header_uses: dict[tuple[object, ...], int] = {}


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


def _chosen() -> tuple[tuple[str, ...], str]:
    return _compiler(os.environ.get("CXX", ""))


def compiler_version() -> str:
    """Name the host's compiler, or say why there is none."""
    return _chosen()[1].partition("\n")[0]


def is_gcc() -> bool:
    return "Free Software Foundation" in _chosen()[1]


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
def file_errors() -> Iterator[None]:
    """Blame the temporary folder for what goes wrong with files."""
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


@attrs.frozen
class Workbench:
    """A folder for one build."""

    folder: Path

    def failure(self, arguments: Sequence[str]) -> str:
        """Run the compiler, and return its errors."""
        result = _run(
            [*_chosen()[0], f"-fdebug-prefix-map={self.folder}=.", *arguments], self.folder
        )
        return (result.stderr or "it was killed") if result.returncode else ""

    def read(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()


@contextlib.contextmanager
def workbench(name: str, text: str) -> Iterator[Workbench]:
    """Make a folder that holds one file, for a `with` block."""
    with tempfile.TemporaryDirectory(dir=_workshop()) as folder:
        Path(folder, name).write_text(text, encoding="utf-8")
        yield Workbench(Path(folder))


def library(name: str, payload: bytes) -> Path:
    """Return a file to load compiled code from."""
    path = _workshop() / name
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=_workshop(), delete=False) as partial:
            partial.write(payload)
        Path(partial.name).replace(path)
    return path


def precompiled(header: Path, *options: str) -> Path:
    """Return a header to include in place of another. After a few uses, it is precompiled."""
    key = _chosen(), header, options, _workshop()
    uses = _header_uses[key] = _header_uses.get(key, 0) + 1
    if uses < _USES_BEFORE_PRECOMPILING or not is_gcc():
        return header
    stand_in = library(f"{cache.digest(key)}.h", f'#include "{header}"\n'.encode())
    if uses == _USES_BEFORE_PRECOMPILING:
        # It is large, and only saves time.
        with contextlib.suppress(OSError), workbench("shim.h", stand_in.read_text()) as bench:
            if not bench.failure([*options, "-xc++-header", "shim.h"]):
                (bench.folder / "shim.h.gch").replace(f"{stand_in}.gch")
    return stand_in


@functools.cache
def _own_sources() -> str:
    """Stands for all of the emulator that has a say in compiled code."""
    files = sorted(path for path in HERE.rglob("*") if path.suffix in (".h", ".cpp", ".py"))
    return cache.digest(*(path.read_bytes() for path in files))


@file_errors()
def harness_library() -> Path:
    """Return the scheduler, the checks and the card's arithmetic, compiled."""
    name = cache.entry_name("harness", cache.digest(_own_sources(), _chosen()), "emulator")

    def make() -> bytes:
        text = "".join(f'#include "{path.name}"\n' for path in sorted(HERE.glob("harness/*.cpp")))
        options = [*LANGUAGE, "-O2", "-fno-strict-aliasing", "-fPIC", "-fvisibility=hidden"]
        options += ["-shared", f"-Wl,-soname,{name},-Bsymbolic", f"-iquote{HERE / 'harness'}"]
        with workbench("harness.cpp", text) as bench:
            if log := bench.failure([*options, "harness.cpp", "-pthread", "-lrt", "-o", name]):
                raise CompileError(f"{_chosen()[0][0]} cannot compile the emulator:\n{log}")
            return bench.read(name)

    return library(name, cache.fetch(name, make, "the emulator"))


def folders() -> list[Path]:
    """Return where the emulator's and the compiler's own headers are."""
    return [HERE, _workshop(), *_system_folders(_chosen()[0])]


@functools.cache
def _system_folders(command: tuple[str, ...]) -> list[Path]:
    """Return where the compiler's own headers are, which its version stands for."""
    plain = ["env", "-u", "CPATH", "-u", "CPLUS_INCLUDE_PATH", *command]
    log = _run([*plain, "-E", "-v", "-x", "c++", os.devnull]).stderr
    listed = log.partition("<...> search starts here:\n")[2].partition("End of search list")[0]
    return [Path(line.strip()) for line in listed.splitlines()]
