"""Finds what a file's own build would give it: its headers, and the file that includes it."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mirgen.compiler.adoption.selection import Selection
from mirgen.compiler.adoption.source_file import SourceFile
from mirgen.compiler.diagnostics import Problem
from mirgen.compiler.project import Project

# These compile with NVRTC as they are, and are too large to copy.
_LARGE = re.compile("cute/|cutlass/")
_INCLUDE = re.compile(rb'#\s*include\s*[<"](?:[^>"\n]*/)?([^>"\n]+)')
_HEADERS = (".cuh", ".h", ".hpp", ".inl")
_MAX_LEVELS_UP = 4
_MAX_FOLDERS = 20_000
_MAX_INCLUDERS = 4


def read_with_headers(path: Path, project: Project | None) -> tuple[SourceFile, list[Path]]:
    """Read a file, and find the folders of its own headers in the tree around it."""
    folders: list[Path] = []
    sought: set[str] = set()
    while True:
        file = SourceFile(path, folders, [project.templates] if project else [])
        for name in (
            name for name in file.unknown_headers if name not in sought and not _LARGE.match(name)
        ):
            sought.add(name)
            found = (folder for top in _around(path, project) for folder in _holding(top, name))
            if (folder := next(found, None)) and folder not in folders:
                folders.append(folder)
                break
        else:
            return file, folders


def includer_of(
    header: SourceFile, project: Project | None
) -> tuple[SourceFile, list[Path], str] | None:
    """Find a file that declares what a header's kernels use and it lacks, and name one of those."""
    if header.path.suffix not in _HEADERS or not any(header.kernels()):
        return None
    used = Selection(header, header.kernels(), ()).certain
    lacking = used - set(header.by_name) - set(header.text.definitions)
    for path in itertools.islice(_includers(header.path, project), _MAX_INCLUDERS):
        try:
            file, folders = read_with_headers(path, project)
        except Problem:
            continue
        if supplied := lacking & _declared_before(file, header.path):
            return file, folders, min(supplied)
    return None


def _declared_before(file: SourceFile, header: Path) -> set[str]:
    entries = file.text.entries
    start = next((index for index, entry in enumerate(entries) if entry.path == header), 0)
    rows = (entry.row for entry in entries[file.stand_in_rows : start])
    earlier = (d for d in file.declarations if file.stand_in_rows <= d.tokens[0].start[0] < start)
    return {
        *("".join(row.words[2:3]) for row in rows if row.directive == "define"),
        *(name for d in earlier if not d.syntax.is_specialization for name in d.syntax.names),
    }


def _includers(header: Path, project: Project | None) -> Iterator[Path]:
    """Yield the `.cu` files that seem to lead to a header, the nearest first."""
    included: dict[Path, set[str]] = {}
    yielded = set()
    for top in _around(header, project):
        for folder, names in _walk(top):
            for path in (folder / name for name in names if name.endswith((".cu", *_HEADERS))):
                if path not in included and os.access(path, os.R_OK) and path.is_file():
                    included[path] = set(map(os.fsdecode, _INCLUDE.findall(path.read_bytes())))
        reached, latest = {header}, [header]
        while latest:
            wanted = {path.name for path in latest}
            latest = [p for p, names in included.items() if names & wanted and p not in reached]
            reached.update(latest)
            for path in (path for path in latest if path.suffix == ".cu" and path not in yielded):
                yielded.add(path)
                yield path.resolve()


def _around(path: Path, project: Project | None) -> Sequence[Path]:
    """Return the folders above a file, up to its repository's or its project's."""
    tops = (f for f in path.parents if (f / ".git").exists() or (project and f == project.root))
    levels = path.parents.index(top) if (top := next(tops, None)) else _MAX_LEVELS_UP
    return [folder for folder in path.parents[: levels + 1] if folder != folder.parent]


def _walk(top: Path) -> Iterator[tuple[Path, list[str]]]:
    for folder, below, names in itertools.islice(os.walk(top), _MAX_FOLDERS):
        below[:] = sorted(n for n in below if n[0] != "." and not n.endswith("-packages"))
        yield Path(folder), sorted(names)


def _holding(top: Path, name: str) -> list[Path]:
    """Return the folders at or under `top` that have a header, the shallowest first."""
    found = (folder for folder, _ in _walk(top) if os.path.isfile(folder / name))  # noqa: PTH113
    return sorted(found, key=lambda folder: len(folder.parts))
