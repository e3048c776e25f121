"""Where a model's files are: in a folder, or on the Hugging Face hub and in its cache."""

import contextlib
from pathlib import Path
from typing import Any

from mirgen.errors import FileError


class Folder:
    """A model on this machine."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def locate(self, name: str) -> Path | None:
        """Return a file of the model, or None if it has no such file."""
        return self._path / name if (self._path / name).is_file() else None

    def listing(self, beside: Path) -> set[str]:
        """Return the names of the model's files, given one that has been located."""
        return {path.name for path in beside.parent.iterdir() if path.is_file()}


class Hub:
    """A model on the hub. All its files come from the commit of the first."""

    def __init__(self, model: str, revision: str | None) -> None:
        self._model, self._revision = model, revision
        self._located: dict[str, Path | None] = {}

    def locate(self, name: str) -> Path | None:
        """Return a file of the model, or None if it has no such file."""
        if name not in self._located:
            self._located[name] = path = self._download(name)
            if path and path.parent.parent.name == "snapshots":
                self._revision = path.parent.name
        return self._located[name]

    def listing(self, beside: Path) -> set[str]:
        """Return the names of the model's files: offline, those in the cache."""
        with contextlib.suppress(Exception):
            return set(self._hub.list_repo_files(self._model, revision=self._revision))
        return Folder(beside.parent).listing(beside)

    @property
    def _hub(self) -> Any:
        try:
            import huggingface_hub
        except ImportError:
            raise FileError(
                f"{self._model} is not a folder. To download a model, install mirgen with its "
                "`hub` extra"
            ) from None
        return huggingface_hub

    def _download(self, name: str) -> Path | None:
        # Offline, the cache knows which files the hub was found not to have.
        cached = self._hub.try_to_load_from_cache
        try:
            return Path(self._hub.hf_hub_download(self._model, name, revision=self._revision))
        except Exception as error:
            kind = type(error).__name__
            if kind in ("EntryNotFoundError", "RemoteEntryNotFoundError") or (
                kind == "LocalEntryNotFoundError"
                and not isinstance(cached(self._model, name, revision=self._revision), str | None)
            ):
                return None
            reason = str(error).strip().partition("\n")[0]
            refusal = OutOfReach if kind == "LocalEntryNotFoundError" else FileError
            raise refusal(
                f"{self._model} is not a folder, and its {name} cannot be downloaded: {reason}"
            ) from None


class OutOfReach(FileError):
    """A file is not in the cache, and the hub cannot be asked whether there is one."""


def source_of(model: str, revision: str | None) -> Folder | Hub:
    """Take a name for a folder's if there is one, or if it can only be a path."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        return Folder(folder)
    if folder.exists() or model.startswith((".", "/", "~")):
        raise FileError(f"{model} is not a folder")
    return Hub(model, revision)
