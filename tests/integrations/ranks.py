"""One rank of a test: `python -m tests.integrations.ranks BACKEND STORE RANK SIZE`."""

import contextlib
import sys

import pytest
import torch
import torch.distributed as dist

import mirgen
from mirgen.integrations.torch import Experts, Head, ShardedExperts, ShardedHead
from mirgen.testing import assert_close, assert_same_bits
from tests.head.common import COLUMNS, ROWS


def own(tensor, cut):
    """The shards differ in size, and the last is smaller than k."""
    return tensor if dist.get_world_size() == 1 else tensor.tensor_split([cut])[dist.get_rank()]


def head_of(weight, execution):
    head = Head(COLUMNS, len(weight), device=weight.device, execution=execution)
    head.load_state_dict({"weight": weight})
    return head


def check_the_head(place):
    weight, x = (torch.randn(*s, COLUMNS, device=place).bfloat16() for s in ([ROWS + 20], [2, 2]))
    weight[[3, 310]], weight[[5, 320]] = x[0, 0], torch.nan
    whole, sharded = (
        head_of(weight, "bf16"),
        ShardedHead(head_of(own(weight, ROWS), "int8_bounded")),
    )
    few = torch.zeros(ROWS + 20, dtype=torch.bool, device=place)
    few[[9, 305, 320]] = True
    for k, mask in ((1, None), (50, None), (ROWS + 20, None), (30, few)):
        found = sharded.top_k(x, k, mask=mask)
        for ours, theirs in zip(found, whole.top_k(x, k, mask=mask), strict=True):
            assert_same_bits(ours, theirs)
    drawn = [
        head.sample(x, temperature=20, generator=torch.tensor([1, 0], device=place))
        for head in (sharded, whole)
    ]
    assert_same_bits(*drawn)
    with pytest.raises(mirgen.MirgenError, match="has no backward pass"):
        found[0].sum().backward()


def check_the_experts(place):
    weights = [torch.randn(s, device=place).bfloat16() for s in ((5, 32, 64), (5, 64, 16))]
    x = torch.randn(2, 3, 64, device=place).bfloat16()
    routing, ids = torch.randn(2, 3, 7, device=place).softmax(-1).topk(2)
    layer = ShardedExperts(Experts(*(own(w, 4) for w in weights), layout="fused_contiguous"))
    expected = Experts(*weights, layout="fused_contiguous")(x, ids - 1, routing)
    assert layer.num_experts == 5
    assert_close(layer(x, ids - 1, routing), expected, atol=2**-7 * expected.std().item())


if __name__ == "__main__":
    backend, store, rank, size = sys.argv[1:]
    dist.init_process_group(backend, f"file://{store}", rank=int(rank), world_size=int(size))
    with mirgen.emulate() if backend == "gloo" else contextlib.nullcontext():
        for check in (check_the_head, check_the_experts):
            torch.manual_seed(0)
            check("cpu" if backend == "gloo" else "cuda")
    dist.destroy_process_group()
    print("agreed")
