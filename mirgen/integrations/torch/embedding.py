"""The quantized embedding as a module."""

import os
from collections.abc import Callable
from typing import Any, Literal

import torch

from mirgen.errors import ArgumentError
from mirgen.integrations.checkpoints import Checkpoint
from mirgen.integrations.checkpoints.spellings.mlx import Affine
from mirgen.integrations.torch.kernel_op import custom_op
from mirgen.integrations.torch.table import QuantizedTable
from mirgen.integrations.torch.tensors import check_tensor
from mirgen.ops.common import refusing_as
from mirgen.ops.head.checks import positive
from mirgen_kernels import AffineEmbedding


class QuantizedEmbedding(torch.nn.Module):
    """Looks up an affine-quantized table, whose tensors have MLX's names and format.

    The arguments are as for `AffineEmbedding`. The result is bf16, whatever the module is cast to.
    """

    def __init__(
        self,
        weight: torch.Tensor,
        scales: torch.Tensor,
        biases: torch.Tensor,
        *,
        bits: Literal[2, 3, 4, 5, 6, 8],
        group_size: int,
        output_scale: float = 1.0,
    ) -> None:
        super().__init__()
        for name, tensor in (("weight", weight), ("scales", scales), ("biases", biases)):
            if not isinstance(tensor, torch.Tensor) or tensor.dim() != 2:
                raise ArgumentError(f"QuantizedEmbedding: {name} must be a tensor of 2 axes")
            self.register_buffer(name, tensor.detach())
        self.num_embeddings, self.embedding_dim = len(scales), scales.shape[1] * group_size
        with refusing_as("QuantizedEmbedding", AffineEmbedding):
            self._family = AffineEmbedding(
                vocab=self.num_embeddings,
                hidden=self.embedding_dim,
                group_size=group_size,
                bits=bits,
                output_scale=output_scale,
            )
            self._lookup = custom_op(self._family.execute)
            # On the meta device, this only checks.
            shapes = [tensor.to("meta") for tensor in (weight, scales, biases)]
            self._lookup(*shapes, torch.empty(1, dtype=torch.int64, device="meta"))

    @classmethod
    def from_pretrained(
        cls,
        model: str | os.PathLike[str],
        *,
        device: torch.device | str = "cuda",
        revision: str | None = None,
        output_scale: float = 1.0,
    ) -> Any:
        """Read a checkpoint's quantized embedding, from a folder or the hub.

        A format other than MLX's affine one gives another module, which is called alike.
        """
        checkpoint = Checkpoint(model, revision=revision)
        found = checkpoint._tensors.find(layer := checkpoint.embedding_name)
        if found.scheme and not isinstance(found.scheme, Affine):
            checkpoint._layers.check_sizes(layer)
            scale = positive("QuantizedEmbedding", "output_scale", output_scale)
            return QuantizedTable(found.read(device), torch.bfloat16, scale)
        family, *tensors = checkpoint.quantized(layer, device=device)
        bits: Any = family.bits
        return cls(*tensors, bits=bits, group_size=family.group_size, output_scale=output_scale)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """Return bf16[..., embedding_dim]. An id outside the table gives zeros."""
        check_tensor("QuantizedEmbedding", "ids", ids)
        shape = (*ids.shape, self.embedding_dim)
        if not ids.numel():
            return self.scales.new_empty(shape, dtype=torch.bfloat16)
        flat = ids.reshape(-1).contiguous()
        return self._lookup(self.weight, self.scales, self.biases, flat).view(shape)

    def _apply(self, function: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """Move the table, but never cast it: that would change the values that it stands for."""
        return super()._apply(lambda t: function(t.view(torch.int16)).view(t.dtype), recurse)

    def extra_repr(self) -> str:
        family = self._family
        return (
            f"{family.vocab}, {family.hidden}, bits={family.bits}, group_size={family.group_size}"
        )
