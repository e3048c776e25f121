"""Pickles of the first release, such as `torch.save` of a whole module, look for this name here."""

from mirgen.runtime.call.family import _restore

__all__ = ["_restore"]
