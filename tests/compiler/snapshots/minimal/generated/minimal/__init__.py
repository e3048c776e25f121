# __init__.py: written by `mirgen build`. Do not edit.
"""Typed, checked calls of CUDA kernels."""

from .twice import Twice

__all__ = ["Twice"]

_FAMILIES = (Twice,)
