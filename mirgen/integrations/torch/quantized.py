"""Linears and experts whose weights stay quantized."""

import copy
from collections.abc import Callable
from typing import Any

import torch

from mirgen.errors import MirgenError
from mirgen.integrations.torch.frozen import Frozen, Outline, optional_tensors
from mirgen.integrations.torch.library import define, is_plain
from mirgen.integrations.torch.tensors import as_rows, check_features, check_routes
from mirgen.ops import Linear, Moe
from mirgen.ops.formats.storage import Matrix
from mirgen.ops.moe.weights import Weights
from mirgen.runtime.jit import cache


class _Programs(dict[str, Callable[..., Any]]):
    """A custom op takes no object, so it finds a program by a key of how weights are stored."""

    def __missing__(self, key: str) -> Any:
        raise MirgenError(
            "this graph runs only in a process that has loaded the quantized model which it was "
            "traced from"
        )


_PROGRAMS = _Programs()


def _linear(x: torch.Tensor, key: str, features: int, *arrays: Any) -> torch.Tensor:
    if not x.numel():
        return x.new_empty((*x.shape[:-1], features))
    output = _PROGRAMS[key](as_rows(x), None, *arrays)
    return output if x.dim() == 2 else output.view(*x.shape[:-1], features)


def _experts(x: torch.Tensor, ids: Any, routing: Any, key: str, *arrays: Any) -> torch.Tensor:
    if not x.numel():
        return x.new_empty(x.shape)
    ids, routing = as_rows(ids).contiguous(), as_rows(routing).contiguous()
    output = _PROGRAMS[key](as_rows(x), ids, routing, None, *arrays)
    return output if x.dim() == 2 else output.view(x.shape)


_linear_op = define(
    "Linear",
    "quantized_linear(Tensor x, str key, int features, "
    f"{optional_tensors(Matrix._fields[1:])}) -> Tensor",
    _linear,
    lambda x, key, features, *_: x.new_empty((*x.shape[:-1], features)),
)
_experts_op = define(
    "Moe",
    "quantized_experts(Tensor x, Tensor ids, Tensor routing, str key, "
    f"{optional_tensors(Weights._fields)}) -> Tensor",
    _experts,
    lambda x, *_: x.new_empty(x.shape),
)


def _autocast(x: torch.Tensor) -> torch.Tensor:
    """Autocast leaves a norm's result in f32, for the next product to round."""
    if x.dtype == torch.float32 and not x.is_meta and torch.is_autocast_enabled(x.device.type):
        return x.to(torch.get_autocast_dtype(x.device.type))
    return x


class _OfOp(Frozen):
    """A module around an op.

    Attributes:
        _op: The `Linear` or `Moe`, on the module's present buffers. Each move makes a new one.
    """

    _held: str
    """The op's attribute that holds its arrays."""

    def __init__(self, op: Any, dtype: torch.dtype) -> None:
        super().__init__(getattr(op, self._held), dtype)
        self._op = op
        self._register()

    def _program(self) -> tuple[object, Callable[..., Any]]:
        """Return all that sets the op's program apart, and that."""
        raise NotImplementedError

    def _register(self) -> None:
        description, program = self._program()
        self._key = cache.digest(repr(description))[:24]
        _PROGRAMS.setdefault(self._key, program)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._register()

    def _apply(self, function: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        super()._apply(function, recurse)
        self._op = op = copy.copy(self._op)
        arrays = {name[1:]: self._buffers[name] for name in self._fields}
        setattr(op, self._held, getattr(op, self._held)._replace(**arrays))
        return self

    def extra_repr(self) -> str:
        return repr(self._op)


class QuantizedLinear(_OfOp):
    """Takes the place of an `nn.Linear`."""

    _held = "_matrix"

    def __init__(self, op: Linear[Any], dtype: torch.dtype) -> None:
        super().__init__(op, dtype)
        self.in_features, self.out_features = op.input_features, op.output_features

    def _program(self) -> tuple[object, Callable[..., Any]]:
        return self._op._matrix.storage, self._op._run

    @property
    def weight(self) -> Outline:
        return Outline(self._like, self.out_features, self.in_features)

    @property
    def bias(self) -> torch.Tensor | None:
        return self._bias

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        check_features("Linear", "x", input, self.in_features)
        run = _linear if is_plain(input) else _linear_op
        return run(_autocast(input), self._key, self.out_features, *self._arrays())


class QuantizedExperts(_OfOp):
    """Takes the place of a layer of Transformers' experts."""

    _held = "_weights"

    def __init__(self, op: Moe[Any], dtype: torch.dtype) -> None:
        super().__init__(op, dtype)
        self.num_experts, self.hidden_dim, *_ = op._layer.geometry

    def _program(self) -> tuple[object, Callable[..., Any]]:
        layer = self._op._layer
        return (layer.geometry, layer.gate), layer.run

    def forward(self, x: torch.Tensor, ids: torch.Tensor, routing: torch.Tensor) -> torch.Tensor:
        """Return [..., H] for `x` of [..., H], and `ids` and `routing` of [..., K]."""
        check_features("Experts", "x", x, self.hidden_dim)
        check_routes("Experts", x, ids, routing)
        run, x = _experts if is_plain(x) else _experts_op, _autocast(x)
        routing = routing if routing.dtype == x.dtype else routing.float()
        return run(x, ids, routing, self._key, *self._arrays())
