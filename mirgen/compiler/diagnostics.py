"""Errors that point at a line of a user's file."""

import codecs
import contextlib
import difflib
from collections.abc import Iterable, Iterator
from pathlib import Path

import attrs

from mirgen.errors import SpecError

_MAX_SHOWN = 100


@attrs.frozen
class Location:
    """A line of a file, or the whole file when `line` is 0."""

    path: Path
    line: int = 0


class Problem(Exception):
    """One thing wrong with a project."""

    def __init__(self, location: Location, message: str) -> None:
        super().__init__(message)
        self.location, self.message = location, message


def read_text(path: Path) -> str:
    """Read a user's UTF-8 file, whatever its line endings, with or without a byte order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Problem(Location(path, line), "this file is not UTF-8: save it as UTF-8") from None
    except OSError as error:
        raise Problem(Location(path), f"cannot read this file: {error.strerror}") from None


def read_source(path: Path) -> str:
    """Read hand-written CUDA, whose comments may be in any encoding."""
    try:
        wide = path.read_bytes()[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        text = path.read_text(encoding="utf-16" if wide else "utf-8-sig", errors="replace")
    except OSError as error:
        raise Problem(Location(path), f"cannot read this file: {error.strerror}") from None
    return text.replace("\0", " ")


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that names the closest known name, if one is close."""
    close = difflib.get_close_matches(name, sorted(known), n=1)
    return f" Did you mean `{close[0]}`?" if close else ""


class Problems:
    """Gathers a build's problems, so that they are reported together."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._found: dict[tuple[Location, str], None] = {}
        self._cause: Problem | None = None

    def add(self, location: Location, message: str) -> None:
        self._found[location, message] = None

    @contextlib.contextmanager
    def gathered(self) -> Iterator[None]:
        """Note a `Problem` that the block raises, and go on after the block."""
        try:
            yield
        except Problem as problem:
            self.add(problem.location, problem.message)
            self._cause = self._cause or problem

    def __len__(self) -> int:
        return len(self._found)

    def raise_any(self) -> None:
        if self._found:
            in_order = sorted(self._found, key=lambda found: (found[0].path, found[0].line))
            lines = [self._format(*found) for found in in_order[:_MAX_SHOWN]]
            if len(in_order) > _MAX_SHOWN:
                lines.append(f"and {len(in_order) - _MAX_SHOWN} more")
            raise SpecError("\n".join(lines)) from self._cause

    def _format(self, location: Location, message: str) -> str:
        path = location.path
        shown = path.relative_to(self._root) if path.is_relative_to(self._root) else path
        if not location.line:
            return f"{shown}: {message}"
        text = f"{shown}:{location.line}: {message}"
        with contextlib.suppress(Problem, IndexError):
            text += "\n    " + read_source(path).split("\n")[location.line - 1].strip()[:200]
        return text
