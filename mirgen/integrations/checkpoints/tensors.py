"""A model's tensors, by layer. The loaders of whole models stand on this, as `Checkpoint._tensors`.

A `device` is PyTorch's. None gives CuPy arrays or, on the emulator, NumPy's. Whatever is missing,
misshapen or unknown is a `FileError` that names it.
"""

import functools
from collections.abc import Sequence
from typing import Any

from mirgen.errors import ArgumentError, FileError
from mirgen.integrations.checkpoints import transfer, unpacking
from mirgen.integrations.checkpoints.config import Config
from mirgen.integrations.checkpoints.experts import Layers, StoredExperts, find_experts
from mirgen.integrations.checkpoints.files import ModelFiles
from mirgen.integrations.checkpoints.parts import DTYPES, FLOATS, Index
from mirgen.integrations.checkpoints.spellings import Spelling
from mirgen.integrations.checkpoints.spellings.mlx import Affine
from mirgen.integrations.checkpoints.stored import Stored, as_bf16
from mirgen.ops import Linear
from mirgen.ops.formats.quantized import Quantized
from mirgen_kernels import AffineEmbedding


class Tensors:
    """The matrices and vectors of a model, checked against its config.

    `find` and `find_experts` check and describe, and read nothing big. The rest also read.
    """

    def __init__(self, files: ModelFiles, config: Config) -> None:
        self._files, self._config = files, config
        self.index, self.spelling = Index(files), Spelling(files, config)

    def find(self, layers: str | Sequence[str]) -> Stored:
        """Return a layer, or the same layer of each expert."""
        return Stored(self.index, self.spelling, layers)

    def shape(self, layer: str) -> tuple[int, ...]:
        """Return the shape of a layer's matrix, once it is decoded."""
        return self.find(layer).shape

    def stored(self, layer: str, device: Any) -> Any:
        """Return a layer's matrix as a `Quantized`, or as bf16 or f16. f32 is rounded to bf16.

        `unpacking` decodes a `Quantized`, whole or by rows, as an embedding needs.
        """
        return self.find(layer).read(device)

    def bias(self, layer: str, device: Any) -> Any:
        """Return a layer's bias in the file's dtype, or None."""
        return self.find(layer).bias(device)

    def floats(self, name: str, device: Any) -> Any:
        """Return a tensor of bf16, f16 or f32 as it is."""
        if (entry := self._files.entry(name)).dtype not in FLOATS:
            wanted = " or ".join(FLOATS)
            raise FileError(f"{name} of {self._files.model} must be {wanted}, got {entry}")
        return transfer.read([entry], entry.shape, DTYPES[entry.dtype], device)

    @functools.cached_property
    def expert_layers(self) -> dict[str, Layers]:
        """By each module that has experts, such as `model.layers.0.mlp`."""
        return find_experts(self.index)

    def find_experts(self, prefix: str) -> StoredExperts:
        if prefix not in self.expert_layers:
            raise FileError(f"{self._files.model} has no tensors under {prefix}.experts")
        return StoredExperts(self.expert_layers[prefix], self.find, self._config.kind)

    def experts(self, prefix: str, device: Any) -> dict[str, Any]:
        """Return all of `Moe`'s keywords but the activation. Absent biases are left out."""
        return self.find_experts(prefix).read(device)

    def matrix(self, layer: str, device: Any) -> Any:
        """Return a layer's matrix as bf16."""
        weight = self.stored(layer, device)
        return unpacking.decode(weight) if isinstance(weight, Quantized) else as_bf16(weight)

    def linear(self, layer: str, device: Any) -> Linear[Any]:
        """Return a layer with its bias."""
        found = self.find(layer)
        if len(found.shape) != 2:
            raise FileError(
                f"{layer} of {self._files.model} must be one matrix, got {list(found.shape)}. "
                "Checkpoint.weight reads stacked experts"
            )
        bias = found.bias(device)
        return Linear(found.read(device), bias)

    def vector(self, name: str, length: int, device: Any) -> Any:
        """Return a tensor of one axis as bf16."""
        if (entry := self._files.entry(name)).shape != (length,):
            raise FileError(f"{name} of {self._files.model} must have {length} values, got {entry}")
        return as_bf16(self.floats(name, device))

    def affine_family(self, layer: str) -> AffineEmbedding:
        """Return the kernels that decode a layer in MLX's affine format."""
        where = f"{layer} of {self._files.model}"
        if not self.index.names(layer).keys() - {"weight", "bias"}:
            raise FileError(f"{where} is not quantized: it has no scales")
        found = self.find(layer)
        if not isinstance(scheme := found.scheme, Affine) or len(found.shape) != 2:
            raise FileError(
                f"{where} is {scheme or 'not quantized'} of {list(found.shape)}, and not a "
                "matrix in MLX's affine format. Checkpoint.weight and Checkpoint.linear read it"
            )
        vocab, hidden = found.shape
        bits: Any = scheme.bits
        try:
            return AffineEmbedding(
                vocab=vocab, hidden=hidden, group_size=scheme.group_size, bits=bits
            )
        except ArgumentError as error:
            raise FileError(f"{where} cannot be decoded: {error}") from None

    def affine_arrays(self, layer: str, device: Any) -> tuple[Any, Any, Any]:
        """Return the weight, scales and biases of a layer in MLX's affine format."""
        parts = self.find(layer).parts
        scales, biases = (parts.read(part, device) for part in ("scales", "biases"))
        if not parts.dtype("scales") == parts.dtype("biases") == "F16":
            scales, biases = as_bf16(scales), as_bf16(biases)
        return parts.read("weight", device, dtype="u32"), scales, biases
