"""Tells whether a model, as it is now, computes just what its config says.

It is held to a model that Transformers builds from that config, with no memory.
"""

import copy
import functools
import sys
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any, NamedTuple

import torch
import transformers
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from mirgen.errors import FileError
from mirgen.integrations.torch.head import Head
from mirgen.integrations.torch.quantized import QuantizedExperts, QuantizedLinear
from mirgen.integrations.torch.table import QuantizedTable
from mirgen.integrations.transformers import experts, hooks
from mirgen.models.architecture import Architecture
from mirgen.models.architectures import KINDS, describe

_FOR_IMAGES = ("model.vision_tower", "model.multi_modal_projector")
_NOISES = ("attention_dropout", "jitter_noise")
_IDLE = {*_NOISES, "training", "padding_idx", "max_seq_len_cached", "original_max_seq_len"}
_OF_A_CALL = ("__call__", "_call_impl", "forward", "_apply_gate", "_norm")
_OF_GENERATE = ("prepare_inputs_for_generation", "_prefill", "_update_model_kwargs_for_generation")
_FUNCTIONS = (
    "apply_rotary_pos_emb",
    "rotate_half",
    "repeat_kv",
    "eager_attention_forward",
    "create_causal_mask",
    "create_sliding_window_causal_mask",
)
# Where `kernels` is installed, it wraps some of Transformers' code.
_TRUSTED = ("transformers", "kernels", "torch", "mirgen")
_ATTENTIONS = ("eager", "sdpa", "flex_attention", "flash_attention_2", "flash_attention_3")


class _Expected(NamedTuple):
    """A module as it is built. Any of `ours` may take its place.

    Attributes:
        functions: Those that it holds, as `_essence` gives them.
        shares_config: It reads the model's config, or that of its text part, as it runs.
    """

    kind: type
    ours: tuple[type, ...]
    numbers: dict[str, Any]
    buffers: dict[str, torch.Tensor]
    functions: dict[str, Any]
    shares_config: bool


class Blueprint:
    """The modules of an architecture, by their names."""

    def __init__(self, architecture: Architecture, config: Any) -> None:
        self.architecture, config = architecture, copy.deepcopy(config)
        config._attn_implementation = config._experts_implementation = "eager"
        with torch.device("meta"):
            model = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)](config)
        self.kind = type(model)
        self._modules = {
            name: self._expected(name, module, _configs(model))
            for name, module in model.named_modules(remove_duplicate=False)
            if name and not name.startswith(_FOR_IMAGES)
        }

    def _expected(self, name: str, module: Any, configs: set[int]) -> _Expected:
        ours: tuple[type, ...] = ()
        buffers, shares_config = {}, id(vars(module).get("config")) in configs
        if isinstance(module, torch.nn.Linear):
            ours = QuantizedLinear, Head
        elif experts.is_experts(module):
            ours = (QuantizedExperts,)
        elif isinstance(module, torch.nn.Embedding):
            ours = (QuantizedTable,)
            scale = torch.tensor(self.architecture.embedding_scale, device="cpu")
            buffers = dict.fromkeys(module._buffers, scale)
        elif name.endswith("rotary_emb"):
            with torch.device("cpu"):
                module = type(module)(module.config)
            buffers = {key: own for key, own in module._buffers.items() if "original" not in key}
        own = {} if isinstance(module, transformers.PreTrainedModel) else vars(module)
        own = {key: value for key, value in own.items() if key[0] != "_" and key not in _IDLE}
        numbers = {key: value for key, value in own.items() if _is_plain(value)}
        functions = {key: _essence(value) for key, value in own.items() if callable(value)}
        return _Expected(type(module), ours, numbers, buffers, functions, shares_config)

    def difference(self, model: Any, base: type, modules: dict[str, Any]) -> str:
        """Return how a model, whose class was `base`, may compute something else."""
        if base is not self.kind:
            return f"it is a {base.__name__} of {base.__module__}, and not Transformers' own"
        if why := _added_code("the model", model) or _patched(model, base, self._kinds):
            return why
        configs = _configs(model)
        for name, expected in self._modules.items():
            if (module := modules.get(name)) is None:
                if isinstance(modules.get(name.rpartition(".")[0]), QuantizedExperts):
                    continue
                return f"it has no {name}"
            if why := _added_code(name, module) or _changed(name, module, expected, configs):
                return why
        return ""

    @functools.cached_property
    def _kinds(self) -> set[type]:
        kinds = (kind for own in self._modules.values() for kind in (own.kind, *own.ours))
        return {self.kind, *kinds}


def architecture_of(model: Any) -> Architecture | str:
    """Return what a model's config describes, or why the decoder cannot run that."""
    config, kind = model.config, model.config.model_type
    if kind not in KINDS or type(config) is not transformers.CONFIG_MAPPING[kind]:
        return f"it does not run {kind or type(config).__name__} models of this class"
    values = config.to_dict()
    if kind == "mistral":  # Its class never reads them.
        values.pop("layer_types", None)
    try:
        return describe(values, "the model's config")
    except FileError as error:
        return str(error)


def _added_code(name: str, module: Any) -> str:
    own = vars(module)
    if hooks.has_users_hook(module):
        return f"{name} has a hook"
    for method in (*_OF_A_CALL, *_OF_GENERATE):
        if method in own and not hooks.is_own(module, method):
            return f"the {method} of {name} has been wrapped or replaced"
    if own["training"] and (noise := next(filter(own.get, _NOISES), None)):
        return f"{name} is in training, with {noise}"
    return ""


def _configs(model: Any) -> set[int]:
    return {id(model.config), id(model.config.get_text_config())}


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, int | float | str | Real)


def _essence(function: Any) -> Any:
    """Return what is equal for the functions of two modules that were built alike."""
    if isinstance(function, functools.partial):
        return _essence(function.func), function.args, function.keywords
    return getattr(function, "__code__", function)


def _changed(name: str, module: Any, expected: _Expected, configs: set[int]) -> str:
    if (kind := type(module)) in expected.ours:
        return ""
    if kind is not expected.kind:
        wanted = expected.kind.__name__
        return f"{name} is a {kind.__name__} of {kind.__module__}, and not a plain {wanted}"
    own = vars(module)
    if expected.shares_config and id(own.get("config")) not in configs:
        return f"{name}.config is another object than the model's config"
    for key, value in expected.numbers.items():
        if (found := own.get(key)) is not value and not (_is_plain(found) and found == value):
            return f"{name}.{key} is {found!r}, and the config makes it {value!r}"
    for key, value in expected.functions.items():
        if _essence(own.get(key)) != value:
            return f"{name}.{key} has been wrapped or replaced"
    for key, value in expected.buffers.items():
        if not _is_rounding_of(module._buffers.get(key), value):
            return f"{name}.{key} is not what the config makes it"
    return ""


def _is_rounding_of(found: Any, exact: torch.Tensor) -> bool:
    """Casting a model rounds its buffers too."""
    if found is None or found.is_meta or found.shape != exact.shape:
        return False
    steps = torch.finfo(found.dtype)
    return bool(
        torch.allclose(found.cpu().float(), exact, max(steps.eps, 1e-5), steps.tiny * steps.eps)
    )


def _patched(model: Any, base: type, kinds: Iterable[type]) -> str:
    """Look for code that someone has put into Transformers' own classes and tables."""
    config = model.config.get_text_config()
    if (attention := config._attn_implementation or "eager") not in _ATTENTIONS:
        return f"its attention implementation, {attention}, is unknown"
    for name, function in _code(base, kinds, config):
        while function is not None:
            home = getattr(function, "__globals__", {}).get("__name__", type(function).__module__)
            if home.partition(".")[0] not in _TRUSTED:
                return f"{name} has been wrapped or replaced"
            function = getattr(function, "__wrapped__", None)
    return ""


def _code(base: type, kinds: Iterable[type], config: Any) -> Iterator[tuple[str, Any]]:
    for kind in kinds:
        for method in _OF_A_CALL:
            yield f"{kind.__name__}.{method}", getattr(kind, method, None)
    for method in _OF_GENERATE:
        yield f"{base.__name__}.{method}", getattr(base, method)
    for name in _FUNCTIONS:
        yield name, getattr(sys.modules[base.__module__], name, None)
    for table, name in (
        (ALL_ATTENTION_FUNCTIONS, config._attn_implementation),
        (ALL_EXPERTS_FUNCTIONS, config._experts_implementation),
    ):
        yield f"the implementation {name}", table.get(name)
