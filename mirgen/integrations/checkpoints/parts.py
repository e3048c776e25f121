"""The tensors that make up a layer, and the checks that every spelling makes of them."""

import collections
import math
from collections.abc import Sequence
from typing import Any

from mirgen.errors import FileError
from mirgen.integrations.checkpoints import transfer
from mirgen.integrations.checkpoints.files import Entry, ModelFiles
from mirgen.ops.references import Array

FLOATS = ("BF16", "F16", "F32")
WORDS = ("I32", "U32")
DTYPES = {name: name.lower() for name in (*FLOATS, *WORDS, "F64", "U8", "I8", "I16", "I64", "BOOL")}
"""What a tensor is read as. Floats of 8 bits are bytes."""
DTYPES |= {"F8_E4M3": "u8", "F8_E8M0": "u8"}

QUANTIZED_PARTS = frozenset(
    {"qweight", "qzeros", "g_idx", "scales", "biases", "blocks", "pre_quant_scale"}
    | {f"weight_{end}" for end in ("packed", "shape", "zero_point", "g_idx", "global_scale")}
    | {"weight_scale", "weight_scale_2", "weight_scale_inv"}
)
"""Any of these shows that a layer is quantized."""
MATRIX_PARTS = QUANTIZED_PARTS | {"weight"}
UNUSED = frozenset(
    {f"{side}_{end}" for side in ("input", "output") for end in ("scale", "zero_point")}
    | {f"{side}_{end}" for side in "qkv" for end in ("scale", "zero_point")}
    | {"input_global_scale", "activation_scale", "kv_scale"}
)
"""These serve quantized activations or a quantized cache, and ours stay in 16 bits."""
IGNORED = UNUSED | {"bias", "e_score_correction_bias"}
"""What may stand beside a matrix without changing it."""

# Stacked experts may be a parameter, with their other parts as parameters beside it.
_ENDINGS = {"weight": "", "weight_scale_inv": "_scale_inv"}
_PARTS = {ending: part for part, ending in _ENDINGS.items()}


class Index:
    """The names of a model's tensors, by layer and part."""

    def __init__(self, files: ModelFiles) -> None:
        self.files = files
        modules = collections.defaultdict[str, dict[str, str]](dict)
        for name in files.names:
            module, _, part = name.rpartition(".")
            modules[module][part] = name
        self.modules = dict(modules)

    def names(self, layer: str) -> dict[str, str]:
        """Return the name of each part that a layer has."""
        if layer in self.modules:
            return self.modules[layer]
        module, _, own = layer.rpartition(".")
        beside = self.modules.get(module, {}).items()
        endings = {p[len(own) :]: name for p, name in beside if f"{p}_".startswith(f"{own}_")}
        if not own.endswith("_proj") and endings.keys().isdisjoint(["_blocks", "_scales"]):
            return {}
        return {_PARTS.get(ending, ending[1:]): name for ending, name in endings.items()}

    def name(self, layer: str, part: str) -> str:
        """Return the name that a part has, or would have."""
        if layer in self.modules or not self.names(layer):
            return f"{layer}.{part}"
        return layer + _ENDINGS.get(part, f"_{part}")


class Parts:
    """The tensors of one layer, or of the same layer of each expert, which are read as if stacked.

    Attributes:
        purpose: What the config says of them, for messages.
        experts: Nothing, or the number of experts. Every part that is read has this in front.
        checked: The parts that may be read.
    """

    def __init__(self, index: Index, layers: str | Sequence[str]) -> None:
        self._index, self.model, self.purpose = index, index.files.model, ""
        self._separate = not isinstance(layers, str)
        self.layers = [layers] if isinstance(layers, str) else [*layers]
        self._names = [*map(index.names, self.layers)]
        self.present = {part for names in self._names for part in names}
        self.checked: dict[str, list[Entry]] = {}
        self.experts: tuple[int, ...] = (len(layers),) * self._separate

    def __contains__(self, part: str) -> bool:
        return part in self.present

    @property
    def _stacked(self) -> tuple[int, ...]:
        """The axis of experts in the file."""
        return () if self._separate else self.experts

    def name(self, part: str, expert: int = 0) -> str:
        return self._index.name(self.layers[expert], part)

    @property
    def all_names(self) -> list[str]:
        return [name for names in self._names for name in names.values()]

    def dtype(self, part: str) -> str:
        return self.entries(part)[0].dtype

    def matrix(self, part: str, dtypes: Sequence[str], axes: int = 2) -> tuple[int, ...]:
        """Check the first part, which shows whether experts are stacked. Return its other axes."""
        first = self.entries(part)[0]
        stacked = len(first.shape) == axes + 1 and not self._separate
        if first.dtype not in dtypes or len(first.shape) != axes + stacked or 0 in first.shape:
            raise self.misfit(part, f"{' or '.join(dtypes)}, not empty, with {axes} axes")
        if stacked:
            self.experts = first.shape[:1]
        self.expect(part, dtypes, first.shape[stacked:])
        return first.shape[stacked:]

    def expect(self, part: str, dtypes: Sequence[str], *shapes: tuple[int, ...]) -> None:
        """Check a part, given the shapes that it may have for one matrix."""
        entries, allowed = self.entries(part), [(*self._stacked, *shape) for shape in shapes]
        if entries[0].dtype not in dtypes or entries[0].shape not in allowed:
            raise self.misfit(part, f"{' or '.join(dtypes)} of {list(allowed[0])}")
        for expert, entry in enumerate(entries):
            if entry[:2] != entries[0][:2]:
                raise self.misfit(part, f"{entries[0]}, as {self.name(part)} is", expert)
        self.checked[part] = entries

    def refuse_others(self) -> None:
        """A part that no check has asked for may change what the others mean."""
        for part in sorted(self.present - self.checked.keys() - IGNORED):
            name = next(names[part] for names in self._names if part in names)
            raise FileError(f"{self.model} has {name}, which is not known{self.purpose}")

    def misfit(self, part: str, wanted: str, expert: int = 0) -> FileError:
        """The fault may lie with any part, so the message names all."""
        name = self.name(part, expert)
        return FileError(
            f"{name} of {self.model} must be {wanted}{self.purpose}, but the file has got "
            f"{self._index.files.entry(name)}{self._beside(name, expert)}"
        )

    def read(self, part: str, device: Any, *shape: int, dtype: str = "") -> Any:
        """Return a checked part. Its bytes may be given another shape and dtype."""
        return transfer.read(*self._layout(part, shape, dtype), device)

    def read_on_host(self, part: str, *shape: int) -> Array:
        return transfer.read_on_host(*self._layout(part, shape, ""))

    def _layout(
        self, part: str, shape: tuple[int, ...], dtype: str
    ) -> tuple[list[Entry], tuple[int, ...], str]:
        entries = self.checked[part]
        own = entries[0].shape[len(self._stacked) :]
        assert dtype or not shape or math.prod(shape) == math.prod(own)
        return entries, (*self.experts, *(shape or own)), dtype or DTYPES[entries[0].dtype]

    def entries(self, part: str) -> list[Entry]:
        """Return where a part is, for each expert."""
        for expert, names in enumerate(self._names):
            if part not in names:
                name, needed = self.name(part, expert), ", which is needed" * bool(self.purpose)
                raise FileError(
                    f"{self.model} has no tensor {name}{needed}{self.purpose}"
                    + self._beside(name, expert)
                )
        return [self._index.files.entry(names[part]) for names in self._names]

    def _beside(self, name: str, expert: int) -> str:
        others = [each for each in self._names[expert].values() if each != name]
        listed = ", ".join(f"{each} of {self._index.files.entry(each)}" for each in others)
        return f". The layer also has {listed}" * bool(others)
