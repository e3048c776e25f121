"""When calling a `Head` gives only its k largest logits, as a step of `generate` may ask."""

import contextlib
import threading
from collections.abc import Iterable, Iterator

import torch


class _Narrowing(threading.local):
    """Which head, in this thread, gives only its k largest logits. Compiled code guards on it."""

    def __init__(self) -> None:
        self.key, self.k = "", 0
        self.seen: torch.Tensor | None = None
        """bool[batch, vocabulary], the ids that a repetition penalty will change."""
        self.depth = 0
        """How many modules are running whose code must get all logits."""


NARROWING = _Narrowing()


def _enter(*_: object) -> None:
    NARROWING.depth += 1


def _leave(*_: object) -> None:
    NARROWING.depth -= 1


@contextlib.contextmanager
def all_logits_inside(modules: Iterable[torch.nn.Module]) -> Iterator[None]:
    """Give all logits to whatever calls a head from inside these modules, or from their hooks."""
    # Compiled code guards on a hook's key, and `register_forward_hook` makes a new one each time.
    key = -threading.get_ident()
    fenced = [module for module in modules if key not in module._forward_hooks]
    try:
        for module in fenced:
            module._forward_pre_hooks[key], module._forward_hooks[key] = _enter, _leave
            module._forward_pre_hooks.move_to_end(key, last=False)
        yield
    finally:
        for module in fenced:
            module._forward_pre_hooks.pop(key, None)
            module._forward_hooks.pop(key, None)
