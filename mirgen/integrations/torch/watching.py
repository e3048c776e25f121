"""Sees the changes to a weight that PyTorch's own version counter leaves out."""

from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

_DATA = torch.Tensor.data


class WatchedParameter(torch.nn.Parameter):
    """Counts writes through `.data`, as merging an adapter makes. Autograd still sees none.

    Every `.data` is a view of one alias, so they all share that alias's version counter.
    """

    @property
    def data(self) -> torch.Tensor:
        alias = vars(self).get("_mirgen_alias")
        if alias is None or self.is_meta or memory_of(alias) != memory_of(self):
            alias = self._mirgen_alias = _DATA.__get__(self)
        return alias.detach()

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        _DATA.__set__(self, value)
        self._mirgen_alias = None
        self._mirgen_assignments = vars(self).get("_mirgen_assignments", 0) + 1


class _Optimizers:
    """A fused optimizer writes with no sign, so after any step, a weight may have changed."""

    def __init__(self) -> None:
        self._stepped, self._count = False, 0

    def note_step(self, *_: object) -> None:
        """It reads nothing, so that a compiled optimizer is not compiled again at each step."""
        self._stepped = True

    def count(self) -> int:
        if self._stepped:
            self._stepped, self._count = False, self._count + 1
        return self._count


_OPTIMIZERS = _Optimizers()
register_optimizer_step_post_hook(_OPTIMIZERS.note_step)


def watch(weight: torch.Tensor) -> None:
    """Start counting a parameter's writes."""
    if type(weight) is torch.nn.Parameter:
        weight.__class__ = WatchedParameter


def memory_of(tensor: torch.Tensor) -> tuple[object, ...]:
    """Return where a tensor's values are."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def stamp_of(weight: torch.Tensor) -> tuple[Any, ...]:
    """Return something that differs whenever the weight's values may."""
    own = vars(weight)
    alias = own.get("_mirgen_alias")
    writes = (0 if t is None or t.is_inference() else t._version for t in (weight, alias))
    return *writes, own.get("_mirgen_assignments"), _OPTIMIZERS.count()
