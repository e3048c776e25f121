"""`accelerate`, and its report."""

from typing import Any

import attrs
import torch
from transformers import PreTrainedModel

from mirgen.errors import ArgumentError
from mirgen.integrations.torch import Head
from mirgen.integrations.torch.tensors import realign
from mirgen.integrations.transformers import experts, generation
from mirgen.integrations.transformers.probe import CALIBRATION_SHAPE, probe
from mirgen.ops import Execution, Policy
from mirgen.ops.head.calls import place_of
from mirgen.ops.head.planner import check_policy, plan_for


@attrs.frozen
class Decision:
    """What was done with one part of a model: `"experts"` or `"head"`."""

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

    def __str__(self) -> str:
        return f"{self.experts}\n{self.head}"


def accelerate(model: PreTrainedModel, policy: Policy | None = None) -> Report:
    """Put a model's experts, and the head of its `generate`, on mirgen's kernels, in place.

    Args:
        model: In bfloat16, and on its GPU.
        policy: What the head's planner may choose. By default, only what is exact.
    """
    if not isinstance(model, PreTrainedModel):
        kind = type(model).__name__
        raise ArgumentError(f"accelerate: model must be a PreTrainedModel, got {kind}")
    check_policy("accelerate", policy)
    # The head comes first, so that a model whose forward pass fails is left as it was.
    head = Decision("head", *_change_head(model, policy))
    return Report(Decision("experts", *_change_experts(model)), head)


def _change_experts(model: Any) -> tuple[bool, str]:
    layers = {name: each for name, each in model.named_modules() if experts.is_experts(each)}
    if not layers:
        return False, "the model has none that take an experts_implementation"
    # Layers share their setting, so one that is unknown would fall to slow eager code.
    for name, layer in layers.items():
        found = experts.recognise(layer)
        if why := found if isinstance(found, str) else generation.misplaced(layer.down_proj):
            return False, f"{name} ({type(layer).__name__}) cannot change, since {why}"
    for layer in layers.values():
        realign(layer.gate_up_proj)
        realign(layer.down_proj)
        layer.config._experts_implementation = experts.NAME
    kinds = ", ".join(sorted({type(layer).__name__ for layer in layers.values()}))
    return True, f"{len(layers)} layers of {kinds} run on mirgen's kernels, with their own weights"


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
    if hidden is None:
        return False, "the model changes the order of its logits after the head"
    if hidden.dtype != torch.bfloat16:
        return False, f"its input is {hidden.dtype}, and not bfloat16"
    head = Head.from_linear(linear, policy=policy, calibration=hidden if calibrated else None)
    how = f"{head.plan.execution}{', calibrated on random tokens' * calibrated}"
    generation.install(model, head)
    return True, f"{how}, since {plan.reason}"
