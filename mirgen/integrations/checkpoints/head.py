"""Settles the scale and softcap of a checkpoint's head, or refuses a head that needs more.

Transformers' code for the model decides, where it can be run. Elsewhere, `architectures` says which
keys that code reads.
"""

import importlib
import math
import re
from collections.abc import Mapping
from typing import Any

from mirgen.errors import FileError
from mirgen.integrations.checkpoints import architectures
from mirgen.integrations.checkpoints.architectures import Rule
from mirgen.integrations.checkpoints.config import Config, transformers
from mirgen.integrations.checkpoints.layers import Layers

_MULTIPLIERS = ("logit_scale", "lm_head_multiplier", "output_multiplier")
_SOFTCAPS = ("final_logit_softcapping", "logits_soft_cap", "output_logit_soft_cap")
_NORMALIZING = re.compile("norm.*head$|head_?norm$|normalize.*(logit|output_emb)")
_SCALING = re.compile("logit|soft_?cap|mup|dim_model_base|(lm_head|output|unembed).*(scal|mult)")
_ELSEWHERE = re.compile("att(n|ention)|router|to_keep|return|embeddings?_|input|fp32|loss")

_VOUCH = (
    "If its logits are a plain product of the head's weight, pass logit_scale=, and any softcap="
)


def scaling(config: Config, layers: Layers, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return `logit_scale` and `softcap`, but for those that the caller has `given`."""
    if extras := layers.head_extras:
        layers.check_sizes(layers.head)  # A format that is not read is the better reason.
        raise _not_plain(layers, f"it also has {extras[0]}")
    foreign = own_code(config)
    if not foreign and (found := _try(config, layers)):
        return found
    kind = _deciding_kind(config)
    if kind in architectures.OTHER:
        raise _not_plain(layers, f"{kind} models compute more")
    rule = None if foreign or not config.kind else architectures.rule_of(kind)
    if rule is None:
        if normalizing := _keys(config, _NORMALIZING):
            raise _not_plain(layers, f"its config sets {normalizing[0]}")
        if "logit_scale" not in given and (doubt := foreign or _doubt(config, kind)):
            raise FileError(f"the head of {layers.model} is not known, since {doubt}. {_VOUCH}")
        rule = _usual_keys(config, kind)
    parts = {"logit_scale": rule.logit_scale, "softcap": rule.softcap}
    return {name: part(_Keys(config, name)) for name, part in parts.items() if name not in given}


def _not_plain(layers: Layers, why: str) -> FileError:
    return FileError(
        f"the head of {layers.model} is not a plain product of the last hidden state and one "
        f"matrix: {why}. Checkpoint.weight reads the matrix"
    )


def _try(config: Config, layers: Layers) -> dict[str, Any] | None:
    if config.parsed is None:
        return None
    try:
        trial = importlib.import_module("mirgen.integrations.checkpoints.trial")
    except ImportError:
        return None
    if (found := trial.measure(config.parsed)) is None:
        return None
    if isinstance(found, trial.Other):
        for name in (*_MULTIPLIERS, *_SOFTCAPS, "logits_scaling"):
            config.positive(name, config.stated(name))
        raise _not_plain(layers, f"Transformers' {found.model} computes something else")
    if layers.head_bias and not found.takes_bias:
        raise _not_plain(layers, f"{layers.head_bias} is not added to the product as it is")
    if found.layer != layers.head and layers.has(f"{found.layer}.weight"):
        raise FileError(
            f"Transformers takes {found.layer} for the head of {layers.model}, and not "
            f"{layers.head}. Read it with Checkpoint.weight"
        )
    return {"logit_scale": found.logit_scale, "softcap": found.softcap}


def own_code(config: Config) -> str:
    """Name a model class that comes with the checkpoint, unless Transformers has taken it in."""
    for level in config.levels:
        classes = level.get("auto_map")
        for auto, name in classes.items() if isinstance(classes, dict) else ():
            kind = architectures.kind_of(str(name))
            if auto.startswith("AutoModel") and (not kind or kind != level.get("model_type")):
                return f"it has its own code, {name}, which is never run"
    return ""


def _deciding_kind(config: Config) -> str | None:
    """Return the type of the model that computes the logits, as far as the file shows it."""
    if config.kind and config.kind not in architectures.DELEGATING:
        return config.kind
    if isinstance(inner := config.levels[-1].get("model_type"), str):
        return inner
    names = config.stated("architectures")
    return architectures.kind_of(str(names[0])) if isinstance(names, list) and names else None


def _doubt(config: Config, kind: str | None) -> str:
    """Return why the usual keys may not be all that an unlisted model reads."""
    if config.kind and transformers():
        if not config.has_defaults:
            return f"this Transformers has no model_type {config.kind}: a newer one may"
        return f"Transformers' code for {kind} could not be tried, which needs PyTorch"
    # `save_pretrained` leaves no key of the outermost config out.
    whole = config.states("transformers_version") and len(config.levels) == 1
    whole |= all(any(map(config.states, names)) for names in (_MULTIPLIERS, _SOFTCAPS))
    if kind in architectures.UNSURE or (config.kind and not whole):
        return f"only Transformers knows {kind} models: install mirgen's `transformers` extra"
    known = (*_MULTIPLIERS, *_SOFTCAPS, "logits_scaling")
    if unknown := [name for name in _keys(config, _SCALING) if name not in known]:
        return f"its config sets {unknown[0]}, which may scale the logits"
    return ""


def _keys(config: Config, pattern: re.Pattern[str]) -> list[str]:
    """Return the keys of this pattern whose values may have an effect."""
    pairs = (pair for level in config.levels for pair in level.items())
    acting = (n for n, v in pairs if v is True or (type(v) in (int, float) and v not in (0, 1)))
    return [name for name in acting if pattern.search(name) and not _ELSEWHERE.search(name)]


def _usual_keys(config: Config, kind: str | None) -> Rule:
    """Read the keys that most models use. A type that is only hinted at adds its own."""
    hinted = architectures.RULES.get(kind or "")

    def logit_scale(keys: architectures.Keys) -> float:
        if hinted and hinted.logit_scale is not Rule().logit_scale:
            return hinted.logit_scale(keys)
        if keys.optional("logits_scaling") not in (None, 1):
            raise FileError(
                f"{config.name} has logits_scaling, which some models divide by and others "
                "multiply by: pass logit_scale="
            )
        return math.prod(keys.optional(name) or 1 for name in _MULTIPLIERS)

    def softcap(keys: architectures.Keys) -> float | None:
        stated = next(filter(None, map(keys.optional, _SOFTCAPS)), None)
        return stated or (hinted.softcap(keys) if hinted else None)

    return Rule(logit_scale, softcap)


class _Keys:
    """The config's values, for working out one argument of the head."""

    def __init__(self, config: Config, argument: str) -> None:
        self._config, self._argument = config, argument

    def optional(self, name: str) -> Any:
        return self._config.positive(name, self._config.get(name))

    def needed(self, name: str) -> Any:
        config = self._config
        if not (config.states(name) or config.has_defaults):
            remedy = "install transformers" if config.kind else "give it a model_type"
            raise FileError(
                f"{config.name} leaves out {name}, whose default only Transformers has: {remedy}, "
                f"or pass {self._argument}="
            )
        return self.optional(name)

    def flag(self, name: str) -> Any:
        return self._config.stated(name)
