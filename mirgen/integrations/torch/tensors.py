"""What the modules do to tensors before a kernel takes them."""

import torch

from mirgen.errors import ArgumentError


def check_tensor(owner: str, name: str, x: object) -> None:
    """Refuse anything else."""
    if not isinstance(x, torch.Tensor):
        raise ArgumentError(f"{owner}: {name} must be a tensor, got {type(x).__name__}")


def check_k(owner: str, name: str, k: object, most: int) -> None:
    """Refuse a k that is out of range. It may be symbolic."""
    if not (isinstance(k, (int, torch.SymInt)) and 1 <= k <= most):
        raise ArgumentError(f"{owner}: {name} must be an integer from 1 to {most}, got {k!r}")


def broadcast(owner: str, name: str, x: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """Expand a tensor, or say why not."""
    pairs = zip(x.shape[::-1], shape[::-1], strict=False)
    if x.dim() > len(shape) or any(own != 1 and own != wanted for own, wanted in pairs):
        raise ArgumentError(f"{owner}: {name} must broadcast to {list(shape)}, got {list(x.shape)}")
    return x.expand(shape)


def check_features(owner: str, name: str, x: torch.Tensor, features: int) -> None:
    """Refuse a tensor whose last axis is wrong, which flattening would hide."""
    check_tensor(owner, name, x)
    if x.dim() == 0 or x.shape[-1] != features:
        raise ArgumentError(f"{owner}: {name} must be [..., {features}], got {list(x.shape)}")


def check_routes(owner: str, x: torch.Tensor, ids: torch.Tensor, routing: torch.Tensor) -> None:
    """Refuse experts' ids and weights that are not a row for each token of `x`."""
    check_tensor(owner, "ids", ids)
    check_tensor(owner, "routing", routing)
    if ids.dim() != x.dim() or ids.shape[:-1] != x.shape[:-1] or ids.shape != routing.shape:
        raise ArgumentError(
            f"{owner}: ids and routing must both be {[*x.shape[:-1], 'K']}, got "
            f"{list(ids.shape)} and {list(routing.shape)}"
        )


def broadcast_mask(owner: str, mask: torch.Tensor, x: torch.Tensor, rows: int) -> torch.Tensor:
    """Expand a mask of a vocabulary to each token of `x`."""
    check_features(owner, "mask", mask, rows)
    return broadcast(owner, "mask", mask, (*x.shape[:-1], rows))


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
