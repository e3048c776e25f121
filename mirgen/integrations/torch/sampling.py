"""Draws from a top k, in a way that `torch.compile` can trace."""

import math
from collections.abc import Callable
from typing import Any

import torch

from mirgen.errors import ArgumentError
from mirgen.integrations.torch.kernel_op import custom_op
from mirgen.integrations.torch.tensors import broadcast
from mirgen.ops.head.checks import sampler_for


class Sampling:
    """The sampler of `OutputHead.sample`, for one scale and softcap."""

    def __init__(self, logit_scale: float, softcap: float | None) -> None:
        self._op = custom_op(sampler_for("Head", logit_scale, softcap).execute)

    def draw(
        self,
        best: Callable[[int], tuple[torch.Tensor, torch.Tensor]],
        k: int,
        temperature: float | torch.Tensor,
        top_p: float | torch.Tensor,
        generator: torch.Tensor | None,
    ) -> torch.Tensor:
        """`best(k)` gives the values and ids, of [..., k]."""
        greedy = not isinstance(temperature, torch.Tensor) and temperature == 0
        if not (isinstance(generator, torch.Tensor) or (generator is None and greedy)):
            raise ArgumentError(
                "sample: generator must be an i64 tensor of a seed and a counter, such as "
                f"torch.tensor([1234, 0], device=x.device), got {type(generator).__name__}"
            )
        values, ids = best(1 if greedy else k)
        shape = ids.shape[:-1]
        if not ids.numel():
            return ids.new_empty(shape)
        settings = _setting("temperature", temperature, shape, math.inf, "finite and not negative")
        settings.update(_setting("top_p", top_p, shape, 1, "from 0 to 1"))
        rows = values.detach().reshape(-1, ids.shape[-1])
        return self._op(rows, ids.view(rows.shape), generator=generator, **settings).view(shape)


def _setting(name: str, value: Any, shape: torch.Size, most: float, wanted: str) -> dict[str, Any]:
    if isinstance(value, torch.Tensor):
        each = broadcast("sample", name, value.detach().float(), shape)
        return {name: 1.0, f"{name}s": each.contiguous().view(-1)}
    if not (isinstance(value, (int, float)) and 0 <= value <= most) or value == math.inf:
        raise ArgumentError(f"sample: {name} must be {wanted}, got {value!r}")
    return {name: float(value)}
