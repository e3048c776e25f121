"""Brings the generated package on disk up to date, touching only files that mirgen wrote."""

import contextlib
import difflib
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

import attrs

from mirgen.compiler.python_text import comment
from mirgen.errors import SpecError

_COMMENT = {".cu": "//"}
_PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial")


def banner(name: str, origin: str = "") -> str:
    """Return a file's first lines. They hold its own name, so that a copy is not taken for ours."""
    mark = _COMMENT.get(Path(name).suffix, "#")
    return _claim(name) + (f"{mark} Its spec is {comment(origin)}\n" if origin else "")


def _claim(name: str) -> str:
    return (
        f"{_COMMENT.get(Path(name).suffix, '#')} {name}: written by `mirgen build`. Do not edit.\n"
    )


@attrs.frozen
class Change:
    """A file to write, or to remove when `new` is None."""

    path: Path
    old: bytes | None
    new: bytes | None

    def diff(self, name: str) -> str:
        """Show the change as a unified diff."""
        old, new = (
            [f"{line}\n" for line in (text or b"").decode(errors="replace").splitlines()]
            for text in (self.old, self.new)
        )
        return "".join(difflib.unified_diff(old, new, f"{name} (on disk)", f"{name} (expected)"))


def changes(folder: Path, files: Mapping[str, str]) -> list[Change]:
    """Compare the files that a build wants with those in `folder`."""
    try:
        return list(_changes(folder, files))
    except OSError as error:
        raise SpecError(f"cannot read {error.filename}: {error.strerror}") from None


def _changes(folder: Path, files: Mapping[str, str]) -> Iterator[Change]:
    present = {path.name for path in folder.glob("*") if path.is_file()}
    for name in sorted(present | set(files)):
        path = folder / name
        if _PARTIAL.fullmatch(name):
            yield Change(path, None, None)
            continue
        old = path.read_bytes() if name in present or path.exists() else None
        # Git may have checked the file out with other line endings.
        text = (old or b"").replace(b"\r\n", b"\n").removeprefix(b"\xef\xbb\xbf")
        ours = text.startswith(_claim(name).encode())
        if name not in files:
            if ours:
                yield Change(path, old, None)
        elif text.strip() and not ours:
            raise SpecError(
                f"{path} was not written by mirgen, and a build would replace it. Move it away"
            )
        elif text != (new := files[name].encode()):
            yield Change(path, old, new)


def apply(pending: list[Change]) -> None:
    """Make all of the changes, or none: every file is written in full before any is replaced.

    What a killed process left half written in their folders is removed.
    """
    try:
        with contextlib.ExitStack() as stack:
            for folder in sorted(
                {Path(os.path.realpath(change.path.parent)) for change in pending}
            ):
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(_alone_in(folder))
                for path in folder.glob(".*.partial"):
                    if _PARTIAL.fullmatch(path.name):
                        path.unlink(missing_ok=True)
            _apply(pending)
    except OSError as error:
        folder = pending[0].path.parent
        raise SpecError(f"cannot write in {folder}: {error.strerror}. Nothing changed") from None


@contextlib.contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Wait for any other build, whose files are not to be taken for a dead one's."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        # Some network file systems have no locks.
        with contextlib.suppress(OSError):
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def _apply(pending: list[Change]) -> None:
    staged: dict[Path, Path] = {}
    done: list[Change] = []
    try:
        for change in pending:
            if change.new is not None:
                staged[change.path] = change.path.with_name(f".{uuid.uuid4().hex}.partial")
                staged[change.path].write_bytes(change.new)
                with contextlib.suppress(OSError):
                    shutil.copymode(change.path, staged[change.path])
        for change in pending:
            if change.new is None:
                change.path.unlink(missing_ok=True)
            else:
                staged[change.path].replace(change.path)
            done.append(change)
    except BaseException:
        for change in done:
            if change.old is None:
                change.path.unlink(missing_ok=True)
            else:
                change.path.write_bytes(change.old)
        raise
    finally:
        for partial in staged.values():
            with contextlib.suppress(OSError):
                partial.unlink()
