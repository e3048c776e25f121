"""Lets `generate` take a head's top k in place of all its logits, where nothing can tell.

The head then gives -inf for every other id, and Transformers' own processors and sampling run on
that unchanged.
"""

import functools
import threading
from typing import Any

import torch
from transformers import (
    GenerationMixin,
    LogitsProcessorList,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from mirgen.integrations.torch.head import Head
from mirgen.ops.head.calls import MAX_K
from mirgen.runtime.device.backend import EMULATOR

# In this order, each at most once.
_ALLOWED = (TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper)

_RUNNING = threading.local()


class _Widening(LogitsProcessorList):
    """Ends a step's top-k path, so that a streamer that calls the model gets all its logits."""

    def __init__(self, head: Head, processors: Any) -> None:
        super().__init__(processors)
        self._head = head

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        self._head._narrow(0)
        return super().__call__(*arguments, **keywords)


def needed_logits(processors: Any, config: Any) -> int:
    """Return how many of the largest logits settle the next token, or 0 if it may take all."""
    if config.output_scores or config.output_logits:
        return 0
    if not config.do_sample:
        return 0 if processors else 1
    found = {type(processor): processor for processor in processors}
    in_order = [kind for kind in _ALLOWED if kind in found] == [*map(type, processors)]
    if not in_order or TopKLogitsWarper not in found:
        return 0
    cut = found[TopKLogitsWarper]
    return int(cut.top_k) if cut.top_k <= MAX_K and cut.filter_value == -torch.inf else 0


def obstacle(model: Any) -> str:
    """Return why the model's head, as it is now, cannot take the top-k path."""
    head = model.get_output_embeddings()
    if type(head) not in (torch.nn.Linear, Head):
        return f"it is a {type(head).__name__}, and not a plain nn.Linear"
    if hasattr(head.weight, "__tensor_flatten__"):
        return "its weight is not a plain tensor"
    if _is_hooked(head) or _is_hooked(model):
        return "a hook may read or change its logits"
    if (dtype := head.weight.dtype) != torch.bfloat16:
        return f"its weight is {dtype}, and not bfloat16"
    return misplaced(head.weight)


def _is_hooked(module: Any) -> bool:
    """Compiling a module's `forward` changes nothing, but any other wrapper may."""
    own = vars(module).get("forward")
    own = getattr(own, "_torchdynamo_orig_callable", own)
    wrapped = own is not None and getattr(own, "__func__", None) is not type(module).forward
    return bool(wrapped or module._forward_hooks or torch.nn.modules.module._global_forward_hooks)


def misplaced(weight: torch.Tensor) -> str:
    """Return why no kernel can run where a weight is."""
    if weight.device.type == ("cpu" if EMULATOR.get() else "cuda"):
        return ""
    return f"it is on the {weight.device.type} device: move the model to a GPU first"


def can_install(model: Any) -> bool:
    """Tell whether the model generates through the loop that is known here."""
    return getattr(_base(model), "_sample", None) is getattr(GenerationMixin, "_sample", False)


def install(model: Any, head: Head) -> None:
    """Swap in the head. The model keeps its class's name, so it saves as it did."""
    model.set_output_embeddings(head)
    model._mirgen_head_options = head._prepared.options
    model.__class__ = _subclass(_base(model))


def _base(model: Any) -> Any:
    return getattr(type(model), "_mirgen_base", type(model))


def _current_head(model: Any) -> Any:
    head = model.get_output_embeddings()
    if not isinstance(head, Head):
        # Resizing the vocabulary makes a new layer.
        model.set_output_embeddings(head := Head.from_linear(head, **model._mirgen_head_options))
    return head


@functools.cache
def _subclass(base: Any) -> type:
    @functools.wraps(base._sample)
    def sample(model: Any, input_ids: Any, logits_processor: Any, **keywords: Any) -> Any:
        k = needed_logits(logits_processor, keywords["generation_config"])
        outer, _RUNNING.step = getattr(_RUNNING, "step", None), None
        try:
            # A new model of this class has not been through `accelerate`.
            if not k or "_mirgen_head_options" not in vars(model) or obstacle(model):
                return base._sample(model, input_ids, logits_processor, **keywords)
            head = _current_head(model)
            _RUNNING.step = model, functools.partial(head._narrow, k)
            with head._narrowed(0):
                processors = _Widening(head, logits_processor)
                return base._sample(model, input_ids, processors, **keywords)
        finally:
            _RUNNING.step = outer

    @functools.wraps(base.prepare_inputs_for_generation)
    def prepare_inputs(model: Any, *arguments: Any, **keywords: Any) -> Any:
        inputs = base.prepare_inputs_for_generation(model, *arguments, **keywords)
        if (step := getattr(_RUNNING, "step", None)) and step[0] is model:
            step[1]()
        return inputs

    members = {
        "__module__": base.__module__,
        "__qualname__": base.__qualname__,
        "__reduce_ex__": lambda model, _: (_blank, (base,), model.__getstate__()),
        "_mirgen_base": base,
        "_sample": sample,
        "prepare_inputs_for_generation": prepare_inputs,
    }
    return type(base.__name__, (base,), members)


def _blank(base: type) -> object:
    return object.__new__(_subclass(base))
