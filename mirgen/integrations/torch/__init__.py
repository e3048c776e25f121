"""Kernels as PyTorch custom ops, and the embedding, head and MoE layer as modules."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ImportError("PyTorch is not installed: install mirgen with its `torch` extra")

from mirgen.integrations.torch.distributed import ShardedExperts, ShardedHead
from mirgen.integrations.torch.embedding import QuantizedEmbedding
from mirgen.integrations.torch.experts import Experts
from mirgen.integrations.torch.head import Head
from mirgen.integrations.torch.kernel_op import KernelOp, custom_op

__all__ = [
    "Experts",
    "Head",
    "KernelOp",
    "QuantizedEmbedding",
    "ShardedExperts",
    "ShardedHead",
    "custom_op",
]
