"""`mirgen cache`."""

import collections
import contextlib
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from mirgen.cli.tables import print_table
from mirgen.errors import FileError, MirgenError

_ENTRY = re.compile(r"\w+\.[0-9a-f]{40}\.(?P<target>[\w.-]+)\.mirgen")
_PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial")
_DAY, _HOUR = 86_400, 3_600


class _File(NamedTuple):
    path: Path
    target: str
    """Empty for what a killed process left."""
    size: int
    age: float


def cache(
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove entries that are damaged or long unused.")
    ] = False,
    days: Annotated[
        int | None,
        typer.Option(min=0, help="How long, for --prune. 0 removes all. Default: 30.", metavar="N"),
    ] = None,
    cache_dir: Annotated[
        Path | None, typer.Option(help="Default: the usual one.", metavar="DIR")
    ] = None,
) -> None:
    """Show the compile cache, or prune it. Files that mirgen did not write are left alone."""
    from mirgen.runtime import settings

    if days is not None and not prune:
        raise MirgenError("--days goes with --prune")
    settings.configure(cache_dir=cache_dir)
    folder = settings.cache_dir()
    try:
        if prune:
            unwanted = [f for f in _files(folder) if _is_unwanted(f, 30 if days is None else days)]
            for file in unwanted:
                file.path.unlink(missing_ok=True)
            print(f"removed {len(unwanted)} files, {_megabytes(unwanted)} MB")
        entries = [file for file in _files(folder) if file.target]
    except OSError as error:
        doing = "prune" if prune else "read"
        raise FileError(f"cannot {doing} the cache, {folder}: {error.strerror}") from None
    print(f"{folder}: {len(entries)} entries, {_megabytes(entries)} MB")
    groups = collections.defaultdict(list)
    for entry in entries:
        groups[entry.target.replace(".", ", ").replace("-", ".")].append(entry)
    if groups:
        print_table(
            ["for", "entries", "MB", "days since last use"],
            [
                [target, len(own), _megabytes(own), int(min(file.age for file in own) / _DAY)]
                for target, own in sorted(groups.items())
            ],
        )


def _files(folder: Path) -> Iterator[_File]:
    for path in folder.iterdir() if folder.exists() else ():
        entry = _ENTRY.fullmatch(path.name)
        if entry or _PARTIAL.fullmatch(path.name):
            # Another process may rename or remove it meanwhile.
            with contextlib.suppress(FileNotFoundError):
                facts = path.stat()
                age = max(0, time.time() - facts.st_mtime)
                yield _File(path, entry["target"] if entry else "", facts.st_size, age)


def _is_unwanted(file: _File, days: int) -> bool:
    from mirgen.runtime.jit.cache import read

    if not file.target:
        return file.age > _HOUR
    return file.age >= days * _DAY or read(file.path) is None


def _megabytes(files: list[_File]) -> str:
    return f"{sum(file.size for file in files) / 1e6:.1f}"
