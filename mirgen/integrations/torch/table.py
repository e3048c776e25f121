"""An embedding in any of the formats of weights."""

from typing import Any

import torch

from mirgen.errors import ArgumentError
from mirgen.integrations.checkpoints.unpacking import Coding, Table, table_of
from mirgen.integrations.torch.frozen import Frozen, Outline, optional_tensors
from mirgen.integrations.torch.library import define, is_plain
from mirgen.integrations.torch.tensors import check_tensor
from mirgen.ops.formats.quantized import Quantized


def _output(ids: torch.Tensor, dtype: torch.dtype, coding: list[int], *_: Any) -> torch.Tensor:
    return ids.new_empty((*ids.shape, coding[0]), dtype=dtype)


def _run(
    ids: torch.Tensor, dtype: torch.dtype, coding: list[int], scale: float, *arrays: Any
) -> torch.Tensor:
    output, numbers = _output(ids, dtype, coding), list[Any]([*coding[:4], *map(bool, coding[4:])])
    if ids.numel():
        flat = ids.reshape(-1).long().contiguous()
        Coding(*numbers).decode(Table(*arrays), output.view(len(flat), -1), flat, scale)
    return output


_op = define(
    "Embedding",
    "look_up(Tensor ids, ScalarType dtype, int[] coding, float scale, "
    f"{optional_tensors(Table._fields)}) -> Tensor",
    _run,
    _output,
)


class QuantizedTable(Frozen):
    """Decodes the rows that it is asked for, times `output_scale`. An id outside gives zeros."""

    def __init__(self, weight: Quantized, dtype: torch.dtype, output_scale: float = 1.0) -> None:
        coding, table = table_of(weight)
        super().__init__(table, dtype)
        self.num_embeddings, self.embedding_dim = weight.shape
        self._numbers, self._scale = [*map(int, coding)], float(output_scale)

    @property
    def weight(self) -> Outline:
        return Outline(self._like, self.num_embeddings, self.embedding_dim)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        check_tensor("Embedding", "ids", ids)
        if ids.is_floating_point() or ids.dtype == torch.bool:
            raise ArgumentError(f"Embedding: ids must be integers, got {ids.dtype}")
        run = _run if is_plain(ids) else _op
        dtype = torch.float16 if self._like.dtype == torch.float16 else torch.bfloat16
        return run(ids, dtype, self._numbers, self._scale, *self._arrays())

    def decoded(self) -> torch.Tensor:
        """Return all rows, without `output_scale`."""
        ids = torch.arange(self.num_embeddings, device=self._like.device)
        return _run(ids, self._like.dtype, self._numbers, 1.0, *self._arrays())

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, bits={self._numbers[1]}"
