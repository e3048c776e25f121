"""FP8, NVFP4 and MXFP4, which several writers store alike under names of their own."""

from typing import Any

import attrs
import ml_dtypes
import numpy as np

from mirgen.arithmetic import ceil_div
from mirgen.integrations.checkpoints import transfer
from mirgen.integrations.checkpoints.parts import FLOATS, Parts
from mirgen.integrations.checkpoints.spellings.scheme import Scheme, Settings, group_of
from mirgen.ops import Fp8, Mxfp4, Nvfp4


@attrs.frozen
class ScaledFp8(Scheme):
    """E4M3 codes. A `block` is the rows and columns that share a scale, where None is all."""

    scales: str
    block: tuple[int | None, int | None]

    def __str__(self) -> str:
        named: dict[object, str] = {(None, None): "one scale", (1, None): "a scale for each row"}
        return f"FP8 with {named.get(self.block, f'blocks of {list(self.block)}')}"

    def _blocks(self, rows: int, columns: int) -> tuple[tuple[int, int], tuple[int, int]]:
        """Those at the edges are short, so the shapes do not tell a block's size."""
        height, width = group_of(self.block[0], rows), group_of(self.block[1], columns)
        return (height, width), (ceil_div(rows, height), ceil_div(columns, width))

    def check(self, parts: Parts) -> tuple[int, int]:
        rows, columns = parts.matrix("weight", ["F8_E4M3"])
        counts = self._blocks(rows, columns)[1]
        shapes = [counts[: 2 - n] for n in range(1 + self.block.count(None))]
        parts.expect(self.scales, (*FLOATS, "F8_E8M0"), *shapes)
        return rows, columns

    def read(self, parts: Parts, rows: int, columns: int, device: Any) -> Fp8:
        block, counts = self._blocks(rows, columns)
        if parts.dtype(self.scales) == "F8_E8M0":
            powers = parts.read_on_host(self.scales, *counts).view(ml_dtypes.float8_e8m0fnu)
            scales = transfer.upload(powers.astype(np.float32), device)
        else:
            scales = parts.read(self.scales, device, *counts)
        return Fp8(parts.read("weight", device), scales, block)


def fp8(settings: Settings, layer: str) -> Scheme:
    """DeepSeek's and Transformers'. The scales multiply, despite their name."""
    settings.choice("fmt", ["e4m3"], "e4m3")
    settings.choice("scale_fmt", ["float", "ue8m0"], "float")
    if settings.values.get("weight_block_size", True) is None:
        return ScaledFp8("weight_scale_inv", (None, None))
    return ScaledFp8("weight_scale_inv", settings.block("weight_block_size", [128, 128]))


@attrs.frozen
class PackedNvfp4(Scheme):
    """The names of the codes and of the global scale, and whether that divides."""

    codes: str
    global_scale: str
    divide: bool

    def __str__(self) -> str:
        return "NVFP4"

    def check(self, parts: Parts) -> tuple[int, int]:
        rows, pairs = parts.matrix(self.codes, ["U8"])
        parts.expect("weight_scale", ["F8_E4M3"], (rows, ceil_div(pairs, 8)))
        parts.expect(self.global_scale, ["F32"], (1,), ())
        return rows, 2 * pairs

    def read(self, parts: Parts, rows: int, columns: int, device: Any) -> Nvfp4:
        codes, scales = parts.read(self.codes, device), parts.read("weight_scale", device)
        return Nvfp4(codes, scales, parts.read(self.global_scale, device, 1), divide=self.divide)


@attrs.frozen
class Mxfp4Blocks(Scheme):
    """GPT-OSS's."""

    def __str__(self) -> str:
        return "MXFP4"

    def check(self, parts: Parts) -> tuple[int, int]:
        rows, blocks, _ = parts.matrix("blocks", ["U8"], 3)
        parts.expect("blocks", ["U8"], (rows, blocks, 16))
        parts.expect("scales", ["U8", "F8_E8M0"], (rows, blocks))
        return rows, 32 * blocks

    def read(self, parts: Parts, rows: int, columns: int, device: Any) -> Mxfp4:
        return Mxfp4(parts.read("blocks", device, rows, columns // 2), parts.read("scales", device))


def mxfp4(settings: Settings, layer: str) -> Scheme:
    return Mxfp4Blocks()
