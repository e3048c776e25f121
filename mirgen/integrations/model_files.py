"""The files of a model, in a folder or on the Hugging Face hub."""

import functools
import json
from pathlib import Path, PurePosixPath
from typing import Any

import ml_dtypes  # noqa: F401  (It teaches NumPy, and so safetensors, about bfloat16.)
import numpy.typing as npt
import safetensors

from mirgen.errors import FileError

CONFIG = "config.json"
_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"


class ModelFiles:
    """Finds tensors by name. A file is opened, or downloaded, only when it is needed."""

    def __init__(self, model: str, revision: str | None) -> None:
        self.model, self._revision = model, revision
        self._located: dict[str, Path | None] = {}
        self.names = self._tensor_files()
        """The file of each tensor."""

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """The contents of config.json: nothing if there is none."""
        path = self._locate(CONFIG)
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
        if path := self._locate(_SINGLE):
            with _open(path) as file:
                return dict.fromkeys(file.keys(), _SINGLE)
        if not (path := self._locate(_INDEX)):
            raise FileError(
                f"{self.model} has neither {_SINGLE} nor {_INDEX}. Pickled weights, such as "
                "pytorch_model.bin, are never read"
            )
        files = _read_json(path).get("weight_map")
        if not isinstance(files, dict) or not all(isinstance(f, str) for f in files.values()):
            raise FileError(f"{path} needs a weight_map, from tensors' names to files' names")
        for name in map(PurePosixPath, set(files.values())):
            if name.is_absolute() or ".." in name.parts:
                raise FileError(f"{path} names the file {name}, which is outside the model")
        return files

    def _holder(self, name: str) -> Any:
        if name not in self.names:
            raise FileError(f"{self.model} has no tensor {name}")
        if not (path := self._locate(self.names[name])):
            raise FileError(f"{self.model} lacks {self.names[name]}, which should hold {name}")
        file = _open(path)
        if name not in set(file.keys()):
            raise FileError(f"{path} should hold {name}, but does not")
        return file

    def _locate(self, name: str) -> Path | None:
        """Return a file of the model, or None if it has no such file."""
        if name not in self._located:
            folder = Path(self.model).expanduser()
            if folder.is_dir():
                self._located[name] = folder / name if (folder / name).is_file() else None
            elif folder.exists() or self.model.startswith((".", "/", "~")):
                raise FileError(f"{self.model} is not a folder")
            else:
                self._located[name] = self._download(name)
        return self._located[name]

    def _download(self, name: str) -> Path | None:
        try:
            import huggingface_hub
        except ImportError:
            raise FileError(
                f"{self.model} is not a folder. To download a model, install mirgen with its "
                "`hub` extra"
            ) from None
        # Offline, the cache knows which files the hub was found not to have.
        cached = huggingface_hub.try_to_load_from_cache
        try:
            return Path(huggingface_hub.hf_hub_download(self.model, name, revision=self._revision))
        except Exception as error:
            kind = type(error).__name__
            if kind in ("EntryNotFoundError", "RemoteEntryNotFoundError") or (
                kind == "LocalEntryNotFoundError"
                and not isinstance(cached(self.model, name, revision=self._revision), str | None)
            ):
                return None
            reason = str(error).strip().partition("\n")[0]
            raise FileError(
                f"{self.model} is not a folder, and its {name} cannot be downloaded: {reason}"
            ) from None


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
