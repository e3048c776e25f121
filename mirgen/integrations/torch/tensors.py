"""What the modules do to tensors before a kernel takes them."""

import torch

from mirgen.errors import ArgumentError


def check_features(owner: str, name: str, x: torch.Tensor, features: int) -> None:
    """Refuse a tensor whose last axis is wrong, which flattening would hide."""
    if x.dim() == 0 or x.shape[-1] != features:
        raise ArgumentError(f"{owner}: {name} must be [..., {features}], got {list(x.shape)}")


def as_rows(x: torch.Tensor) -> torch.Tensor:
    """Flatten the leading axes, copying only if the last one has gaps."""
    rows = x if x.dim() == 2 else x.reshape(-1, x.shape[-1])
    return rows if rows.stride(1) == 1 else rows.contiguous()


def realign(weight: torch.Tensor) -> None:
    """Move a strided or misaligned parameter, such as one mapped from a file, keeping its ties."""
    unfit = weight.data_ptr() % 16 or not weight.is_contiguous()
    if unfit and isinstance(weight, torch.nn.Parameter):
        with torch.inference_mode(weight.is_inference()):
            weight.data = weight.detach().clone(memory_format=torch.contiguous_format)
