"""`Checkpoint`, which puts the files, the config, the tensors and the head together."""

import os
from typing import Any

from mirgen.errors import ArgumentError
from mirgen.integrations.checkpoints import head
from mirgen.integrations.checkpoints.config import Config
from mirgen.integrations.checkpoints.files import ModelFiles
from mirgen.integrations.checkpoints.layers import Layers
from mirgen.integrations.checkpoints.tensors import Tensors
from mirgen.ops import Linear, OutputHead
from mirgen_kernels import AffineEmbedding


class Checkpoint:
    """A model in a folder, or on the Hugging Face hub. Only the tensors that are used are read.

    Its methods give PyTorch tensors on `device`. With no device they give CuPy arrays, or NumPy
    arrays inside `mirgen.emulate()`.
    """

    def __init__(self, model: str | os.PathLike[str], *, revision: str | None = None) -> None:
        if not isinstance(model, str | os.PathLike) or model == "":
            raise ArgumentError(f"Checkpoint: model must be a folder or a hub name, got {model!r}")
        self._files = ModelFiles(os.fspath(model), revision)
        self._config = Config(self._files)
        self._tensors = Tensors(self._files, self._config)
        self._layers = Layers(self._files, self._config, self._tensors)

    @property
    def embedding_name(self) -> str:
        """The embedding's layer, such as `model.embed_tokens`."""
        return self._layers.embedding

    @property
    def head_name(self) -> str:
        """The head's layer. A tied head is the embedding."""
        return self._layers.head

    def weight(self, layer: str, *, device: Any = None) -> Any:
        """Return a layer's matrix, or those of stacked experts, as bf16, whatever its format."""
        self._check("weight", layer)
        return self._tensors.matrix(layer, device)

    def linear(self, layer: str, *, device: Any = None) -> Linear[Any]:
        """Return a layer with its bias. A quantized weight stays so, and f32 is rounded to bf16."""
        self._check("linear", layer)
        return self._tensors.linear(layer, device)

    def quantized(self, layer: str, *, device: Any = None) -> tuple[AffineEmbedding, Any, Any, Any]:
        """Return the kernels for a layer in MLX's affine format, its weight, scales and biases."""
        self._check("quantized", layer, sizes=False)
        family = self._tensors.affine_family(layer)
        self._layers.check_sizes(layer)
        return family, *self._tensors.affine_arrays(layer, device)

    def output_head(self, *, device: Any = None, **options: Any) -> OutputHead[Any]:
        """Return the head, with its bias, scale and softcap. `options` go to `OutputHead`."""
        return OutputHead(**self._head_arguments(device, options))

    def _head_arguments(self, device: Any, options: dict[str, Any]) -> dict[str, Any]:
        found: dict[str, Any] = head.scaling(self._config, self._layers, options)
        weight, bias = self.weight(self.head_name, device=device), self._layers.head_bias
        found["bias"] = bias and self._tensors.vector(bias, len(weight), device)
        return found | {"weight": weight} | options

    def _check(self, method: str, layer: object, *, sizes: bool = True) -> None:
        if not isinstance(layer, str):
            raise ArgumentError(f"Checkpoint.{method}: layer must be a name, got {layer!r}")
        self._files.forget_changed()
        if sizes:
            self._layers.check_sizes(layer)

    def __repr__(self) -> str:
        return f"Checkpoint({self._files.model!r})"
