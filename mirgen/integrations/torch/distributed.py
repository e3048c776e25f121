"""A head and a layer of experts that are split over the ranks of a process group."""

import functools
import math
from typing import Any

import torch
import torch.distributed as dist

from mirgen.errors import ArgumentError
from mirgen.integrations.torch.experts import Experts
from mirgen.integrations.torch.head import Head
from mirgen.integrations.torch.tensors import broadcast_mask, check_k
from mirgen.ops.head.checks import MAX_K


class _Sharded(torch.nn.Module):
    """Rank r holds the items that follow those of rank r - 1. Shards may differ in size."""

    def __init__(self, size: int, group: Any) -> None:
        super().__init__()
        if not dist.is_initialized():
            raise ArgumentError(f"{type(self).__name__}: call torch.distributed.init_process_group")
        self._group, self._sizes = group, [0] * dist.get_world_size(group)
        dist.all_gather_object(self._sizes, size, group)
        self._first, self._size = sum(self._sizes[: dist.get_rank(group)]), size


class ShardedHead(_Sharded):
    """A head whose vocabulary is split. Every rank passes the same tokens, and gets the same ids.

    Args:
        shard: This rank's rows.
        group: By default, all ranks. They must all construct this together.
    """

    def __init__(self, shard: Head, group: "dist.ProcessGroup | None" = None) -> None:
        if not isinstance(shard, Head):
            raise ArgumentError(f"ShardedHead: shard must be a Head, got {type(shard).__name__}")
        super().__init__(len(shard.weight), group)
        self.shard, self.out_features = shard, sum(self._sizes)

    def top_k(
        self, x: torch.Tensor, k: int, *, mask: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """As `Head.top_k`, over the whole vocabulary. The ranks exchange only their own top k."""
        check_k("ShardedHead.top_k", "k", k, min(MAX_K, self.out_features))
        allowed = None
        if mask is not None:
            mask = broadcast_mask("ShardedHead", mask, x, self.out_features)
            allowed = mask[..., self._first : self._first + self._size]
        own, ids = self.shard.top_k(x, min(k, self._size), mask=allowed)
        sent = torch.stack([own.detach().view(torch.int32), (ids + self._first).int()])
        sent = torch.nn.functional.pad(sent, (0, k - ids.shape[-1]))
        received = [torch.empty_like(sent) for _ in self._sizes]
        dist.all_gather(received, sent, self._group)
        found = torch.cat([p[..., :n] for p, n in zip(received, self._sizes, strict=True)], -1)
        values, ids = found[0].view(torch.float32), found[1].long()

        # Ascending and stable, so that NaN comes after every number, and ties go to the lower id.
        order = (-values).where(~values.isnan(), math.nan).argsort(stable=True)
        if mask is not None:
            forbidden = ~mask.gather(-1, ids.gather(-1, order))
            order = order.gather(-1, forbidden.byte().argsort(stable=True))
        values, ids = values.gather(-1, order[..., :k]), ids.gather(-1, order[..., :k])
        if own.requires_grad:
            # A backward pass must reach the kernel's refusal, and not end here in silence.
            values = values.where(torch.ones_like(ids, dtype=torch.bool), own[..., :1])
        return values, ids

    def sample(
        self,
        x: torch.Tensor,
        *,
        temperature: float | torch.Tensor = 1.0,
        top_k: int = 50,
        top_p: float | torch.Tensor = 1.0,
        generator: torch.Tensor | None = None,
        mask: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """As `Head.sample`. Ranks whose generators are equal draw the same ids."""
        check_k("ShardedHead.sample", "top_k", top_k, MAX_K)
        k = min(top_k, self.out_features)
        return self.shard._sampling.draw(
            lambda k: self.top_k(x, k, mask=mask), k, temperature, top_p, generator
        )


class ShardedExperts(_Sharded):
    """A layer whose experts are split. Every rank passes the same tokens, and gets the same sum.

    Args:
        shard: This rank's experts.
        group: By default, all ranks. They must all construct this together.
    """

    def __init__(self, shard: Experts, group: "dist.ProcessGroup | None" = None) -> None:
        if not isinstance(shard, Experts):
            kind = type(shard).__name__
            raise ArgumentError(f"ShardedExperts: shard must be an Experts, got {kind}")
        super().__init__(shard.num_experts, group)
        self.shard, self.num_experts = shard, sum(self._sizes)

    def forward(self, x: torch.Tensor, ids: torch.Tensor, routing: torch.Tensor) -> torch.Tensor:
        """As `Experts`, with ids that count the experts of all ranks."""
        # Another rank's expert is outside this shard, and so contributes zero.
        own = ids.long() - self._first
        # A layer takes no more ids for a token than it has experts.
        parts = zip(own.split(self._size, -1), routing.split(self._size, -1), strict=True)
        total = functools.reduce(torch.add, (self.shard(x, *part).float() for part in parts))
        dist.all_reduce(total.detach(), group=self._group)
        return total.bfloat16()
