# __init__.py: written by `mirgen build`. Do not edit.
"""Typed, checked calls of CUDA kernels."""

from .paged_attention import PagedAttention
from .rms_norm import RmsNorm
from .split_gemv import SplitGemv

__all__ = ["PagedAttention", "RmsNorm", "SplitGemv"]

_FAMILIES = (PagedAttention, RmsNorm, SplitGemv)
