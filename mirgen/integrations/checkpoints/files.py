"""Finds the file that holds each tensor of a model."""

import contextlib
import json
import re
from pathlib import Path, PurePosixPath
from typing import Any

import ml_dtypes  # noqa: F401  (It teaches NumPy, and so safetensors, about bfloat16.)
import numpy.typing as npt
import safetensors

from mirgen.errors import FileError
from mirgen.integrations.checkpoints.sources import OutOfReach, source_of

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_SHARD = re.compile(r"model-\d{5}-of-(\d{5})\.safetensors")


class ModelFiles:
    """Finds tensors by name. A file is downloaded only when it is needed."""

    def __init__(self, model: str, revision: str | None) -> None:
        self.model = model
        try:
            self._source = source_of(model, revision)
            self.names = self._tensor_files()
            """The file of each tensor."""
        except OSError as error:
            raise FileError(f"{model} cannot be read: {error}") from None

    def document(self, name: str) -> dict[str, Any]:
        """Return the contents of a JSON file: nothing if there is none."""
        path = self._source.locate(name)
        return _read_json(path) if path else {}

    def describe(self, name: str) -> tuple[str, tuple[int, ...]]:
        """Return a tensor's dtype, as safetensors names it, and its shape."""
        with self._holder(name) as file:
            stored = file.get_slice(name)
            return stored.get_dtype(), tuple(stored.get_shape())

    def read(self, name: str) -> npt.NDArray[Any]:
        with self._holder(name) as file:
            tensor: npt.NDArray[Any] = file.get_tensor(name)
            return tensor

    def _tensor_files(self) -> dict[str, str]:
        doubt = None
        try:
            if self._source.locate(_SINGLE):
                return self._contents(_SINGLE)
        except OutOfReach as error:
            doubt = error
        try:
            index = self._source.locate(_INDEX)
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
        named, there = sorted(set(files.values())), self._source.listing(index)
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
        if not (path := self._source.locate(shard)):
            raise FileError(f"{self.model} lacks {shard}")
        with _open(path) as file:
            return dict.fromkeys(file.keys(), shard)

    def _holder(self, name: str) -> Any:
        if name not in self.names:
            raise FileError(f"{self.model} has no tensor {name}")
        if not (path := self._source.locate(self.names[name])):
            raise FileError(f"{self.model} lacks {self.names[name]}, which should hold {name}")
        file = _open(path)
        if name not in set(file.keys()):
            raise FileError(f"{path} should hold {name}, but does not")
        return file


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


def _open(path: Path) -> Any:
    try:
        return safetensors.safe_open(path, framework="numpy")
    except (safetensors.SafetensorError, OSError) as error:
        raise FileError(f"{path} is cut short or is not a safetensors file: {error}") from None


def _read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise FileError(f"{path} cannot be read as JSON: {error}") from None
    if not isinstance(document, dict):
        raise FileError(f"{path} must hold a JSON object")
    return document
