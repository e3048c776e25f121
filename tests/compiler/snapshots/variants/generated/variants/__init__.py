# __init__.py: written by `mirgen build`. Do not edit.
"""Typed, checked calls of CUDA kernels."""

from .enums import Mode
from .shift import Shift

__all__ = ["Mode", "Shift"]

_FAMILIES = (Shift,)
