"""Copies the headers that CUDA text includes into it, so that a generated file stands alone."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import attrs

from mirgen.compiler.diagnostics import Location, Problem, read_text, suggestion

SHARED_HEADERS = Path(__file__).resolve().parent.parent / "include"

_MAX_NESTING = 100
_MAX_COPIES = 10_000
_INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')
_DIRECTIVE = re.compile(r"\s*#\s*(if|endif|pragma\s+once)")
_ONCE = re.compile(r"^\s*#\s*pragma\s+once", re.MULTILINE)
_COMMENT_START = re.compile(r'"(?:[^"\\]|\\.)*"|//.*|/\*.*?\*/|(/\*)')


@attrs.frozen
class Line:
    """A line of CUDA. The compiler's own lines have no origin."""

    text: str
    origin: Location | None = None


class Inliner:
    """Replaces `#include "name"` with the header, as the preprocessor would."""

    def __init__(self, folder: Path) -> None:
        self._folders = (folder, SHARED_HEADERS)
        self._open: list[Path] = []
        self._guards: dict[Path, str] = {}
        self._done: set[Path] = set()
        self._conditions = self._copies = 0

    def expand(self, lines: Iterable[Line]) -> Iterator[Line]:
        in_comment = False
        for line in lines:
            code = "" if in_comment else line.text
            in_comment = ends_in_comment("/*" * in_comment + " " + line.text)
            if directive := _DIRECTIVE.match(code):
                self._conditions += {"if": 1, "endif": -1}.get(directive[1], 0)
                if directive[1].startswith("pragma"):
                    continue
            include = _INCLUDE.match(code)
            path = self._find(include[1], line.origin) if include else None
            if path is None:
                yield line
            elif path not in self._done and path not in self._open:
                self._copies += 1
                if len(self._open) >= _MAX_NESTING or self._copies > _MAX_COPIES:
                    raise Problem(
                        line.origin or Location(path),
                        f"this passes the limit of {_MAX_NESTING} nested includes, or of "
                        f"{_MAX_COPIES} in all",
                    )
                yield from self.file(path)

    def _find(self, name: str, origin: Location | None) -> Path | None:
        folders = (origin.path.parent, *self._folders) if origin else self._folders
        path = next(((f / name).resolve() for f in folders if (f / name).is_file()), None)
        if path is None and origin and name.startswith("mirgen/"):
            known = [f"mirgen/{header.name}" for header in SHARED_HEADERS.glob("mirgen/*")]
            raise Problem(origin, f"mirgen has no such header.{suggestion(name, known)}")
        return path

    def file(self, path: Path) -> Iterator[Line]:
        """`#pragma once` is done here. A header first met under an `#if` may be needed later."""
        text = read_text(path)
        once = _ONCE.search(text) is not None
        guarded = once and (self._conditions > 0 or path in self._guards)
        if guarded:
            guard = self._guards.setdefault(path, f"MIRGEN_HEADER_{len(self._guards)}")
            yield from (Line(f"#ifndef {guard}"), Line(f"#define {guard}"))
        if once and self._conditions == 0:
            self._done.add(path)
        self._open.append(path)
        numbered = enumerate(text.rstrip().split("\n"), 1)
        yield from self.expand(Line(line.rstrip(), Location(path, n)) for n, line in numbered)
        self._open.pop()
        if guarded:
            yield Line("#endif")


def ends_in_comment(text: str) -> bool:
    """Tell whether a line opens a block comment that it does not close."""
    return "/*" in text and any(match[1] for match in _COMMENT_START.finditer(text))
