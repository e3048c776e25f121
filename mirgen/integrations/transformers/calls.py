"""Which calls of `generate` the decoder takes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import is_in_torch_dispatch_mode
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from mirgen.errors import ArgumentError
from mirgen.models.architecture import Architecture
from mirgen.models.engine import MAX_BATCH

# The rest act through processors of logits and stopping criteria, which are called as they are.
_SETTINGS = {
    "num_beams": (1,),
    "prompt_lookup_num_tokens": (),
    "assistant_early_exit": (),
    "is_assistant": (False,),
    "use_cache": (True,),
    "cache_implementation": ("dynamic", "hybrid"),
    "output_attentions": (False,),
    "output_hidden_states": (False,),
}
_CACHE_NAMES = ("cache", "past_key_values")
_INPUTS = {*_CACHE_NAMES, "attention_mask", "position_ids", "use_cache", "tokenizer"}


class Call(NamedTuple):
    """The prompts of a call.

    Attributes:
        ids: [rows, length], with the padding.
        padding: How many of each row's first ids are masked.
        past: How many of them are in the cache.
        cache_name: What this release of Transformers calls it.
    """

    ids: torch.Tensor
    padding: list[int]
    past: int
    cache: Any
    cache_name: str
    returns_cache: bool


def unlisted_setting(config: Any) -> str:
    """Return a setting of a `GenerationConfig` that the decoder lacks, as `name=value`."""
    for name, harmless in _SETTINGS.items():
        if (value := getattr(config, name, None)) not in (None, *harmless):
            return f"{name}={value!r}"
    return ""


def check_settings(model: Any, config: Any, inputs: Mapping[str, Any]) -> None:
    """Raise an `ArgumentError` with the reason, for what can be told without the tensors."""
    if setting := unlisted_setting(config):
        raise ArgumentError(f"it has {setting}")
    for name, value in inputs.items():
        # Gemma's processor marks the tokens that are text.
        is_text = name == "token_type_ids" and torch.is_tensor(value) and not value.any()
        is_empty = value is None or (isinstance(value, dict) and not value)
        # Others, such as `is_causal`, act when they are False.
        is_off = value is False and (name == "synced_gpus" or name.startswith("output_"))
        keeps_last = name == "logits_to_keep" and isinstance(value, int)
        if not (name in _INPUTS or is_text or is_empty or is_off or keeps_last):
            raise ArgumentError(f"it has {name}")
    device = model.device.type
    if torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) != model.dtype:
        raise ArgumentError("it runs under autocast, to another dtype than the model's")
    if is_in_torch_dispatch_mode():
        raise ArgumentError("it runs under a TorchDispatchMode")


def read_call(
    model: Any, architecture: Architecture, ids: Any, config: Any, inputs: Mapping[str, Any]
) -> Call:
    """Return the prompts, or refuse them in the same way."""
    if ids.device != model.device or ids.dtype not in (torch.int32, torch.int64):
        raise ArgumentError(f"its ids are {ids.dtype} on {ids.device}")
    if ids.dim() != 2 or not ids.numel() or len(ids) > MAX_BATCH:
        raise ArgumentError(f"its ids are {list(ids.shape)}, and not 1 to {MAX_BATCH} rows")
    own = ids.cpu()
    if own.min() < 0 or own.max() >= architecture.vocabulary:
        raise ArgumentError("it has an id outside the vocabulary")
    name = next((name for name in _CACHE_NAMES if name in inputs), _CACHE_NAMES[0])
    past = _check_cache(cache := inputs.get(name), architecture, model, len(ids))
    mask, positions = inputs.get("attention_mask"), inputs.get("position_ids")
    masked = getattr(config, "_mask_length", -1) if mask is None else mask.shape[-1]
    if past >= ids.shape[1] or (past and masked != ids.shape[1]):
        raise ArgumentError("its ids do not go on from those of its cache, which they must repeat")
    padding = _padding(own, mask, positions)
    is_returned = config.return_dict_in_generate or getattr(cache, "_is_user_defined", False)
    return Call(ids, padding, past, cache, name, bool(is_returned))


def _padding(ids: torch.Tensor, mask: Any, positions: Any) -> list[int]:
    mask = torch.ones_like(ids) if mask is None else mask.cpu()
    if mask.shape != ids.shape:
        raise ArgumentError("its attention_mask has another shape than its ids")
    padding = (mask == 0).sum(1)
    expected = torch.arange(ids.shape[1], device="cpu") - padding[:, None]
    if not (mask == (expected >= 0)).all() or not mask[:, -1].all():
        raise ArgumentError("its attention_mask is not that of padding on the left")
    if positions is None or positions.shape not in (ids.shape, ids[:1].shape):
        raise ArgumentError("its position_ids have another shape than its ids")
    if ((positions.cpu() != expected) & (expected >= 0)).any():
        raise ArgumentError("its position_ids do not count from 0")
    counts: list[int] = padding.tolist()
    return counts


def _check_cache(cache: Any, architecture: Architecture, model: Any, rows: int) -> int:
    """Return how many tokens it has."""
    if type(cache) is not DynamicCache or cache.offloading or "update" in vars(cache):
        raise ArgumentError(f"its cache is a {type(cache).__name__}, and not a plain DynamicCache")
    past = int(cache.get_seq_length())
    if len(cache.layers) != len(architecture.blocks) and (
        past or cache.layer_class_to_replicate is not DynamicLayer
    ):
        raise ArgumentError("its cache has other layers than the model")
    for number, (layer, block) in enumerate(zip(cache.layers, architecture.blocks, strict=False)):
        window = layer.sliding_window if type(layer) is DynamicSlidingWindowLayer else None
        fits = window == block.window if window else type(layer) is DynamicLayer
        fits &= layer.get_seq_length() == past and not getattr(layer, "record_past", False)
        if fits and past:
            held = min(past, window - 1) if window else past
            shape = rows, architecture.kv_heads, held, architecture.head_dim
            layouts = {(own.shape, own.dtype, own.device) for own in (layer.keys, layer.values)}
            fits = layouts == {(shape, model.dtype, model.device)}
        if not fits:
            raise ArgumentError(f"layer {number} of its cache is not what the model would make")
    return past
