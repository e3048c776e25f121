"""What the modules of quantized weights share."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn

import torch

from mirgen.errors import MirgenError


def optional_tensors(names: Iterable[str]) -> str:
    """Return the part of an op's schema that takes a `Frozen`'s arrays."""
    return ", ".join(f"Tensor? {name}" for name in names)


class Frozen(torch.nn.Module):
    """Holds arrays as buffers that move, are never cast, and stay out of the `state_dict`.

    Its `_like` is an empty tensor that follows moves and casts, as a weight of floats would.
    """

    def __init__(self, arrays: NamedTuple, dtype: torch.dtype) -> None:
        super().__init__()
        self._fields = [f"_{name}" for name in arrays._fields if name != "storage"]
        for name in self._fields:
            self.register_buffer(name, getattr(arrays, name[1:]), persistent=False)
        like = self._arrays()[0].new_empty(0, dtype=dtype)
        self.register_buffer("_like", like, persistent=False)

    def _arrays(self) -> list[Any]:
        buffers = self._buffers
        return [buffers[name] for name in self._fields]

    def _apply(self, function: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        def move(tensor: torch.Tensor) -> torch.Tensor:
            if tensor is self._like:
                return function(tensor)
            # Integers are cast by nothing but `type`, and then only the device is followed.
            integers = tensor.view(torch.uint8)
            moved = function(integers)
            moved = moved if moved.dtype == torch.uint8 else integers.to(moved.device)
            return tensor if moved is integers else moved.view(tensor.dtype)

        return super()._apply(move, recurse)


class _NoValues(MirgenError, AttributeError):
    """`hasattr` must still work."""


class Outline:
    """Stands for a quantized `weight` in code that only asks for its dtype, device or shape."""

    requires_grad, ndim = False, 2

    def __init__(self, like: torch.Tensor, rows: int, columns: int) -> None:
        self.dtype, self.device, self.shape = like.dtype, like.device, torch.Size((rows, columns))

    def size(self, axis: int | None = None) -> Any:
        return self.shape if axis is None else self.shape[axis]

    def __len__(self) -> int:
        return int(self.shape[0])

    @classmethod
    def _refuse(cls, *_: object, **__: object) -> NoReturn:
        raise _NoValues(
            "this weight is quantized, and its module has no tensor of its values: call the "
            "module, or read the layer with Checkpoint.weight"
        )

    __getattr__ = __getitem__ = __torch_function__ = _refuse
