"""What the readers of all spellings share."""

import abc
import re
from collections.abc import Collection
from typing import Any

import attrs
import numpy as np

from mirgen.errors import FileError
from mirgen.integrations.checkpoints import transfer
from mirgen.integrations.checkpoints.parts import Parts
from mirgen.ops.formats.quantized import Quantized


class Scheme(abc.ABC):
    """How a config says that a layer is stored. Experts with equal schemes can be stacked."""

    @abc.abstractmethod
    def check(self, parts: Parts) -> tuple[int, int]:
        """Check every part's dtype and shape, and return the matrix's rows and columns."""

    @abc.abstractmethod
    def read(self, parts: Parts, rows: int, columns: int, device: Any) -> Quantized:
        """Return the weight of parts that have been checked."""


@attrs.frozen
class Settings:
    """An object of a JSON file, whose values are checked as they are taken."""

    values: dict[str, Any]
    file: str

    def refusal(self, key: str, wanted: str, value: Any) -> FileError:
        return FileError(f"{key} in {self.file} must be {wanted}, got {value!r}")

    def get(self, key: str, default: Any = None) -> Any:
        """A null is as good as no value."""
        return default if (value := self.values.get(key)) is None else value

    def choice(self, key: str, known: Collection[Any], default: Any = None) -> Any:
        """Return one of the known values. A word may be in any case."""
        value = self.get(key, default)
        for each in known:
            if type(each) is type(value) and str(each).lower() == str(value).lower():
                return each
        raise self.refusal(key, " or ".join(map(repr, known)), value)

    def flag(self, key: str, default: bool) -> bool:
        return bool(self.choice(key, (False, True), default))

    def group_size(self, default: int | None = None) -> int | None:
        """Return None for -1, which makes a row one group."""
        size = self.get("group_size", default)
        if type(size) is not int or not (size > 0 or size == -1):
            raise self.refusal("group_size", "a positive integer or -1", size)
        return None if size == -1 else size

    def block(self, key: str, default: Any = None) -> tuple[int, int]:
        sizes = self.get(key, default)
        if not (
            isinstance(sizes, list) and [type(n) is int and n > 0 for n in sizes] == [True] * 2
        ):
            raise self.refusal(key, "two positive integers", sizes)
        return sizes[0], sizes[1]

    def inner(self, key: str) -> "Settings":
        """Return an object inside this one, which may be absent."""
        if not isinstance(values := self.get(key, {}), dict):
            raise self.refusal(key, "an object", values)
        return Settings(values, self.file)

    def matches(self, key: str, pattern: str, layer: str) -> bool:
        """Match a pattern from the start of a layer's name."""
        try:
            return re.match(pattern, layer) is not None
        except (re.error, OverflowError, RecursionError):
            raise self.refusal(f"each pattern of {key}", "a regular expression", pattern) from None

    def __or__(self, overrides: dict[str, Any]) -> "Settings":
        return Settings(self.values | overrides, self.file)


def in_groups(bits: int, size: int | None) -> str:
    return f"{bits} bits in groups of {size or 'a row'}"


def group_of(size: int | None, columns: int) -> int:
    return min(size or columns, columns)


def group_index(parts: Parts, part: str, size: int, device: Any) -> Any:
    """Return each column's group, or None if the groups are in plain order."""
    if part not in parts:
        return None
    index = parts.read_on_host(part)
    plain = np.arange(index.shape[-1]) // size
    if (index == plain).all():
        return None
    for expert, own in enumerate(index.reshape(len(parts.layers), -1)):
        if own.min() < 0 or own.max() > plain[-1]:
            raise FileError(
                f"{parts.name(part, expert)} of {parts.model} must name groups from 0 to "
                f"{plain[-1]}, got {own.min()} to {own.max()}"
            )
    return transfer.upload(index.astype(np.int32), device)
