"""The experts implementation named "mirgen"."""

import functools
import inspect
import warnings
from typing import Any

import torch
from transformers import activations
from transformers.integrations import moe as interface
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts

from mirgen.integrations.torch.experts import moe
from mirgen.integrations.transformers.hooks import is_hooked

NAME = "mirgen"

_ACTIVATIONS = {
    torch.nn.SiLU: "silu",
    activations.SiLUActivation: "silu",
    activations.GELUTanh: "gelu_tanh",
    activations.NewGELUActivation: "gelu_tanh",
    activations.FastGELUActivation: "gelu_tanh",
    activations.AccurateGELUActivation: "gelu_tanh",
}
_WEIGHTS = ("gate_up_proj", "down_proj", "gate_up_proj_bias", "down_proj_bias")


def is_experts(module: torch.nn.Module) -> bool:
    """Tell whether a module dispatches on `experts_implementation`."""
    return hasattr(module, "is_transposed") and hasattr(module, "_apply_gate")


def weight_names(module: Any) -> tuple[str, ...]:
    """Return the parameters that a gated layer of experts has."""
    return _WEIGHTS[: 4 if module.has_bias else 2]


def quantized(module: torch.nn.Module) -> str:
    """Return what to do about a layer of experts, if its weights are quantized."""
    for name, weight in (*module.named_parameters(), *module.named_buffers()):
        if weight.dim() > 1 and (weight.element_size() == 1 or not weight.is_floating_point()):
            return (
                f"its weights are quantized ({name} is {weight.dtype}): read the model with "
                "mirgen.integrations.transformers.load, which runs them as they are"
            )
    return ""


def arithmetic(module: Any) -> tuple[Any, ...] | str:
    """Return the settings that compute what a module does, or why none are known.

    The layout flags say nothing of the arithmetic, so every part must be on a list.
    """
    if not module.has_gate:
        return "it has no gate"
    if vars(module).get("has_post_expert_norm"):
        return "it has a norm after each expert"
    gate, parts = type(module)._apply_gate, module._modules
    if "_apply_gate" in vars(module):
        return "its gate function has been replaced"
    if gate is GptOssExperts._apply_gate and not module.is_concatenated:
        clamp = [float(module.alpha), float(module.limit), 1.0]
        settings = "fused_interleaved", module.is_transposed, "clamped_silu", clamp
    elif gate is interface._default_apply_gate and module.is_concatenated:
        function = parts["act_fn"] if "act_fn" in parts else getattr(module, "act_fn", None)
        if not (activation := _activation(function)):
            return f"its activation, {_name_of(function)}, is unknown"
        if "act_fn" in parts and is_hooked(function):
            return "its activation has a hook or a wrapper, which the kernels would not call"
        settings = "fused_contiguous", module.is_transposed, activation, []
    else:
        return f"its gate function, {gate.__qualname__}, is unknown"

    names, parameters = weight_names(module), module._parameters
    for name in (*parts, *parameters, *module._buffers):
        if name != "act_fn" and name not in names and getattr(module, name) is not None:
            return f"its part {name} is unknown"
    return settings


def recognise(module: Any) -> tuple[Any, ...] | str:
    """Return a module's weights and then its settings, or why the kernels cannot take them."""
    if isinstance(settings := arithmetic(module), str):
        return settings
    names, parameters = weight_names(module), module._parameters
    for name in names:
        weight = parameters.get(name)
        if not isinstance(weight, torch.Tensor) or hasattr(weight, "__tensor_flatten__"):
            return f"its {name} is not a plain tensor"
        if weight.dtype != torch.bfloat16:
            return f"its {name} is {weight.dtype}, and not bfloat16"
    return *[parameters[name] if name in names else None for name in _WEIGHTS], *settings


def _activation(function: Any) -> str | None:
    """Return the kernels' name for an activation, which may be a module or a function."""
    if (kind := type(function)) in _ACTIVATIONS:
        return _ACTIVATIONS[kind]
    if function is torch.nn.functional.silu:
        return "silu"
    if kind is torch.nn.GELU and function.approximate == "tanh":
        return "gelu_tanh"
    if kind is functools.partial and function.func is torch.nn.functional.gelu:
        return "gelu_tanh" if function.keywords == {"approximate": "tanh"} else None
    return None


def _name_of(function: Any) -> str:
    function = function.func if isinstance(function, functools.partial) else function
    return getattr(function, "__name__", type(function).__name__)


def forward(module: Any, hidden: torch.Tensor, ids: torch.Tensor, routing: torch.Tensor) -> Any:
    """Run a module on mirgen's kernels, or else on its own eager code."""
    found = recognise(module)
    if hidden.dtype != torch.bfloat16 and not isinstance(found, str):
        found = f"its input is {hidden.dtype}, and not bfloat16"
    if not isinstance(found, str):
        return moe(hidden, ids, routing, *found)
    if not torch.compiler.is_compiling():
        name = type(module).__name__
        warnings.warn(f"mirgen leaves {name} to its eager code, since {found}", stacklevel=1)
    return _eager_forward(type(module))(module, hidden, ids, routing)


def _eager_forward(kind: type) -> Any:
    """Return the code that the dispatching `forward` wraps, which a subclass may have called."""
    forwards = (vars(base).get("forward", object) for base in kind.__mro__)
    return inspect.unwrap(next(each for each in forwards if hasattr(each, "__wrapped__")))


interface.ExpertsInterface.register(NAME, forward)
