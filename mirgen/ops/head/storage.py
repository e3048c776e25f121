"""The safetensors file of a prepared head."""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import attrs
import numpy.typing as npt

from mirgen.errors import FileError
from mirgen.ops.head.engine import Layout
from mirgen.runtime.device.libraries import numpy_dtype
from mirgen.runtime.files import replacing

FORMAT = "mirgen.OutputHead"
VERSION = 1

Arrays: TypeAlias = Mapping[str, npt.NDArray[Any]]


@attrs.frozen(kw_only=True)
class Description:
    """All that a file says of a head, beside its arrays."""

    execution: str
    input_features: int
    output_features: int
    fingerprint: str
    has_bias: bool
    sigmas: float
    logit_scale: float
    softcap: float | None


def _checksum(description: str, arrays: Arrays) -> str:
    """A flipped bit in the codes would void the bound with no other sign."""
    checksum = zlib.crc32(description.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, checksum)
    return f"{checksum:08x}"


def as_path(owner: str, path: object) -> Path:
    """Refuse what is not a file's name."""
    if not isinstance(path, str | os.PathLike):
        raise FileError(f"{owner}: path must be a file's name, got {type(path).__name__}")
    return Path(path)


def write(path: Path, description: Description, arrays: Arrays) -> None:
    """Write a file whole, or leave what was there."""
    import safetensors
    import safetensors.numpy

    text = json.dumps(attrs.asdict(description))
    metadata = {"format": FORMAT, "version": str(VERSION), "head": text}
    try:
        with replacing(path) as partial:
            # Made here, it gets the user's usual permissions, and a failure has a plain cause.
            partial.touch()
            mode = partial.stat().st_mode
            metadata["crc32"] = _checksum(text, arrays)
            safetensors.numpy.save_file(dict(arrays), partial, metadata)
            partial.chmod(mode)
    except (OSError, safetensors.SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FileError(f"OutputHead.save: cannot write {path}: {cause}") from None


def read(path: Path) -> tuple[Description, Arrays]:
    """Return a file's contents, or say what is wrong with it."""
    import safetensors

    def refusal(why: str) -> FileError:
        return FileError(f"OutputHead.load: {path} {why}")

    try:
        path.open("rb").close()
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise refusal("is a safetensors file, but not one that OutputHead.save wrote")
            if metadata.get("version") != str(VERSION):
                raise refusal(
                    f"has format version {metadata.get('version')}, and this mirgen reads up to "
                    f"{VERSION}"
                )
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
    except OSError as error:
        raise refusal(f"cannot be read: {error.strerror or error}") from None
    except safetensors.SafetensorError as error:
        raise refusal(f"is cut short or is not a safetensors file: {error}") from None
    if metadata.get("crc32") != _checksum(metadata.get("head", ""), arrays):
        raise refusal("is damaged: its checksum is wrong")
    return Description(**json.loads(metadata["head"])), arrays


def check_layout(path: Path, arrays: Arrays, layout: Layout) -> None:
    """Refuse a file whose arrays are not those of its execution."""
    found = {name: (array.shape, array.dtype) for name, array in arrays.items()}
    if found != {name: (shape, numpy_dtype(dtype)) for name, (shape, dtype) in layout.items()}:
        raise FileError(f"OutputHead.load: {path} is damaged: its arrays do not fit its execution")
