"""Tuning profiles: what `mirgen tune` measured, by card, kernel, geometry and kernel source."""

import contextlib
import functools
import json
import sys
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import attrs

from mirgen.errors import FileError
from mirgen.runtime.files import replacing
from mirgen.runtime.settings import profile_path

VERSION = 1
SHIPPED = "tuning.profile"
"""In a generated package: a line that says who wrote it, and then its project's profile."""

Geometry: TypeAlias = Mapping[str, int | str]
Key: TypeAlias = tuple[str, str, tuple[tuple[str, int | str], ...], str]


def _mapping_of(*kinds: type) -> Any:
    is_a = attrs.validators.instance_of
    return attrs.validators.deep_mapping(is_a(str), is_a(kinds), is_a(dict))


@attrs.frozen(kw_only=True)
class Entry:
    """One result. An entry whose `source` is not the kernel's is stale, and is never found."""

    card: str = attrs.field(validator=attrs.validators.instance_of(str))
    kernel: str = attrs.field(validator=attrs.validators.instance_of(str))
    geometry: Geometry = attrs.field(validator=_mapping_of(int, str))
    source: str = attrs.field(validator=attrs.validators.instance_of(str))
    values: Mapping[str, int] = attrs.field(validator=_mapping_of(int))
    microseconds: Mapping[str, float] = attrs.field(validator=_mapping_of(int, float))

    @property
    def key(self) -> Key:
        return _key(self.card, self.kernel, self.geometry, self.source)


def _key(card: str, kernel: str, geometry: Geometry, source: str) -> Key:
    return card, kernel, tuple(sorted(geometry.items())), source


def find(package: Path, card: str, kernel: str, geometry: Geometry, source: str) -> Entry | None:
    """Return the entry of the user's profile, or else of the one in a generated package."""
    key = _key(card, kernel, geometry, source)
    return _remembered(profile_path()).get(key) or _remembered(package / SHIPPED).get(key)


def cards(package: Path) -> set[str]:
    """Return the cards that either profile has entries for."""
    return {card for path in (profile_path(), package / SHIPPED) for card, *_ in _remembered(path)}


@functools.cache
def _remembered(path: Path) -> dict[Key, Entry]:
    try:
        return {entry.key: entry for entry in read(path)}
    except FileError as error:
        warnings.warn(f"{error}. It is ignored.", RuntimeWarning, stacklevel=2)
        return {}


def read(path: Path) -> list[Entry]:
    """Return every entry of a file, stale ones too: none if there is no such file."""
    return _parse(path)[1]


def _parse(path: Path) -> tuple[dict[str, Any], list[Entry]]:
    try:
        text = path.read_bytes()
        document = json.loads(text.partition(b"\n")[2] if path.name == SHIPPED else text)
    except (FileNotFoundError, NotADirectoryError):
        return {"version": VERSION, "entries": []}, []
    except OSError as error:
        raise FileError(f"the tuning profile {path} cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise _damaged(path, f"it is not JSON ({error})") from None
    version = document.get("version") if isinstance(document, dict) else None
    if type(version) is int and version > VERSION:
        raise FileError(
            f"the tuning profile {path} has format version {version}, and this mirgen reads "
            f"up to {VERSION}"
        )
    if version != VERSION or not isinstance(document.get("entries"), list):
        raise _damaged(path, "it needs a version and a list of entries")
    entries = []
    for number, fields in enumerate(document["entries"], 1):
        try:
            entries.append(Entry(**{name: fields[name] for name in attrs.fields_dict(Entry)}))
        except (KeyError, TypeError):
            raise _damaged(path, f"entry {number} lacks a field, or has a wrong one") from None
    return document, entries


def _damaged(path: Path, why: str) -> FileError:
    return FileError(f"the tuning profile {path} is damaged: {why}")


def record(path: Path, *new: Entry) -> None:
    """Add entries to a file, each in place of one with its key. All else in the file is kept."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(path.parent):
            document, entries = _parse(path)
            stored = dict(zip((entry.key for entry in entries), document["entries"], strict=True))
            stored |= {entry.key: attrs.asdict(entry) for entry in new}
            with replacing(path) as partial:
                partial.write_text(_text(document, list(stored.values())), encoding="utf-8")
    except OSError as error:
        raise FileError(f"cannot write the tuning profile {path}: {error.strerror}") from None
    _remembered.cache_clear()


def _text(document: dict[str, Any], entries: list[object]) -> str:
    """Print an entry a line, which keeps a profile's diffs readable."""
    head = json.dumps({name: value for name, value in document.items() if name != "entries"})
    lines = ",".join(f"\n  {json.dumps(entry)}" for entry in entries)
    return f'{head[:-1]}, "entries": [{lines}\n]}}\n'


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Make processes that tune different cards at once take turns at the file."""
    if sys.platform == "win32":
        yield
        return
    import fcntl
    import os

    handle = os.open(folder, os.O_RDONLY)
    try:
        # Some network file systems have no locks.
        with contextlib.suppress(OSError):
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)
