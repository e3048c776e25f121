# __init__.py: written by `mirgen build`. Do not edit.
"""Typed, checked calls of CUDA kernels."""

from .blas import Blas
from .enums import Sign
from .rows import Rows

__all__ = ["Blas", "Rows", "Sign"]

_FAMILIES = (Blas, Rows)
