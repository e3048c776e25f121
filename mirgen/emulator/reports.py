"""Words what the emulator cannot compile, and finds the source lines of a fault."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from mirgen.errors import CompileError, EmulationError, MirgenError
from mirgen.runtime.jit.source import Unit

_ERROR = re.compile(r"^(?P<place>.+?:\d+):\d+: (?:fatal )?error: (?P<text>.*)$", re.MULTILINE)
_UNDECLARED = re.compile(
    r"'(\w+)' was not declared|undeclared identifier '(\w+)'|'(\w+)' has not been declared"
    r"|no arguments to '(\w+)' that depend"
)
_TWIN = "Put it in a function with a plain C++ twin, under `#ifdef MIRGEN_EMULATOR`"
_CONSTRUCTS = {
    r"\b_*asm_*\b": f"inline PTX (`asm`). {_TWIN}",
    r"\b__activemask\b": "`__activemask()`, since its lanes do not run in step. Pass a mask",
    r"cooperative_groups": "cooperative groups. Use __syncthreads() and the *_sync functions",
    r"\bnvcuda\b": "the WMMA API of mma.h. Use mirgen/mma.cuh",
    r"\bcudaTextureObject_t\b": "textures",
}
_INCLUDE = re.compile(r"from (.+?:\d+)[:,]$", re.MULTILINE)
_BUILT_IN = re.compile(
    r"__|cuda|tex\d|surf\d|clock|(erfc?inv|erfcx|normcdfinv|rcbrt|rhypot|r?norm[34]d|cyl_bessel)"
)


def compile_failure(unit: Unit, log: str) -> MirgenError:
    """Name the construct that the emulator lacks, or else pass on the compiler's errors."""
    if error := _ERROR.search(log):
        place, construct = error["place"], ""
        includes = [p for p in _INCLUDE.findall(log[: error.start()]) if _source_line(unit, p)]
        if includes and not _source_line(unit, place):
            place = includes[0]
            construct = "the header " + re.split('[<>"]', _source_line(unit, place) + "<")[1]
        elif "<<<" in _source_line(unit, place):
            construct = "a launch. Host code goes under `#ifndef __CUDACC_RTC__`"
        elif "poisoned" in error["text"]:
            line = _source_line(unit, place)
            construct = next((c for word, c in _CONSTRUCTS.items() if re.search(word, line)), "")
        elif (name := _UNDECLARED.search(error["text"])) and _BUILT_IN.match(
            name[name.lastindex or 1]
        ):
            construct = f"`{name[name.lastindex or 1]}`. {_TWIN}"
        if construct:
            return EmulationError(f"{unit.kernel}: {place}: the emulator cannot run {construct}")
    errors = "\n".join(match[0] for match in _ERROR.finditer(log)) or log.strip()
    return CompileError(f"{unit.kernel} does not compile for the emulator:\n{errors}")


def _source_line(unit: Unit, place: str) -> str:
    """Return the text of `file:line`, by following the generated file's `#line` directives."""
    file, number = unit.source.name, 1
    for line in unit.source.text.split("\n"):
        if directive := re.fullmatch(r'#line (\d+) "(.*)"', line):
            file, number = directive[2], int(directive[1])
        elif f"{file}:{number}" == place:
            return line.strip()
        else:
            number += 1
    return ""


def trace(unit: Unit, library: Path, frames: Sequence[int]) -> str:
    """Return the kernel's own lines behind some return addresses, innermost first."""
    tool = shutil.which("addr2line") or shutil.which("llvm-addr2line")
    addresses = [hex(frame - 1) for frame in frames if frame]
    if not (tool and addresses):
        return ""
    lines = subprocess.run(
        [tool, "-i", "-e", library, *addresses], capture_output=True, text=True, errors="replace"
    ).stdout.splitlines()
    places = [re.sub(r"^(\./)+| \(discriminator \d+\)$", "", line) for line in lines]
    known = [
        (place, text) for place in dict.fromkeys(places) if (text := _source_line(unit, place))
    ]
    own = [(place, text) for place, text in known if not place.startswith(unit.source.name)]
    return "".join(f"\n    at {place}: {text}" for place, text in own)
