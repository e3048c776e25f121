"""MLX."""

from typing import Any

import attrs
import numpy as np

from mirgen.errors import FileError
from mirgen.integrations.checkpoints import transfer
from mirgen.integrations.checkpoints.parts import FLOATS, WORDS, Parts
from mirgen.integrations.checkpoints.spellings.scheme import Scheme, Settings, in_groups
from mirgen.ops import Integers, Mxfp4

_AFFINE_DEFAULTS = {"bits": 4, "group_size": 64}


def _matrix(parts: Parts, bits: int, group_size: int) -> tuple[int, int]:
    """Return the rows and the groups of each, which are whole."""
    rows, words = parts.matrix("weight", WORDS[::-1])
    if 32 * words % (bits * group_size):
        raise parts.misfit("weight", "whole groups")
    return rows, 32 * words // (bits * group_size)


@attrs.frozen
class Affine(Scheme):
    """`code * scale + bias`."""

    bits: int
    group_size: int

    def __str__(self) -> str:
        return f"MLX's {in_groups(self.bits, self.group_size)}"

    def check(self, parts: Parts) -> tuple[int, int]:
        rows, groups = _matrix(parts, self.bits, self.group_size)
        for part in ("scales", "biases"):
            parts.expect(part, FLOATS, (rows, groups))
        return rows, groups * self.group_size

    def read(self, parts: Parts, rows: int, columns: int, device: Any) -> Integers:
        alike = parts.dtype("scales") == parts.dtype("biases")
        scales, offsets = (
            parts.read(part, device)
            if alike
            else transfer.upload(parts.read_on_host(part).astype(np.float32), device)
            for part in ("scales", "biases")
        )
        codes = parts.read("weight", device)
        return Integers(codes, scales, bits=self.bits, group_size=self.group_size, offsets=offsets)


@attrs.frozen
class Mxfp4Words(Scheme):
    """The bytes of GPT-OSS's blocks, in words."""

    def __str__(self) -> str:
        return "MLX's mode mxfp4"

    def check(self, parts: Parts) -> tuple[int, int]:
        rows, groups = _matrix(parts, 4, 32)
        parts.expect("scales", ["U8"], (rows, groups))
        return rows, 32 * groups

    def read(self, parts: Parts, rows: int, columns: int, device: Any) -> Mxfp4:
        return Mxfp4(parts.read("weight", device), parts.read("scales", device))


def mlx(settings: Settings, layer: str) -> Scheme | None:
    if (own := settings.get(layer, True)) is False:
        return None
    if own is not True:
        # What a layer's own entry leaves out is MLX's default, and never the model's setting.
        settings = settings.inner(layer)
    if settings.choice("mode", ("affine", "mxfp4"), "affine") == "mxfp4":
        settings.choice("bits", [4], 4)
        settings.choice("group_size", [32], 32)
        return Mxfp4Words()
    if own is not True:
        settings |= {key: settings.get(key, usual) for key, usual in _AFFINE_DEFAULTS.items()}
    size = settings.get("group_size")
    if settings.get("bits") is None or type(size) is not int or size < 1:
        raise FileError(f"{settings.file} needs the bits and the group_size of {layer}")
    return Affine(settings.choice("bits", (2, 3, 4, 5, 6, 8)), size)
