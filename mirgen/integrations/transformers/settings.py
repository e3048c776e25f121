"""Which settings of `generate` need only the largest logits."""

import copy
import reprlib
from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    SuppressTokensAtBeginLogitsProcessor,
    SuppressTokensLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from mirgen.ops.head.checks import MAX_K

# In this order, each at most once, after any repetition penalty.
_ALLOWED = (TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper, MinPLogitsWarper)

_NO_ID = 2**30

# Transformers makes these even for a value that changes nothing.
_IDLE: dict[type, Any] = {
    MinPLogitsWarper: lambda it: it.min_p == 0,
    SuppressTokensLogitsProcessor: lambda it: not len(it.suppress_tokens),
    SuppressTokensAtBeginLogitsProcessor: lambda it: not len(it.begin_suppress_tokens),
}


class Need(NamedTuple):
    """The `k` largest scores settle the next token. They come after `penalty`, if any."""

    k: int
    penalty: Any

    def history(self, ids: torch.Tensor) -> torch.Tensor:
        """Put an id outside the vocabulary where the penalty ignores one, as it may padding."""
        if (ignored := self.penalty.prompt_ignore_length) is None:
            return ids
        if isinstance(ignored, torch.Tensor):
            ignored = ignored.to(ids.device)[:, None]
        return ids.masked_fill(torch.arange(ids.shape[1], device=ids.device) < ignored, _NO_ID)


def needed_logits(processors: Any, config: Any) -> Need | None:
    """Return which logits settle the next token, or None if it may take all."""
    if config.output_scores or config.output_logits:
        return None
    acting = [each for each in processors if not (type(each) in _IDLE and _IDLE[type(each)](each))]
    leads = acting and type(acting[0]) is RepetitionPenaltyLogitsProcessor
    penalty = acting.pop(0) if leads else None
    if not config.do_sample:
        return None if acting else Need(1, penalty)
    found = {type(processor): processor for processor in acting}
    in_order = [kind for kind in _ALLOWED if kind in found] == [*map(type, acting)]
    if not in_order or TopKLogitsWarper not in found:
        return None
    cut = found[TopKLogitsWarper]
    fits = cut.top_k <= MAX_K and cut.filter_value == -torch.inf
    return Need(int(cut.top_k), penalty) if fits else None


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
