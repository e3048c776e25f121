"""Finds a layer's experts in any of their spellings, and reads them as `Moe` takes them."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from mirgen.errors import FileError
from mirgen.integrations.checkpoints.parts import Index
from mirgen.integrations.checkpoints.spellings.floats import Mxfp4Blocks
from mirgen.integrations.checkpoints.stored import Stored

_NAMES = (
    {"gate": "gate_proj", "up": "up_proj", "down": "down_proj"},
    {"gate": "w1", "up": "w3", "down": "w2"},
)
_FUSED = {"gate_up": "gate_up_proj", "down": "down_proj"}
_EXPERTS = re.compile(r"(.+?)\.(experts|switch_mlp)\.(\d{1,9}(?=\.))?")

Layers = dict[str, str | list[str]]
"""For each of `Moe`'s matrices, its layer, or that of each expert."""


def find_experts(index: Index) -> dict[str, Layers]:
    """Return the layers under each module, such as `model.layers.0.mlp`, that has experts."""
    counts: dict[tuple[str, str], int] = {}
    for module in index.modules:
        if match := _EXPERTS.match(f"{module}."):
            key, count = (match[1], match[2]), int(match[3] or -1) + 1
            # Past the count of modules, some expert is missing anyway.
            counts[key] = min(max(counts.get(key, 0), count), len(index.modules) + 1)
    return {key[0]: _layers(index, ".".join(key), count) for key, count in counts.items()}


def _layers(index: Index, module: str, count: int) -> Layers:
    owners = [f"{module}.{expert}" for expert in range(count)] or [module]
    numbered = any(index.names(f"{own}.{name}") for own in owners for name in _NAMES[1].values())
    apart = (index.names(f"{module}.{name}") for name in ("gate_proj", "up_proj"))
    if not (count or numbered or any(apart)):
        return {role: f"{module}.{name}" for role, name in _FUSED.items()}
    return {
        role: [f"{own}.{name}" for own in owners] if count else f"{module}.{name}"
        for role, name in _NAMES[numbered].items()
    }


class StoredExperts:
    """A layer of experts whose tensors have been checked, and not yet read.

    Attributes:
        matrices: By `Moe`'s names.
        sizes: The number of experts, the hidden size and the inner size.
    """

    def __init__(
        self, layers: Layers, find: Callable[[str | Sequence[str]], Stored], kind: str | None
    ) -> None:
        self.matrices = matrices = {role: find(own) for role, own in layers.items()}
        where = f"the experts of {matrices['down'].parts.model}"
        for matrix in matrices.values():
            if len(matrix.shape) != 3:
                raise FileError(f"{where} need an axis of experts, got {_described(matrix)}")
        self.layout = "fused_contiguous" if "gate_up" in matrices else "separate"
        if self.layout != "separate" and _is_gpt_oss(matrices["gate_up"], kind):
            self.layout = "fused_interleaved"
        # Only fused floats come either way round. GPT-OSS's way settles what the shapes do not.
        usual = self.layout == "fused_interleaved"
        either = self.layout != "separate" and any(m.scheme is None for m in matrices.values())
        choices = (usual, not usual) if either else (False,)
        self.transposed = next((own for own in choices if not self._odd_one(own)), choices[0])
        if odd := self._odd_one(self.transposed):
            raise FileError(
                f"{where} do not fit together: {_described(odd)} and {_described(matrices['down'])}"
            )
        self.sizes = self._shape(matrices["down"], self.transposed)
        for role, matrix in matrices.items():
            matrix.check_bias(self.rows(role))

    def rows(self, role: str) -> int:
        """Return the outputs of one of the matrices."""
        return self._shape(self.matrices[role], self.transposed)[1]

    def read(self, device: Any) -> dict[str, Any]:
        """Return all of `Moe`'s keywords but the activation."""
        found: dict[str, Any] = {"layout": self.layout, "transposed": self.transposed}
        for role, matrix in self.matrices.items():
            found[role] = matrix.read(device)
            if (bias := matrix.bias(device, self.rows(role))) is not None:
                found[f"{role}_bias"] = bias
        return found

    @staticmethod
    def _shape(matrix: Stored, transposed: bool) -> tuple[int, int, int]:
        count, rows, columns = matrix.shape
        return (
            (count, columns, rows) if transposed and not matrix.scheme else (count, rows, columns)
        )

    def _odd_one(self, transposed: bool) -> Stored | None:
        count, hidden, inner = self._shape(self.matrices["down"], transposed)
        wanted = count, inner * (1 + (self.layout != "separate")), hidden
        firsts = (matrix for role, matrix in self.matrices.items() if role != "down")
        return next((own for own in firsts if self._shape(own, transposed) != wanted), None)


def _described(matrix: Stored) -> str:
    parts = matrix.parts
    names = ", ".join(name for name in parts.all_names if name.startswith(parts.layers[0]))
    return f"{list(matrix.shape)} ({names})"


def _is_gpt_oss(gate_up: Stored, kind: str | None) -> bool:
    """Its gate rows are the even ones. With no model_type, its blocks or its biases show it."""
    if kind == "gpt_oss" or isinstance(gate_up.scheme, Mxfp4Blocks):
        return True
    return kind is None and "bias" in gate_up.parts
