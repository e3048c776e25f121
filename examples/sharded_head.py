"""Splits a head's vocabulary over ranks. Each takes a GPU or, with none, the emulator.

torchrun --nproc-per-node 2 examples/sharded_head.py
"""

import contextlib
import os

import torch
import torch.distributed as dist

import mirgen
from mirgen.integrations.torch import Head, ShardedHead

gpu = torch.cuda.is_available()
device = f"cuda:{os.environ['LOCAL_RANK']}" if gpu else "cpu"
if gpu:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if gpu else "gloo")

torch.manual_seed(0)
weight = torch.randn(1000, 64).bfloat16().to(device)
rows = weight.tensor_split(dist.get_world_size())[dist.get_rank()]
shard = Head(64, len(rows), device=device)
shard.load_state_dict({"weight": rows})

with contextlib.nullcontext() if gpu else mirgen.emulate():
    ids = ShardedHead(shard).sample(weight[[7, 900]], temperature=0).tolist()
print(f"rank {dist.get_rank()}: {ids}")
assert ids == [7, 900]
dist.destroy_process_group()
