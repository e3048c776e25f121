"""Which module of ours computes what one of Transformers' does, with a quantized weight."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from transformers.pytorch_utils import Conv1D

from mirgen.errors import FileError
from mirgen.integrations.checkpoints.experts import StoredExperts
from mirgen.integrations.torch.quantized import QuantizedExperts, QuantizedLinear
from mirgen.integrations.torch.table import QuantizedTable
from mirgen.integrations.transformers import experts
from mirgen.ops import ClampedSilu, Linear, Moe
from mirgen.ops.formats.quantized import Quantized

Maker: TypeAlias = Callable[[Any, Quantized, Any, torch.dtype], torch.nn.Module]

# The largest routers have a few million weights.
_MOST_DECODED = 2**23


def shape_of(module: Any) -> tuple[int, ...]:
    """Return a layer's outputs and inputs."""
    return tuple(module.weight.shape[:: -1 if type(module) is Conv1D else 1])


def linear(module: Any, weight: Quantized, bias: Any, dtype: torch.dtype) -> torch.nn.Module:
    return QuantizedLinear(Linear(weight, bias), dtype)


def _table(module: Any, weight: Quantized, bias: Any, dtype: torch.dtype) -> torch.nn.Module:
    scale: Any = getattr(module, "embed_scale", 1.0)
    table = QuantizedTable(
        weight, dtype, scale.to(dtype).item() if torch.is_tensor(scale) else scale
    )
    table.padding_idx = module.padding_idx
    return table


def for_layer(module: Any, where: str) -> Maker | None:
    """Return None for a module with code of its own, as a router has, whose weight is decoded."""
    kind = type(module)
    if kind in (torch.nn.Linear, Conv1D) or kind.__name__ == "FalconLinear":
        return linear
    if kind is torch.nn.Embedding or kind.__name__.endswith("ScaledWordEmbedding"):
        return _table
    if isinstance(module, torch.nn.Embedding) or module.weight.numel() <= _MOST_DECODED:
        return None
    raise FileError(f"{where} is quantized, but what a {kind.__name__} computes is not known")


def for_experts(module: Any, found: StoredExperts, where: str) -> Callable[..., torch.nn.Module]:
    """Return what makes a module of `Moe`'s weight keywords and a dtype."""
    if isinstance(settings := experts.arithmetic(module), str):
        kind = type(module).__name__
        raise FileError(
            f"the experts {where} are quantized, but {kind} cannot be, since {settings}"
        )
    layout, _, activation, clamp = settings
    chosen: dict[str, Any] = {"activation": ClampedSilu(*clamp) if clamp else activation}
    chosen |= {} if found.layout == "separate" else {"layout": layout}
    return lambda weights, dtype: QuantizedExperts(Moe(**weights | chosen), dtype)
