"""Transformers' names for a checkpoint's tensors, by its own rules for each architecture."""

import copy
import re
from typing import Any

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    dot_natural_key,
    rename_source_key,
)


class Naming:
    """The rules of one model.

    Attributes:
        wanted: The model's tensors as it was built, with no memory.
    """

    def __init__(self, model: Any) -> None:
        self._model, self.wanted = model, model.state_dict()
        rules = get_model_conversion_mapping(model)
        self._renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
        self._converters = [rule for rule in rules if isinstance(rule, WeightConverter)]
        precise = model._get_dtype_plan(model.config.dtype)
        self._precise = [name.replace("*", ".*") for name in precise]

    def target(self, name: str) -> tuple[str, str | None]:
        """Return a tensor's name in the model, and the pattern of the converter that it needs."""
        prefix = self._model.base_model_prefix
        found = rename_source_key(name, self._renamings, self._converters, prefix, self.wanted)
        return (name, None) if found[0] not in self.wanted and name in self.wanted else found

    def dtype(self, target: str) -> torch.dtype:
        """Some models keep a few tensors in f32."""
        dtype = self.wanted[target].dtype
        is_precise = any(re.search(pattern, target) for pattern in self._precise)
        return torch.float32 if is_precise and dtype.is_floating_point else dtype

    def is_spare(self, target: str) -> bool:
        """Tell whether checkpoints are known to have a tensor that the model does without."""
        own = self._model._keys_to_ignore_on_load_unexpected or ()
        patterns = (*own, r"rotary_emb\.inv_freq", r"(^|\.)position_ids$")
        return any(re.search(pattern, target) for pattern in patterns)

    def convert(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Run the converter that merges, splits or permutes the tensors of one target."""
        converter = None
        for name in sorted(tensors, key=dot_natural_key):
            target, pattern = self.target(name)
            converter = converter or copy.deepcopy(
                next(rule for rule in self._converters if pattern in rule.source_patterns)
            )
            converter.add_tensor(target, name, pattern, tensors.pop(name))
        assert converter
        made = converter.convert(target, model=self._model, config=self._model.config)
        return {name: own[0] if isinstance(own, list) else own for name, own in made.items()}
