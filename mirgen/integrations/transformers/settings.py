"""Which settings of `generate` need only the largest logits."""

import copy
import reprlib
from collections.abc import Collection
from typing import Any

import torch
from transformers import (
    MinPLogitsWarper,
    SuppressTokensAtBeginLogitsProcessor,
    SuppressTokensLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from mirgen.ops.head.checks import MAX_K

# In this order, each at most once.
_ALLOWED = (TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper)

# Transformers makes these even for a value that changes nothing.
_IDLE: dict[type, Any] = {
    MinPLogitsWarper: lambda it: it.min_p == 0,
    SuppressTokensLogitsProcessor: lambda it: not len(it.suppress_tokens),
    SuppressTokensAtBeginLogitsProcessor: lambda it: not len(it.begin_suppress_tokens),
}


def needed_logits(processors: Any, config: Any) -> int:
    """Return how many of the largest logits settle the next token, or 0 if it may take all."""
    if config.output_scores or config.output_logits:
        return 0
    acting = [each for each in processors if not (type(each) in _IDLE and _IDLE[type(each)](each))]
    if not config.do_sample:
        return 0 if acting else 1
    found = {type(processor): processor for processor in acting}
    in_order = [kind for kind in _ALLOWED if kind in found] == [*map(type, acting)]
    if not in_order or TopKLogitsWarper not in found:
        return 0
    cut = found[TopKLogitsWarper]
    return int(cut.top_k) if cut.top_k <= MAX_K and cut.filter_value == -torch.inf else 0


def needing_all_logits(model: Any) -> list[str]:
    """Return the model's own settings that keep `generate` on all logits, each as `name=value`.

    Each is tried alone on Transformers' own code, so a setting that is new there is named too.
    """
    own = model.generation_config
    given = {name: getattr(own, name) for name in own.to_diff_dict()}
    defaults = own._get_default_generation_params()

    def needs_all(names: Collection[str]) -> bool:
        config = copy.copy(own)
        for name in (*given, *defaults):
            kept = name in given and name in (*names, "do_sample", "eos_token_id")
            setattr(config, name, given[name] if kept else defaults.get(name))
        try:
            model._prepare_special_tokens(config, device="cpu")
            processors = model._get_logits_processor(
                config, 1, torch.zeros(1, 1, dtype=torch.long), device="cpu", model_kwargs={}
            )
        except (TypeError, ValueError):  # `generate` refuses this value, in its own words.
            return True
        plain = config.get_generation_mode() in ("greedy_search", "sample")
        return not (plain and needed_logits(processors, config))

    if not needs_all(given):
        return []
    return [f"{name}={reprlib.repr(value)}" for name, value in given.items() if needs_all([name])]
