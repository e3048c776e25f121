"""AWQ and GPTQ, whose tensors have a line for each input or group, and not for each output."""

from typing import Any

import attrs

from mirgen.arithmetic import ceil_div
from mirgen.errors import FileError
from mirgen.integrations.checkpoints.parts import DTYPES, FLOATS, WORDS, Parts
from mirgen.integrations.checkpoints.spellings.scheme import (
    Scheme,
    Settings,
    group_index,
    group_of,
    in_groups,
)
from mirgen.integrations.checkpoints.unpacking import transpose
from mirgen.ops import Integers


def _check_groups(parts: Parts, rows: int, columns: int, bits: int, size: int | None) -> None:
    groups = ceil_div(columns, size or columns)
    parts.expect("scales", FLOATS, (groups, rows))
    parts.expect("qzeros", WORDS, (groups, ceil_div(rows * bits, 32)))


def _scales(parts: Parts, rows: int, device: Any) -> Any:
    scales = parts.read("scales", device)
    return transpose(scales, rows, 8 * scales.itemsize, DTYPES[parts.dtype("scales")])


@attrs.frozen
class Awq(Scheme):
    """Codes and zeros are packed along the outputs, the even ones of each eight first."""

    group_size: int | None

    def __str__(self) -> str:
        return f"AWQ's {in_groups(4, self.group_size)}"

    def check(self, parts: Parts) -> tuple[int, int]:
        columns, words = parts.matrix("qweight", WORDS)
        _check_groups(parts, 8 * words, columns, 4, self.group_size)
        return 8 * words, columns

    def read(self, parts: Parts, rows: int, columns: int, device: Any) -> Integers:
        return Integers(
            transpose(parts.read("qweight", device), rows, 4, "u8", interleaved=True),
            _scales(parts, rows, device),
            bits=4,
            group_size=group_of(self.group_size, columns),
            zeros=transpose(parts.read("qzeros", device), rows, 4, "i16", interleaved=True),
            columns=columns,
        )


def awq(settings: Settings, layer: str) -> Scheme:
    """The zeros are stored whatever `zero_point` says."""
    settings.choice("bits", [4], 4)
    for key in ("version", "format"):
        settings.choice(key, ["gemm"], "gemm")
    return Awq(settings.group_size(128))


@attrs.frozen
class Gptq(Scheme):
    """Codes are streams along the inputs, and zeros along the outputs.

    Attributes:
        added: What a stored zero falls short by. It is added to each alone, so 15 becomes 16.
    """

    bits: int
    group_size: int | None
    added: int
    shuffled: bool

    def __str__(self) -> str:
        return f"GPTQ's {in_groups(self.bits, self.group_size)}" + " with desc_act" * self.shuffled

    def check(self, parts: Parts) -> tuple[int, int]:
        words, rows = parts.matrix("qweight", WORDS)
        columns, rest = divmod(32 * words, self.bits)
        if rest:
            raise parts.misfit("qweight", "whole codes")
        _check_groups(parts, rows, columns, self.bits, self.group_size)
        if "g_idx" in parts or (self.shuffled and group_of(self.group_size, columns) < columns):
            parts.expect("g_idx", ["I32", "I64"], (columns,))
        return rows, columns

    def read(self, parts: Parts, rows: int, columns: int, device: Any) -> Integers:
        size = group_of(self.group_size, columns)
        return Integers(
            transpose(parts.read("qweight", device), rows, 32, "u32"),
            _scales(parts, rows, device),
            bits=self.bits,
            group_size=size,
            zeros=transpose(parts.read("qzeros", device), rows, self.bits, "i16", added=self.added),
            group_index=group_index(parts, "g_idx", size, device),
        )


def gptq(settings: Settings, layer: str) -> Scheme:
    dynamic = settings.inner("dynamic")
    # The first pattern that matches counts. Tensors, and not a `-:`, say what is left out.
    for pattern in (each for each in dynamic.values if not each.startswith("-:")):
        if dynamic.matches("dynamic", pattern.removeprefix("+:"), layer):
            settings |= dynamic.inner(pattern).values
            break
    settings.choice("is_marlin_format", [False], False)
    keys = [key for key in ("checkpoint_format", "format") if settings.get(key) is not None]
    versions = {settings.choice(key, ("gptq", "gptq_v2")) for key in keys}
    if len(versions) > 1:
        raise FileError(f"checkpoint_format and format in {settings.file} disagree")
    return Gptq(
        settings.choice("bits", range(2, 9)),
        settings.group_size(128),
        added=int("gptq_v2" not in versions),
        shuffled=settings.flag("desc_act", False),
    )
