"""`accelerate`, and its report."""

from collections.abc import Iterator
from typing import Any

import attrs
import torch
from transformers import PreTrainedModel

from mirgen.errors import ArgumentError
from mirgen.integrations.torch import Head
from mirgen.integrations.torch.quantized import QuantizedExperts
from mirgen.integrations.torch.tensors import realign
from mirgen.integrations.transformers import calls, experts, generation, settings
from mirgen.integrations.transformers.probe import CALIBRATION_SHAPE, probe
from mirgen.ops import Execution, Policy
from mirgen.ops.head.planner import check_policy, plan_for
from mirgen.runtime.device.place import place_of


@attrs.frozen
class Decision:
    """What was done with one part of a model: `"experts"`, `"head"` or `"decoder"`."""

    part: str
    changed: bool
    reason: str

    def __str__(self) -> str:
        return f"{'changed' if self.changed else 'left'} the {self.part}: {self.reason}"


@attrs.frozen
class Report:
    """What `accelerate` changed and what it left, with reasons. It prints as a line for each."""

    experts: Decision
    head: Decision
    decoder: Decision = Decision("decoder", False, "it was not looked at")
    _last_call: list[Any] = attrs.field(factory=list, eq=False, repr=False)

    @property
    def last_call(self) -> Decision | None:
        """Whether the model's latest `generate` ran on the decoder, once that has been changed."""
        return Decision("last call", *self._last_call) if self._last_call else None

    def __str__(self) -> str:
        lines = self.experts, self.head, self.decoder, self.last_call
        return "\n".join(str(line) for line in lines if line)


def accelerate(model: torch.nn.Module, policy: Policy | None = None) -> Report:
    """Put a model's `generate`, its experts and its head on mirgen's kernels, in place.

    Args:
        model: In bfloat16, and on its GPU. It may be inside a wrapper, such as PEFT's.
        policy: What the head's planner may choose.
    """
    model = _unwrap(model)
    check_policy("accelerate", policy)
    # The head comes first, so that its forward pass runs the model as it was.
    head = Decision("head", *_change_head(model, policy))
    layers = Decision("experts", *_change_experts(model))
    decoder = Decision("decoder", *_change_decoder(model))
    loan = vars(model).get("_mirgen_loan")
    return Report(layers, head, decoder, loan.last_call if loan else [])


def _change_decoder(model: Any) -> tuple[bool, str]:
    if not generation.can_install(model):
        return False, "the model is not a decoder with Transformers' own sampling loop"
    if why := generation.decoder_obstacle(model):
        return False, why
    generation.lend(model, plans_head=False)
    reason = "generate runs on mirgen's decoder, with the model's own tensors"
    if setting := calls.unlisted_setting(model.generation_config):
        reason += f". But with {setting} from the model's generation_config, it does not"
    return True, reason


def _unwrap(model: object) -> Any:
    found = {id(each): each for each in _outermost(model)}
    if len(found) != 1:
        held = f", which holds {len(found)}: pass each by itself" if found else ""
        raise ArgumentError(
            f"accelerate: model must be a PreTrainedModel, got {type(model).__name__}{held}"
        )
    return found.popitem()[1]


def _outermost(module: object) -> Iterator[Any]:
    if isinstance(module, PreTrainedModel):
        yield module
    elif isinstance(module, torch.nn.Module):
        for child in module.children():
            yield from _outermost(child)


def _change_experts(model: Any) -> tuple[bool, str]:
    modules = dict(model.named_modules())
    layers = {name: each for name, each in modules.items() if experts.is_experts(each)}
    count = sum(isinstance(each, QuantizedExperts) for each in modules.values())
    loaded = f"{count} quantized layers already run on mirgen's kernels"
    if not count:
        return _change_layers(modules, layers)
    if not layers:
        return False, loaded
    changed, reason = _change_layers(modules, layers)
    return changed, f"{reason}, and {loaded}"


def _change_layers(modules: dict[str, Any], layers: dict[str, Any]) -> tuple[bool, str]:
    if not layers:
        # A quantizer puts its own class in their place, which may not dispatch at all.
        for name, each in modules.items():
            if type(each).__name__.endswith("Experts") and (why := experts.quantized(each)):
                return False, f"{name} ({type(each).__name__}) cannot change, since {why}"
        return False, "the model has none that take an experts_implementation"
    # Layers share their setting, so one that is unknown would fall to slow eager code.
    for name, layer in layers.items():
        if why := _obstacle(name, layer):
            return False, f"{name} ({type(layer).__name__}) cannot change, since {why}"
    for layer in layers.values():
        realign(layer.gate_up_proj)
        realign(layer.down_proj)
        layer.config._experts_implementation = experts.NAME
    kinds = ", ".join(sorted({type(layer).__name__ for layer in layers.values()}))
    return True, f"{len(layers)} layers of {kinds} run on mirgen's kernels, with their own weights"


def _obstacle(name: str, layer: Any) -> str:
    if isinstance(found := experts.recognise(layer), str):
        return experts.quantized(layer) or found
    if name.endswith(".base_layer"):
        return "an adapter changes its weights at each call: merge the adapter first"
    return generation.misplaced(layer.down_proj)


def _change_head(model: Any, policy: Policy | None) -> tuple[bool, str]:
    linear = model.get_output_embeddings()
    if linear is None or model.config.is_encoder_decoder or not generation.can_install(model):
        return False, "the model is not a decoder with Transformers' own sampling loop"
    if why := generation.obstacle(model):
        return False, why
    rows, columns = linear.weight.shape
    plan = plan_for(place_of("accelerate", linear.weight), policy, columns, rows)
    if plan.execution is Execution.bf16 and not isinstance(linear, Head):
        return False, plan.reason
    # At 8 bits, calibration saves too few rows to show in the time.
    calibrated = plan.execution is Execution.int4_bounded
    hidden = probe(model, CALIBRATION_SHAPE if calibrated else (1, 2))
    if isinstance(hidden, str):
        return False, hidden
    if hidden.dtype != torch.bfloat16:
        return False, f"its input is {hidden.dtype}, and not bfloat16"
    reason = f"{plan.execution}{', calibrated on random tokens' * calibrated}, since {plan.reason}"
    if plan.execution is Execution.auto_refined:
        reason += ". Its top k comes from a shortlist, and is approximate"
    if named := settings.needing_all_logits(model):
        reason += (
            f". But with {' and '.join(named)} from the model's generation_config, generate takes "
            "all logits from PyTorch, and gains nothing from this head"
        )
    generation.install(model, {"policy": policy, "calibration": hidden if calibrated else None})
    return True, reason
