"""Keeps an `OutputHead` current with a weight that PyTorch code may change at any time."""

import itertools
import threading
import weakref
from typing import Any

import torch

from mirgen.errors import ArgumentError
from mirgen.integrations.torch.library import define, is_plain
from mirgen.integrations.torch.tensors import as_rows, realign
from mirgen.ops import OutputHead

_KEYS = itertools.count(1)
_BY_KEY: "weakref.WeakValueDictionary[int, Prepared]" = weakref.WeakValueDictionary()


class WatchedParameter(torch.nn.Parameter):
    """A parameter whose version also counts writes through `.data`, as merging an adapter makes."""

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        torch.Tensor.data.__set__(self, value)


class Prepared:
    """One module's prepared head. An op cannot take an object, so it finds this by its `key`."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options, self.key = options, next(_KEYS)
        self._lock = threading.Lock()
        self.clear()
        _BY_KEY[self.key] = self

    def __reduce__(self) -> tuple[object, ...]:
        return Prepared, (self.options,)

    def clear(self) -> None:
        self._head: OutputHead[Any] | None = None
        self._memory: object = None
        self._storage: object = None
        self._version: int | None = None
        self._checksum: torch.Tensor | None = None

    def current(
        self, weight: torch.Tensor, bias: torch.Tensor | None, *, verify: bool = False
    ) -> OutputHead[Any]:
        """Return the head of these tensors. With `verify`, read the weight to see if it changed."""
        with self._lock:
            realign(weight)
            memory = _memory(weight), None if bias is None else _memory(bias)
            version = None if weight.is_inference() else weight._version
            if self._head is None or memory != self._memory:
                self.clear()
                self._head = self._prepare(weight, bias)
                self._memory, self._checksum = memory, self._read(weight)
                # While this lives, no other weight can appear at the same address.
                self._storage = weight.untyped_storage()
            elif version != self._version or (verify and not _capturing(weight)):
                checksum = self._read(weight)
                if checksum is not None and not torch.equal(checksum, self._checksum):
                    self._head.refresh(weight.detach())
                    self._checksum = checksum
            self._version = version
            return self._head

    def refresh(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        self.current(weight, bias).refresh(weight.detach())
        self._checksum = self._read(weight)

    def _prepare(self, weight: torch.Tensor, bias: torch.Tensor | None) -> OutputHead[Any]:
        options = dict(self.options)
        if options["calibration"] is not None:
            options["calibration"] = as_rows(options["calibration"].to(weight.device))
        return OutputHead(weight.detach(), bias=None if bias is None else bias.detach(), **options)

    def _read(self, weight: torch.Tensor) -> torch.Tensor | None:
        """Return a sum of each row's bits, if the head has a copy that can go stale."""
        if self._head is None or not self._head.prepared_bytes:
            return None
        if _capturing(weight):
            raise ArgumentError(
                "Head: the weight has changed, so call refresh() before the capture"
            )
        return weight.detach().view(torch.int64).sum(1)


def _capturing(weight: torch.Tensor) -> bool:
    return bool(weight.is_cuda and torch.cuda.is_current_stream_capturing())


def _memory(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _run(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    mask: torch.Tensor | None,
    k: int,
    key: int,
    verify: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    head = _BY_KEY[key].current(weight, bias, verify=verify)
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
    "head_top_k(Tensor x, Tensor weight, Tensor? bias, Tensor? mask, SymInt k, int key, "
    "bool verify) -> (Tensor, Tensor)",
    _run,
    lambda x, weight, bias, mask, k, *_: _outputs(x, k),
)


def top_k(x: torch.Tensor, *rest: Any) -> Any:
    """Take the arguments of the op `mirgen::head_top_k`."""
    return (_run if is_plain(x) else _op)(x, *rest)
