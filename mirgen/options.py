"""The one reader of NVRTC's options, for a family's, for `configure`'s and for both compilers."""

import functools
import re
from collections.abc import Iterable, Iterator

import attrs

from mirgen.errors import ArgumentError

# The options that mirgen must understand. A value follows an `=`, or is the next option.
_MEANINGS = {
    **dict.fromkeys(("-D", "--define-macro"), "define"),
    **dict.fromkeys(("-U", "--undefine-macro"), "undefine"),
    **dict.fromkeys(("-I", "--include-path"), "folder"),
    **dict.fromkeys(("-include", "--pre-include"), "header"),
    **dict.fromkeys(("-arch", "--gpu-architecture"), "arch"),
    **dict.fromkeys(("-std", "--std"), "standard"),
    **dict.fromkeys(("-Xptxas", "--ptxas-options"), "ptxas"),
    "-Xcudafe": "front end",
}
_JOINED = re.compile(r"(-[DUI])=?(.+)", re.DOTALL)
_MACRO = re.compile(r"[A-Za-z_]\w*")
_PTXAS_ARCH = re.compile(r"(?:^|[ ,])(?:-arch|--gpu-name)[= ,]*(\w*)")
_FRONT_END_INPUT = re.compile(r"(?:^|[ ,])(?:-[DUI]|--(?:def|undef|inc|sys_inc|preinc))")
# A precompiled header would hide what a compile reads, and the cache does its job.
_PRECOMPILED = re.compile(r"--?(?:(?:create|use)-)?pch(?:-dir)?(?:=.*)?")


@attrs.frozen
class Options:
    """What a list of options means, whatever its spelling."""

    macros: tuple[str, ...]
    """Each is `-DNAME=value` or `-UNAME`."""
    folders: tuple[str, ...]
    headers: tuple[str, ...]
    """They are read before the text."""
    arch: str
    """What the code is made for in place of the device's architecture, if anything."""
    standard: str
    others: tuple[str, ...]
    """For NVRTC alone."""


@functools.cache
def read_options(options: tuple[str, ...]) -> Options:
    """Sort options by their meaning, or refuse one that the two compilers could read apart."""
    found: dict[str, list[str]] = {meaning: [] for meaning in (*_MEANINGS.values(), "")}
    macros: dict[str, str] = {}
    for meaning, value in _meanings(options):
        found[meaning].append(value)
        if meaning in ("define", "undefine"):
            if not (name := _MACRO.match(value)):
                raise ArgumentError(f"the option that names the macro {value!r} needs a C name")
            macros[name[0]] = f"-{meaning[0].upper()}{value}"
        elif meaning == "front end" and _FRONT_END_INPUT.search(value):
            raise ArgumentError(
                f"the emulator would not see -Xcudafe={value}: use -D, -U, -I or --pre-include"
            )
    others = [option for option in found[""] if not _PRECOMPILED.fullmatch(option)]
    others += [f"-arch={arch}" for arch in found["arch"][-1:]]
    others += [f"--ptxas-options={value}" for value in found["ptxas"]]
    others += [f"-Xcudafe={value}" for value in found["front end"]]
    return Options(
        macros=tuple(macros.values()),
        folders=tuple(found["folder"]),
        headers=tuple(found["header"]),
        arch=["", *found["arch"], *_PTXAS_ARCH.findall(" ".join(found["ptxas"]))][-1],
        standard=["c++17", *found["standard"]][-1],
        others=tuple(others),
    )


def checked_options(name: str, options: Iterable[str]) -> tuple[str, ...]:
    """Return the options that a user gave as the argument `name`, if they can be read."""
    if isinstance(options, str):
        raise ArgumentError(f"{name} must be a list of strings: write [{options!r}]")
    given = tuple(options) if isinstance(options, Iterable) else (None,)
    if not all(isinstance(option, str) and "\0" not in option for option in given):
        raise ArgumentError(f"{name} must be a list of strings, got {options!r}")
    try:
        read_options(strings := tuple(map(str, given)))
    except ArgumentError as error:
        raise ArgumentError(f"{name}: {error}") from None
    return strings


def _meanings(options: Iterable[str]) -> Iterator[tuple[str, str]]:
    pending = (option.strip() for option in options)
    for option in pending:
        joined = _JOINED.fullmatch(option)
        name, equals, value = (joined[1], "=", joined[2]) if joined else option.partition("=")
        if name not in _MEANINGS:
            yield "", option
        elif value := value.strip() if equals else next(pending, ""):
            yield _MEANINGS[name], value
        else:
            raise ArgumentError(f"the option {name} needs a value")
