"""Pickles of the first release look for this name here."""

from mirgen.ops import ClampedSilu

__all__ = ["ClampedSilu"]
