"""A Transformers model's own tensors as the decoder's weights."""

from typing import Any, Literal

import torch

from mirgen.errors import ArgumentError
from mirgen.integrations.torch.frozen import Frozen
from mirgen.integrations.torch.tensors import realign
from mirgen.integrations.torch.watching import WatchedParameter, memory_of
from mirgen.models.architecture import Architecture, Role
from mirgen.ops import Linear, Moe, OutputHead

_DTYPES: dict[Any, Literal["bf16", "f16"]] = {torch.bfloat16: "bf16", torch.float16: "f16"}
_EXPERTS = {
    "gate_up": "gate_up_proj",
    "down": "down_proj",
    "gate_up_bias": "gate_up_proj_bias",
    "down_bias": "down_proj_bias",
}


class Borrowed:
    """A `Source` that copies nothing but a quantized embedding, which it decodes.

    Making one checks every tensor, and raises an `ArgumentError` with the reason alone.

    Attributes:
        stamp: Stays equal for as long as the same ops serve, whatever is written to the tensors.
        like: A tensor on the model's device.
    """

    def __init__(self, architecture: Architecture, modules: dict[str, Any]) -> None:
        body = "model.language_model." if architecture.kind == "gemma3" else "model."
        self.like = table = modules[f"{body}embed_tokens"].weight
        if table.dtype not in _DTYPES:
            raise ArgumentError(f"its weights are {table.dtype}, and not bfloat16 or float16")
        self.dtype = _DTYPES[table.dtype]
        self.stamp: list[Any] = [architecture, table.dtype, table.device]
        self._found: dict[Role, Any] = {}
        for role in architecture.roles():
            name = "lm_head" if role.kind == "head" else body + architecture.places(role)[0]
            self._found[role] = self._find(role, name, modules)
        self.like = torch.empty(0, device=table.device)

    def _find(self, role: Role, name: str, modules: dict[str, Any]) -> Any:
        """Return a quantized module, or else tensors by their ops' keywords."""
        if role.kind == "vector":
            owner, _, part = name.rpartition(".")
            return self._tensor(owner, modules[owner], part, role.shape)
        name += ".experts" * (role.kind == "experts")
        if isinstance(module := modules[name], Frozen):
            self._check_device(name, module._like)
            self.stamp += [memory_of(each) for each in module._arrays() if each is not None]
            return module
        shapes: dict[str, Any] = {"weight": role.shape}
        if role.kind == "experts":
            shapes = dict.fromkeys([*_EXPERTS][: 4 if role.has_bias else 2])
        elif role.has_bias or isinstance(module, torch.nn.Linear):
            shapes |= {} if module.bias is None else {"bias": role.shape[:1]}
        found = {
            key: self._tensor(name, module, _EXPERTS.get(key, key), shape)
            for key, shape in shapes.items()
        }
        if role.kind == "experts":
            found["layout"] = "fused_contiguous" if module.is_concatenated else "fused_interleaved"
            found["transposed"] = module.is_transposed
        return found

    def _tensor(self, owner: str, module: Any, part: str, shape: tuple[int, ...] | None) -> Any:
        tensor, name = module._parameters.get(part), f"{owner}.{part}"
        if type(tensor) not in (torch.nn.Parameter, WatchedParameter):
            raise ArgumentError(f"{name} is not a plain parameter")
        is_norm = "norm" in owner and tensor.dtype == torch.float32
        if tensor.dtype != self.like.dtype and not is_norm:
            raise ArgumentError(f"{name} is {tensor.dtype}, and the embedding {self.like.dtype}")
        if shape not in (None, tensor.shape):
            raise ArgumentError(f"{name} is {list(tensor.shape)}, which the config does not say")
        self._check_device(name, tensor)
        realign(tensor)
        self.stamp.append(memory_of(tensor))
        return tensor.detach()

    def _check_device(self, name: str, tensor: torch.Tensor) -> None:
        if tensor.device != self.like.device:
            where = f"{tensor.device}, and the embedding on {self.like.device}"
            raise ArgumentError(f"{name} is on {where}")

    def array(self, role: Role) -> Any:
        if isinstance(found := self._found[role], Frozen):
            return found.decoded()
        return found["weight"] if role.kind == "embedding" else found

    def linear(self, role: Role) -> Linear[Any]:
        found = self._found[role]
        return found._op if isinstance(found, Frozen) else Linear(**found)

    def experts(self, role: Role, activation: Any) -> Moe[Any]:
        found = self._found[role]
        return found._op if isinstance(found, Frozen) else Moe(**found, activation=activation)

    def head(self, role: Role) -> Any:
        """It keeps no copy, so it gives all logits exactly, and is never stale."""
        if isinstance(found := self._found[role], Frozen) or self.dtype == "f16":
            return self.linear(role)
        return OutputHead(execution="bf16", **found)
