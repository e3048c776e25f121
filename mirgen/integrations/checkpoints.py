"""Reads a language model's embedding and head from a safetensors checkpoint."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (It teaches NumPy, and so safetensors, about bfloat16.)
import numpy.typing as npt
import safetensors

from mirgen.errors import MirgenError

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_EMBEDDINGS = ("embed_tokens.weight", "wte.weight", "word_embeddings.weight", "embed_in.weight")
_HEADS = ("lm_head.weight", "embed_out.weight")
_FLOATS = ("BF16", "F16", "F32")
_HINT = "install mirgen with its `hub` extra"


def read_embedding_and_head(model: str) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
    """Return both matrices of a folder or a hub model. A tied head is the embedding itself."""
    files = _tensor_files(model)
    embedding, head = _find(files, _EMBEDDINGS), _find(files, _HEADS)
    if embedding is None:
        raise MirgenError(f"{model} has no tensor whose name ends in {' or '.join(_EMBEDDINGS)}")
    table = _read(model, files[embedding], embedding)
    return table, table if head is None else _read(model, files[head], head)


def _find(names: dict[str, str], endings: Sequence[str]) -> str | None:
    return next((n for n in sorted(names) for end in endings if f".{n}".endswith(f".{end}")), None)


def _tensor_files(model: str) -> dict[str, str]:
    """Map each tensor's name to its file's."""
    if path := _locate(model, _SINGLE):
        with _open(path) as file:
            return dict.fromkeys(file.keys(), _SINGLE)
    if not (path := _locate(model, _INDEX)):
        raise MirgenError(f"{model} has neither {_SINGLE} nor {_INDEX}")
    try:
        return dict(json.loads(path.read_bytes())["weight_map"])
    except (ValueError, KeyError, TypeError) as error:
        raise MirgenError(f"{path} is not an index with a weight_map: {error!r}") from None


def _locate(model: str, name: str) -> Path | None:
    """Return a file of the model, downloading it if need be, or None if it has no such file."""
    if Path(model).is_dir():
        return Path(model, name) if Path(model, name).is_file() else None
    if Path(model).exists() or model.startswith((".", "/", "~")):
        raise MirgenError(f"{model} is not a folder")
    try:
        import huggingface_hub
    except ImportError:
        raise MirgenError(f"{model} is not a folder. To download a model, {_HINT}") from None
    try:
        return Path(huggingface_hub.hf_hub_download(model, name))
    except Exception as error:
        if type(error).__name__ in ("EntryNotFoundError", "RemoteEntryNotFoundError"):
            return None
        reason = str(error).strip().partition("\n")[0]
        raise MirgenError(f"{model} is not a folder, and cannot be downloaded: {reason}") from None


def _open(path: Path) -> Any:
    try:
        return safetensors.safe_open(path, framework="numpy")
    except (safetensors.SafetensorError, OSError) as error:
        raise MirgenError(f"{path} is cut short or is not a safetensors file: {error}") from None


def _read(model: str, file_name: str, name: str) -> npt.NDArray[Any]:
    if not (path := _locate(model, file_name)):
        raise MirgenError(f"{model} lacks {file_name}, which should hold {name}")
    with _open(path) as file:
        if name not in set(file.keys()):
            raise MirgenError(f"{path} should hold {name}, but does not")
        stored = file.get_slice(name)
        if stored.get_dtype() not in _FLOATS or len(stored.get_shape()) != 2:
            raise MirgenError(
                f"{name} of {model} must be a bf16, f16 or f32 matrix, got "
                f"{stored.get_dtype()}{stored.get_shape()}"
            )
        tensor: npt.NDArray[Any] = file.get_tensor(name)
        return tensor
