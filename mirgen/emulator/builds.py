"""Compiles a kernel for the host, in one of two ways.

The host's compiler takes plain CUDA C++ as it stands, and also checks the indices of arrays. NVRTC
takes all of CUDA, and its PTX says exactly what the card does, so that is translated for the rest.
"""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from mirgen.emulator import toolchain
from mirgen.emulator.order import depends_on_order
from mirgen.emulator.ptx.emit import emit
from mirgen.emulator.ptx.step import Unknown
from mirgen.emulator.translate import host_text
from mirgen.errors import EmulationError
from mirgen.runtime.jit import cache, nvrtc, standard_headers
from mirgen.runtime.jit.headers import find_host_headers
from mirgen.runtime.jit.reads import Reads, prerequisites, reads_of
from mirgen.runtime.jit.source import Unit

_Built: TypeAlias = tuple[bytes, Reads | None]

_BOTH = [
    "-fPIC",
    "-fno-plt",
    # Older versions of addr2line misread the file names of DWARF 5.
    "-gdwarf-4",
    "-g1",
    # As on a GPU, type punning works and integers wrap.
    "-fno-strict-aliasing",
    "-fwrapv",
    "-fsigned-char",
    # A frame that is too large then meets the guard page.
    "-fstack-clash-protection",
    "-U_FORTIFY_SOURCE",
]
_CPP = [
    *toolchain.LANGUAGE,
    *_BOTH,
    "-O1",
    "-Wfatal-errors",
    # Else g++ makes all libraries use one copy of an inline function's shared variables.
    "-fvisibility=hidden",
    # With --gc-sections, the other kernels of a hand-written file add no shared memory.
    "-ffunction-sections",
    "-fdata-sections",
    "-fno-threadsafe-statics",
    "-fno-builtin-printf",
    "-fno-finite-loops",
    "-fstack-protector-strong",
    # These call the harness. The sanitizers' own runtimes are never linked.
    "-fsanitize=thread,alignment,bounds,object-size,integer-divide-by-zero,unreachable",
    "-fsanitize=shift-exponent,float-cast-overflow,bool,return",
]
_OF_GCC = ["--param=tsan-distinguish-volatile=1", "-Werror=sequence-point"]
_OF_CLANG = ["-mllvm", "-tsan-distinguish-volatile"]
# The harness has its own of these. It leaves out the last few, which so fail to link.
_WRAPPED = (
    "memcpy memmove memset printf malloc free abort exit _exit _Exit quick_exit __assert_fail"
)
_WRAPPED += " __stack_chk_fail _Znwm _Znam"
_LINK = ["-shared", "-Wl,-z,defs,-Bsymbolic,--gc-sections"]
_FLUSHES = re.compile(r"--?(use_fast_math|ftz(=true)?)")


def kernel_library(unit: Unit, *, translated: bool) -> Path:
    """Return a unit, compiled: from PTX if `translated`, or if it must be.

    The library's function `mirgen_kernel` runs one thread.
    """
    # Only PTX tells which results are flushed to zero.
    translated |= any(map(_FLUSHES.fullmatch, unit.options().others))
    # A call fills the variables of one library, so no other may take its place.
    translated |= bool(unit.adopted and unit.adopted.constants)
    return _cached(
        unit, translated, lambda: (not translated and _from_text(unit)) or _from_ptx(unit)
    )


@toolchain.file_errors()
def _cached(unit: Unit, translated: bool, make: Callable[[], _Built]) -> Path:
    def name_of(key: str) -> str:
        return cache.entry_name(unit.entry, key, "emulator")

    given = unit.options()
    symbols = unit.adopted and unit.adopted.symbols
    options = unit.defines(), given.macros, given.headers, given.standard, given.others
    tools = (
        toolchain.harness_library().name,
        find_host_headers().identity,
        standard_headers.digest(),
    )
    # Reports find a header's lines by the path that it was compiled from.
    folders = [*map(str, given.folders)]
    key = cache.digest(unit.source.text, symbols, options, translated, tools, folders)
    code = cache.fetch_compiled(name_of, key, given.folders, make, unit.kernel).code
    return toolchain.library(name_of(hashlib.sha256(code).hexdigest()[:40]), code)


def _from_text(unit: Unit) -> _Built | None:
    if toolchain.is_gcc() and depends_on_order(unit.source.text):
        return None
    given, toolkit, text = unit.options(), find_host_headers().search_path(), host_text(unit)
    options = [*_CPP, *(_OF_GCC if toolchain.is_gcc() else _OF_CLANG)]
    # The shim needs C++17.
    options += [f"-std={given.standard}"] * (given.standard > "c++17")
    options += [f"-isystem{path}" for path in toolkit]
    shim = toolchain.HERE / "shim/cuda_shim.h"
    # A folder of the user's could hide a header that the shim reads.
    options += ["-include", str(shim if given.folders else toolchain.precompiled(shim, *options))]
    # NVRTC looks in the current folder too.
    options += [f"-iquote{Path.cwd()}", *(f"-I{Path(f).absolute()}" for f in given.folders)]
    options += [*unit.defines(), *given.macros, *(f"-include{header}" for header in given.headers)]
    wrapped = [f"-Wl,--wrap={name}" for name in _WRAPPED.split()]
    with toolchain.workbench("kernel.cpp", text) as bench:
        # Apart, since the sanitizers' options would bring their runtimes into the link.
        if bench.failure([*options, "-MD", "-c", "kernel.cpp"]) or bench.failure(
            [*_LINK, *wrapped, "kernel.o", str(toolchain.harness_library()), "-o", "kernel.so"]
        ):
            return None
        # An initializer would run as the library loads, where nothing guards it.
        if b"_GLOBAL__sub_I_" in bench.read("kernel.o"):
            return None
        files = prerequisites(bench.read("kernel.d"))
        return bench.read("kernel.so"), reads_of(text, given, files, toolchain.folders() + toolkit)


def _from_ptx(unit: Unit) -> _Built:
    ptx = nvrtc.compile_to_ptx(unit)
    failure = f"{unit.kernel}: the emulator cannot translate the kernel"
    try:
        text = emit(
            ptx.image.rstrip(b"\0").decode(errors="replace"), ptx.symbol, Path.cwd(), ptx.filled
        )
    except Unknown as error:
        raise EmulationError(f"{failure}: {error}") from None
    # NVRTC has optimized it, and the host's compiler would take long over so large a function.
    options = [*_BOTH, "-O0", "-w", "-include", str(toolchain.HERE / "ptx/machine.h"), *_LINK]
    with toolchain.workbench("kernel.c", text) as bench:
        files = ["-xc", "kernel.c", "-xnone", str(toolchain.harness_library()), "-o", "kernel.so"]
        if log := bench.failure([*options, *files]):
            errors = re.findall(r"error: (.*)", log) or [log]
            raise EmulationError(f"{failure}, whose inline PTX may be malformed: {errors[0]}")
        return bench.read("kernel.so"), ptx.reads
