"""Finds the file that holds each tensor of a model."""

import contextlib
import functools
import json
import re
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import safetensors

from mirgen.errors import FileError, os_errors
from mirgen.integrations.checkpoints.sources import OutOfReach, source_of

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_SHARD = re.compile(r"model-\d{5}-of-(\d{5})\.safetensors")


class Entry(NamedTuple):
    """A tensor's dtype, as safetensors names it, its shape, and where its bytes are."""

    dtype: str
    shape: tuple[int, ...]
    path: str
    start: int
    size: int

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class _Header(NamedTuple):
    path: Path
    stamp: object
    entries: dict[str, Entry]


class ModelFiles:
    """Finds tensors by name. A file is downloaded only when it is needed."""

    def __init__(self, model: str, revision: str | None) -> None:
        self.model = model
        self._headers: dict[str, _Header] = {}
        with os_errors(f"{model} cannot be read"):
            self.source = source_of(model, revision)

    @functools.cached_property
    def names(self) -> dict[str, str]:
        """The file of each tensor."""
        with os_errors(f"{self.model} cannot be read"):
            return self._tensor_files()

    def document(self, name: str) -> dict[str, Any]:
        """Return the contents of a JSON file: nothing if there is none."""
        path = self.source.locate(name)
        return _read_json(path) if path else {}

    def entry(self, name: str) -> Entry:
        """Describe a tensor."""
        if (shard := self.names.get(name)) is None:
            raise FileError(f"{self.model} has no tensor {name}")
        header = self._headers.get(shard) or self._header(shard, f", which should hold {name}")
        if name not in header.entries:
            raise FileError(f"{header.path} should hold {name}, but does not")
        return header.entries[name]

    def forget_changed(self) -> None:
        """Let go of what is known of the files that have been written since they were opened."""
        headers = [*self._headers.items()]
        self._headers = {shard: own for shard, own in headers if _stamp(own.path) == own.stamp}

    def _tensor_files(self) -> dict[str, str]:
        doubt = None
        try:
            if self.source.locate(_SINGLE):
                return self._contents(_SINGLE)
        except OutOfReach as error:
            doubt = error
        try:
            index = self.source.locate(_INDEX)
        except OutOfReach as error:
            raise doubt or error from None
        if index:
            return self._sharded(index)
        raise doubt or FileError(
            f"{self.model} has neither {_SINGLE} nor {_INDEX}. Pickled weights, such as "
            "pytorch_model.bin, are never read"
        )

    def _sharded(self, index: Path) -> dict[str, str]:
        """A converter may leave the index of the model that it started from."""
        files = _read_index(index)
        named, there = sorted(set(files.values())), self.source.listing(index)
        if there.isdisjoint(named) and (shards := self._numbered_shards(there, named)):
            return {name: shard for shard in shards for name in self._contents(shard)}
        held = {}
        for shard in named:
            # A damaged shard is reported when one of its tensors is asked for.
            with contextlib.suppress(FileError):
                if (index.parent / shard).is_file():
                    held[shard] = self._contents(shard)
        right = {name: shard for name, shard in files.items() if name in held.get(shard, [name])}
        return files | {name: shard for shard in held for name in held[shard]} | right

    def _numbered_shards(self, there: set[str], named: list[str]) -> list[str]:
        """Return the whole of the one series of shards that the index does not know."""
        counts = _series(there) - _series(named)
        if len(counts) != 1:
            return []
        (count,) = counts
        return [f"model-{n + 1:05}-of-{count:05}.safetensors" for n in range(count)]

    def _contents(self, shard: str) -> dict[str, str]:
        return dict.fromkeys(self._header(shard).entries, shard)

    def _header(self, shard: str, purpose: str = "") -> _Header:
        if not (path := self.source.locate(shard)):
            raise FileError(f"{self.model} lacks {shard}{purpose}")
        header = self._headers[shard] = _Header(path, _stamp(path), _read_entries(path))
        return header


def _series(names: set[str] | list[str]) -> set[int]:
    return {int(match[1]) for name in names if (match := _SHARD.fullmatch(name))}


def _read_index(path: Path) -> dict[str, str]:
    files = _read_json(path).get("weight_map")
    if not isinstance(files, dict) or not all(isinstance(f, str) for f in files.values()):
        raise FileError(f"{path} needs a weight_map, from tensors' names to files' names")
    for name in map(PurePosixPath, set(files.values())):
        if name.is_absolute() or ".." in name.parts:
            raise FileError(f"{path} names the file {name}, which is outside the model")
    return files


def _stamp(path: Path) -> object:
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_ctime_ns
    return None


def _read_entries(path: Path) -> dict[str, Entry]:
    """The library checks the header. It does not tell where a tensor is, or give FP8 to NumPy."""
    try:
        with safetensors.safe_open(path, framework="numpy"), path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length))
    except (safetensors.SafetensorError, OSError, ValueError) as error:
        raise FileError(f"{path} is cut short or is not a safetensors file: {error}") from None
    header.pop("__metadata__", None)
    entries, where = {}, str(path)
    for name, own in header.items():
        start, end = own["data_offsets"]
        entries[name] = Entry(
            own["dtype"], tuple(own["shape"]), where, 8 + length + start, end - start
        )
    return entries


def _read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise FileError(f"{path} cannot be read as JSON: {error}") from None
    if not isinstance(document, dict):
        raise FileError(f"{path} must hold a JSON object")
    return document
