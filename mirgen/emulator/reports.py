"""Words a fault, with the source lines that it happened at."""

import linecache
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from mirgen.emulator import toolchain
from mirgen.emulator.loaded import Library
from mirgen.emulator.ptx.emit import FILE
from mirgen.emulator.records import Outcome
from mirgen.runtime.device.launch import Launch
from mirgen.runtime.jit.headers import find_host_headers
from mirgen.runtime.jit.source import Unit


def describe(unit: Unit, library: Library, launch: Launch, fault: Outcome) -> str:
    """Return a fault's report."""

    def thread(index: int, frames: Sequence[int]) -> str:
        lines = [(place, _source_line(unit, place)) for place in _places(library, frames)]
        trace = "".join(f"\n    at {place}: {text}" for place, text in lines if text)
        return f"thread {_coordinates(index, launch.block)}{trace}"

    text = f"{unit.kernel}: {fault.text.decode(errors='replace')}\n"
    text += f"  in block {_coordinates(fault.block, launch.grid)}, "
    text += thread(fault.thread, fault.frames)
    if fault.other_thread >= 0:
        text += "\n  the other is "
        if fault.other_block != fault.block:
            text += f"block {_coordinates(fault.other_block, launch.grid)}, "
        text += thread(fault.other_thread, [fault.other_frame])
    return text


def describe_interrupt(unit: Unit, library: Library, launch: Launch, outcome: Outcome) -> str:
    """Say what Ctrl-C ended, and where the harness last saw it in the kernel's own code."""
    if not outcome.frames[0]:
        return f"{unit.kernel}: interrupted"
    outcome.text = outcome.text or b"interrupted"
    return describe(unit, library, launch, outcome)


def _coordinates(index: int, extents: tuple[int, int, int]) -> tuple[int, int, int]:
    x, y, _ = extents
    return index % x, index // x % y, index // x // y


def _places(library: Library, frames: Sequence[int]) -> list[str]:
    """Return each `file:line` behind some return addresses, innermost first."""
    tool = shutil.which("addr2line") or shutil.which("llvm-addr2line")
    addresses = [hex(frame - 1) for frame in frames if frame]
    if not (tool and addresses):
        return []
    command = [tool, "-i", "-e", str(library.path), *addresses]
    lines = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    places: list[str] = []
    for line in lines.splitlines():
        place = re.sub(r"^(\./)+| \(discriminator \d+\)$", "", line)
        file, _, number = place.rpartition(":")
        places += library.facts.lines[int(number) - 1] if file == FILE else [place]
    return list(dict.fromkeys(places))


def _source_line(unit: Unit, place: str) -> str:
    """Return the text of `file:line` if it is the user's, by following `#line` directives."""
    if place.rpartition(":")[0] == unit.source.name:
        return ""
    file, number = "", 1
    for line in unit.source.text.split("\n"):
        if directive := re.fullmatch(r'#line (\d+) "(.*)"', line):
            file, number = directive[2], int(directive[1])
        elif f"{file}:{number}" == place:
            return line.strip()
        else:
            number += 1
    file, _, digits = place.rpartition(":")
    tools = toolchain.folders() + find_host_headers().search_path()
    if not digits.isdigit() or any(Path(file).resolve().is_relative_to(t.resolve()) for t in tools):
        return ""
    linecache.checkcache(file)
    return linecache.getline(str(Path(file).absolute()), int(digits)).strip()
