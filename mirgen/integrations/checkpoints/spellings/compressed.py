"""compressed-tensors."""

from typing import Any

import attrs
import numpy as np

from mirgen.arithmetic import ceil_div
from mirgen.errors import FileError
from mirgen.integrations.checkpoints import transfer
from mirgen.integrations.checkpoints.parts import FLOATS, WORDS, Parts
from mirgen.integrations.checkpoints.spellings.floats import PackedNvfp4, ScaledFp8
from mirgen.integrations.checkpoints.spellings.scheme import (
    Scheme,
    Settings,
    group_index,
    group_of,
    in_groups,
)
from mirgen.integrations.checkpoints.unpacking import transpose
from mirgen.ops import Integers

_PACKED, _FLOAT, _NVFP4 = "pack-quantized", "float-quantized", "nvfp4-pack-quantized"
# Early releases gave FP8 this name, which they also gave to bytes of integers.
_NAIVE = "naive-quantized"
_MIXED = "mixed-precision"


@attrs.frozen
class Packed(Scheme):
    """Offset codes in streams along the inputs, and zeros in streams along the outputs."""

    bits: int
    group_size: int | None
    one_scale: bool
    symmetric: bool
    shuffled: bool

    def __str__(self) -> str:
        sizes = in_groups(self.bits, self.group_size)
        sizes = f"{self.bits} bits with one scale" if self.one_scale else sizes
        return f"{'a' * (not self.symmetric)}symmetric {sizes}" + " with actorder" * self.shuffled

    def check(self, parts: Parts) -> tuple[int, int]:
        rows, words = parts.matrix("weight_packed", WORDS)
        columns = self._columns(parts, rows, words)
        groups = ceil_div(columns, self.group_size or columns)
        parts.expect("weight_scale", FLOATS, *[(1,), ()] if self.one_scale else [(rows, groups)])
        if not self.symmetric and self.one_scale:
            parts.expect("weight_zero_point", ["I8"], (1,), ())
        elif not self.symmetric:
            parts.expect("weight_zero_point", WORDS, (ceil_div(rows * self.bits, 32), groups))
        if self.shuffled or "weight_g_idx" in parts:
            parts.expect("weight_g_idx", ["I32", "I64"], (columns,))
        return rows, columns

    def _columns(self, parts: Parts, rows: int, words: int) -> int:
        """A row may end in padding, so only `weight_shape` tells its length."""
        parts.expect("weight_shape", ["I64", "I32"], (2,))
        shapes = parts.read_on_host("weight_shape").reshape(-1, 2).tolist()
        columns: int = shapes[0][1]
        for expert, shape in enumerate(shapes):
            if shape != [rows, columns] or ceil_div(columns * self.bits, 32) != words:
                wanted = f"the shape that weight_packed stands for, and not {shape},"
                raise parts.misfit("weight_shape", wanted, expert % len(parts.layers))
        return columns

    def read(self, parts: Parts, rows: int, columns: int, device: Any) -> Integers:
        size = group_of(self.group_size, columns)
        scales, zeros = (self._for_all if self.one_scale else self._for_groups)(parts, rows, device)
        return Integers(
            parts.read("weight_packed", device),
            scales,
            bits=self.bits,
            group_size=size,
            zeros=zeros,
            group_index=group_index(parts, "weight_g_idx", size, device),
            columns=columns,
        )

    def _for_groups(self, parts: Parts, rows: int, device: Any) -> tuple[Any, Any]:
        scales = parts.read("weight_scale", device)
        if self.symmetric:
            return scales, None
        streams = transpose(parts.read("weight_zero_point", device), scales.shape[-1], 32, "u32")
        return scales, transpose(streams, rows, self.bits, "i16")

    def _for_all(self, parts: Parts, rows: int, device: Any) -> tuple[Any, Any]:
        """The one zero is not packed, and so has a sign."""
        scales = transfer.upload(parts.read_on_host("weight_scale", 1, 1).repeat(rows, -2), device)
        if self.symmetric:
            return scales, None
        zero = parts.read_on_host("weight_zero_point", 1, 1).astype(np.int16) + 2 ** (self.bits - 1)
        if zero.min() < 0 or zero.max() >= 2**self.bits:
            raise parts.misfit("weight_zero_point", f"within {self.bits} signed bits")
        return scales, transfer.upload(zero.repeat(rows, -2), device)


def compressed_tensors(settings: Settings, layer: str) -> Scheme:
    if rotations := settings.get("transform_config"):
        raise settings.refusal("transform_config", "empty, since no transform is run", rotations)
    settings.inner("sparsity_config").choice("format", ["dense"], "dense")
    group = _group(settings, layer)
    weights = group.inner("weights")
    is_float = weights.choice("type", ("int", "float"), "int") == "float"
    bits = weights.choice("num_bits", (4, 8) if is_float else range(2, 9), 8)
    formats = [_PACKED] if not is_float else [_NVFP4] if bits == 4 else [_FLOAT, _NAIVE]
    if group.get("format") is not None:
        group.choice("format", formats)
    elif settings.get("format") != _MIXED:
        settings.choice("format", formats)
    strategy = _strategy(weights, is_float, bits)
    size = weights.group_size() if strategy.endswith("group") else None
    if not is_float:
        orders = (False, "weight", "static", True, "group", "dynamic")
        shuffled = weights.choice("actorder", orders, False) in orders[3:]
        return Packed(bits, size, strategy == "tensor", weights.flag("symmetric", True), shuffled)
    weights.choice("symmetric", [True], True)
    if bits == 4:
        weights.choice("group_size", [16])
        return PackedNvfp4("weight_packed", "weight_global_scale", divide=True)
    if strategy == "block":
        return ScaledFp8("weight_scale", weights.block("block_structure"))
    return ScaledFp8("weight_scale", (None if strategy == "tensor" else 1, size))


def _strategy(weights: Settings, is_float: bool, bits: int) -> str:
    known = ["tensor", "channel", "group", *["block"] * is_float]
    if is_float and bits == 4:
        return str(weights.choice("strategy", ["tensor_group"], "tensor_group"))
    size = weights.get("group_size")
    implied = "tensor" if size is None else "channel" if size == -1 else "group"
    return str(weights.choice("strategy", known, implied))


def _group(settings: Settings, layer: str) -> Settings:
    """A layer's name counts before a pattern, and that before its class, as in the package."""
    groups = settings.inner("config_groups")
    of_weights = [g for g in map(groups.inner, groups.values) if g.get("weights") is not None]
    if len(of_weights) == 1:
        return of_weights[0]
    targets: dict[str, Settings] = {}
    for group in of_weights:
        names = group.get("targets")
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise group.refusal("targets", "a list of names", names)
        targets |= dict.fromkeys(names, group)
    patterns = sorted(name for name in targets if name.startswith("re:"))
    matching = (each for each in patterns if settings.matches("targets", each[3:], layer))
    is_table = "embed" in (last := layer.rpartition(".")[2]) and last != "embed_out"
    for target in (layer, *matching, "Embedding" if is_table or last == "wte" else "Linear"):
        if target in targets:
            return targets[target]
    raise FileError(f"config_groups in {settings.file} has no weights whose targets take {layer}")
