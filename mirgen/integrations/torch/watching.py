"""Sees the changes to a weight that PyTorch's own version counter leaves out."""

import collections
import weakref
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


class Writes:
    """While this lives, a plain parameter is a `WatchedParameter`."""

    # By id, since PyTorch cannot swap a tensor that has a weak reference.
    _watchers: collections.Counter[int] = collections.Counter()  # noqa: RUF012

    def __init__(self, weight: torch.Tensor) -> None:
        self._weight = weight
        self._watchers[id(weight)] += 1
        if type(weight) is torch.nn.Parameter:
            weight.__class__ = WatchedParameter

    def __del__(self) -> None:
        weight = self._weight
        self._watchers[id(weight)] -= 1
        if self._watchers[id(weight)]:
            return
        del self._watchers[id(weight)]
        if type(weight) is WatchedParameter:
            weight.__class__ = WatchedParameter.__base__
            for name in ("_mirgen_alias", "_mirgen_assignments"):
                weight.__dict__.pop(name, None)


class _Flag:
    raised = False

    def note_step(self, *_: object) -> None:
        """It reads nothing, so that a compiled optimizer is not compiled again at each step."""
        self.raised = True


class Steps:
    """While this lives, it counts the steps of every optimizer: a fused one writes with no sign."""

    def __init__(self) -> None:
        self._flag, self._count = _Flag(), 0
        weakref.finalize(self, register_optimizer_step_post_hook(self._flag.note_step).remove)

    def count(self) -> int:
        """Return a number that differs after any step."""
        if self._flag.raised:
            self._flag.raised, self._count = False, self._count + 1
        return self._count


_STEPS: weakref.WeakSet[Steps] = weakref.WeakSet()


def watch_steps() -> Steps:
    """Return the counter that all heads share, so that the process has one hook at most."""
    _STEPS.add(steps := next(iter(_STEPS), None) or Steps())
    return steps


def memory_of(tensor: torch.Tensor) -> tuple[object, ...]:
    """Return where a tensor's values are."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def stamp_of(weight: torch.Tensor, steps: Steps | None) -> tuple[Any, ...]:
    """Return something that differs whenever the weight's values may."""
    own = vars(weight)
    alias = own.get("_mirgen_alias")
    writes = (0 if t is None or t.is_inference() else t._version for t in (weight, alias))
    return *writes, own.get("_mirgen_assignments"), steps and steps.count()
