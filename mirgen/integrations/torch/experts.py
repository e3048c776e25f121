"""The MoE layer as an op and a module."""

from typing import Any, Literal

import torch

from mirgen.errors import ArgumentError
from mirgen.integrations.torch.library import define, is_plain
from mirgen.integrations.torch.tensors import as_rows, check_features, check_routes, realign
from mirgen.ops.linear.gates import ClampedSilu, activation_fields
from mirgen.ops.moe.layer import Layer, gate_for, layer_for
from mirgen.ops.moe.weights import Weights, take_weights
from mirgen.runtime.call import scalars

Fused = Literal["fused_contiguous", "fused_interleaved"]

_LAYERS: dict[tuple[object, ...], Layer] = {}


def _run(
    x: torch.Tensor,
    ids: torch.Tensor,
    routing: torch.Tensor,
    gate_up: torch.Tensor,
    down: torch.Tensor,
    gate_up_bias: torch.Tensor | None,
    down_bias: torch.Tensor | None,
    layout: str,
    transposed: bool,
    activation: str,
    clamp: list[float],
) -> torch.Tensor:
    if not x.numel():
        return x.new_empty(x.shape)
    weights = Weights(down, gate_up, None, gate_up_bias, None, down_bias)
    realign(gate_up)
    realign(down)
    key = (
        down.shape,
        down.dtype,
        gate_up.dtype,
        layout,
        transposed,
        activation,
        *clamp,
        gate_up_bias is None,
        down_bias is None,
    )
    if not (layer := _LAYERS.get(key)):
        function = ClampedSilu(*clamp) if clamp else activation
        layer = _LAYERS[key] = layer_for(
            take_weights(weights, layout, transposed)[0], gate_for(layout, function)
        )
    if x.dim() != 2:
        ids, routing = as_rows(ids), as_rows(routing)
    output = layer.run(as_rows(x), ids.contiguous(), routing.contiguous(), None, *weights)
    return output if x.dim() == 2 else output.view(x.shape)


_op = define(
    "Moe",
    "moe(Tensor x, Tensor ids, Tensor routing, Tensor gate_up, Tensor down, Tensor? gate_up_bias, "
    "Tensor? down_bias, str layout, bool transposed, str activation, float[] clamp) -> Tensor",
    _run,
    lambda x, *_: x.new_empty(x.shape),
)


def moe(x: torch.Tensor, *rest: Any) -> torch.Tensor:
    """Take the arguments of the op `mirgen::moe`."""
    return (_run if is_plain(x) else _op)(x, *rest)


class Experts(torch.nn.Module):
    """A layer of experts, whose parameters have the names that Transformers gives them.

    The tensors are used in place. They and the keywords are as for `mirgen.ops.Moe`.
    """

    def __init__(
        self,
        gate_up_proj: torch.Tensor,
        down_proj: torch.Tensor,
        gate_up_proj_bias: torch.Tensor | None = None,
        down_proj_bias: torch.Tensor | None = None,
        *,
        layout: Fused,
        transposed: bool = False,
        activation: Literal["silu", "gelu_tanh"] | ClampedSilu = "silu",
    ) -> None:
        super().__init__()
        layouts = "fused_contiguous", "fused_interleaved"
        layout = scalars.choose("Experts", "layout", layout, layouts)
        self._transposed = scalars.converter("Experts", "transposed", "bool")(transposed)
        name, *clamp = activation_fields(activation).values()
        self._settings = layout, self._transposed, name, [float(value) for value in clamp]
        self._keep("gate_up_proj", gate_up_proj, 3)
        self._keep("down_proj", down_proj, 3)
        self._keep("gate_up_proj_bias", gate_up_proj_bias, 2)
        self._keep("down_proj_bias", down_proj_bias, 2)

    def _keep(self, name: str, tensor: Any, axes: int) -> None:
        if tensor is not None or axes == 3:
            if not isinstance(tensor, torch.Tensor) or tensor.dim() != axes:
                got = list(tensor.shape) if torch.is_tensor(tensor) else type(tensor).__name__
                raise ArgumentError(f"Experts: {name} must be a tensor of {axes} axes, got {got}")
            if not isinstance(tensor, torch.nn.Parameter):
                tensor = torch.nn.Parameter(tensor, requires_grad=False)
        self.register_parameter(name, tensor)

    @property
    def num_experts(self) -> int:
        return len(self.down_proj)

    def forward(self, x: torch.Tensor, ids: torch.Tensor, routing: torch.Tensor) -> torch.Tensor:
        """Return [..., H] for `x` of [..., H], and `ids` and `routing` of [..., K]."""
        check_features("Experts", "x", x, self.down_proj.shape[2 if self._transposed else 1])
        check_routes("Experts", x, ids, routing)
        weights = self.gate_up_proj, self.down_proj, self.gate_up_proj_bias, self.down_proj_bias
        return moe(x, ids, routing, *weights, *self._settings)

    def extra_repr(self) -> str:
        return f"{self.num_experts} experts, {self._settings[0]}, {self._settings[2]}"
