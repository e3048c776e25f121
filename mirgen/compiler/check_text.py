"""Checks CUDA text for what would compile, and then give a wrong result with no sign."""

import re
from collections.abc import Iterable, Iterator, Sequence

from mirgen.compiler.cpp.mentions import Mentions
from mirgen.compiler.diagnostics import Problem
from mirgen.compiler.includes import Line
from mirgen.compiler.model import Family, Kernel, device_name

_CONDITION = re.compile(r"\s*#\s*(if|elif)")
_WAITS = re.compile(
    r'wait_for_previous_kernel$|cudaGridDependencySynchronize$|".*griddepcontrol\.wait'
)


def words_in(line: Line) -> set[str]:
    """Return the words of a line, less a comment at its end."""
    return set(re.findall(r"\w+", line.text.partition("//")[0]))


def check_conditions(family: Family, lines: Iterable[Line]) -> None:
    """Refuse an `#if` on one of the spec's constants."""
    names = {device_name(member.name) for member in family.members()} | set(dict(family.constants))
    for line in lines:
        if line.origin and _CONDITION.match(line.text) and (used := names & words_in(line)):
            raise Problem(
                line.origin,
                f"the preprocessor would read `{min(used)}` as 0, since it is a C++ constant: "
                "use `if constexpr`",
            )


def check_wait(kernel: Kernel, reached: Iterable[str]) -> None:
    """Refuse a kernel that overlaps, if the tokens that it leads to hold no wait."""
    if kernel.launch.overlap and not any(map(_WAITS.match, reached)):
        raise Problem(
            kernel.launch.location,
            f"with `overlap`, the body of `{kernel.name}` must call "
            "mirgen::wait_for_previous_kernel(), or a function that does",
        )


def check_bodies(family: Family, lines: Sequence[Line]) -> None:
    """Check what each body of a rendered template leads to."""
    overlaps = any(kernel.launch.overlap for kernel in family.kernels)
    if not overlaps and not any("__constant__" in line.text for line in lines):
        return
    around = list(lines)
    bodies: dict[str, str] = {}
    for entries, start, end in _bodies(lines):
        bodies |= dict.fromkeys(entries, "\n".join(line.text for line in lines[start:end]))
        # A body's macros outlive it.
        around[start:end] = [
            line
            if re.match(r"\s*#\s*define", line.text) or before.text.endswith("\\")
            else Line("")
            for before, line in zip(lines[start - 1 : end], lines[start:end], strict=False)
        ]
    mentions = Mentions("\n".join(line.text for line in around))
    for kernel in family.kernels:
        for body in {bodies.get(family.entry(kernel, chosen)) for chosen, _ in kernel.variants()}:
            if body is None:
                continue
            reached = mentions.reached_from(body)
            check_wait(kernel, reached)
            for name in sorted(reached & set(mentions.unfilled)):
                raise Problem(
                    lines[mentions.unfilled[name] - 1].origin or kernel.location,
                    f"the __constant__ variable `{name}` has no initializer, so `{kernel.name}` "
                    "would read zeros: give it one, or make it a buffer",
                )


def _bodies(lines: Sequence[Line]) -> Iterator[tuple[list[str], int, int]]:
    """Yield the entry points of each body that entry.cu.j2 wrote, and its range of lines."""
    entries, start = [], 0
    for index, line in enumerate(lines):
        if line.text.startswith("#define MIRGEN_ENTRY "):
            entries.append(line.text.split()[2])
        elif line.text == "#ifdef MIRGEN_ENTRY":
            start = index
        elif line.text == "#undef MIRGEN_ENTRY":
            yield entries, start, index
            entries = []
