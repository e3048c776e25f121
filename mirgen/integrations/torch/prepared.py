"""Keeps an `OutputHead` current with a weight that PyTorch code may change at any time."""

import itertools
import threading
import weakref
from typing import Any

import torch

from mirgen.errors import ArgumentError, MirgenError
from mirgen.integrations.torch.library import define, is_plain
from mirgen.integrations.torch.tensors import as_rows, realign
from mirgen.integrations.torch.watching import Steps, Writes, memory_of, stamp_of, watch_steps
from mirgen.ops import OutputHead
from mirgen.ops.head.survey import fingerprint
from mirgen.runtime.device.place import place_of
from mirgen.runtime.jit import cache

_NUMBERS = itertools.count()
_BY_KEY: "weakref.WeakValueDictionary[str, Prepared]" = weakref.WeakValueDictionary()


class Prepared:
    """One module's prepared head. An op cannot take an object, so it finds this by its `key`."""

    def __init__(self, options: dict[str, Any]) -> None:
        # A graph that was saved in another process must not find a head that computes otherwise.
        settings = [value for name, value in options.items() if name != "calibration"]
        self.options, self.key = options, f"{next(_NUMBERS)}-{cache.digest(settings)[:12]}"
        self._lock = threading.Lock()
        self.owner: Any = None
        """A weak reference to the module."""
        self.writes: Writes | None = None
        self.clear()
        _BY_KEY[self.key] = self

    def __reduce__(self) -> tuple[object, ...]:
        return Prepared, (self.options,)

    def clear(self) -> None:
        self._head: OutputHead[Any] | None = None
        self._memory: object = None
        self._storage: object = None
        self._stamp: object = None
        self._steps: Steps | None = None

    def current(
        self, weight: torch.Tensor, bias: torch.Tensor | None, *, verify: bool = False
    ) -> OutputHead[Any]:
        """Return the head of these tensors. With `verify`, read the weight to see if it changed."""
        with self._lock:
            realign(weight)
            memory = memory_of(weight), None if bias is None else memory_of(bias)
            # A compiled graph may pass an alias, which lacks the parameter's own counters.
            own = getattr(self.owner and self.owner(), "_parameters", {}).get("weight")
            counted = own if own is not None and memory_of(own) == memory[0] else weight
            stamp = stamp_of(counted, self._steps)
            if self._head is None or memory != self._memory:
                self.clear()
                self._head, self._memory = self._prepare(weight, bias), memory
                # While this lives, no other weight can appear at the same address.
                self._storage = weight.untyped_storage()
                self._steps = watch_steps() if self._head.prepared_bytes else None
                stamp = stamp_of(counted, self._steps)
            elif (verify or stamp != self._stamp) and self._head.prepared_bytes:
                self._compare(self._head, weight, suspect=stamp != self._stamp)
            self._stamp = stamp
            return self._head

    def _prepare(self, weight: torch.Tensor, bias: torch.Tensor | None) -> OutputHead[Any]:
        options = dict(self.options)
        if options["calibration"] is not None:
            options["calibration"] = as_rows(options["calibration"].to(weight.device))
        return OutputHead(weight.detach(), bias=None if bias is None else bias.detach(), **options)

    def _compare(self, head: OutputHead[Any], weight: torch.Tensor, *, suspect: bool) -> None:
        if weight.is_cuda and torch.cuda.is_current_stream_capturing():
            if suspect:
                raise ArgumentError("Head: the weight may have changed: refresh() before a capture")
        elif fingerprint(weight.detach(), place_of("Head", weight)) != head._fingerprint:
            head.refresh(weight.detach())


def find(key: str) -> Prepared:
    """Return the prepared head that a graph names."""
    if (found := _BY_KEY.get(key)) is None:
        raise MirgenError(
            "Head.top_k: this graph runs only while the Head that it was traced from lives, in the "
            "same process. Trace it again"
        )
    return found


def _run(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    mask: torch.Tensor | None,
    k: int,
    key: str,
    verify: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    head = find(key).current(weight, bias, verify=verify)
    if not x.numel():
        return _outputs(x, k)
    values, ids = head.top_k(as_rows(x), k, mask=None if mask is None else as_rows(mask))
    shape = (*x.shape[:-1], k)
    return (values, ids) if x.dim() == 2 else (values.view(shape), ids.view(shape))


def _outputs(x: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    shape = (*x.shape[:-1], k)
    return x.new_empty(shape, dtype=torch.float32), x.new_empty(shape, dtype=torch.int64)


_op = define(
    "Head.top_k",
    "head_top_k(Tensor x, Tensor weight, Tensor? bias, Tensor? mask, SymInt k, str key, "
    "bool verify) -> (Tensor, Tensor)",
    _run,
    lambda x, weight, bias, mask, k, *_: _outputs(x, k),
)


def top_k(x: torch.Tensor, *rest: Any) -> Any:
    """Take the arguments of the op `mirgen::head_top_k`."""
    return (_run if is_plain(x) else _op)(x, *rest)
