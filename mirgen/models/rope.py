"""Reads a config's rotary embedding, in its old spelling and its new."""

from typing import Any

from mirgen.models.architecture import Rope
from mirgen.models.settings import Settings

FULL, SLIDING = "full_attention", "sliding_attention"

_ORIGINAL = "original_max_position_embeddings"
_NEEDED = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
    "yarn": (),
}
# For Transformers, a 0 in one of these is as if it were absent.
_OF_YARN = ("beta_fast", "beta_slow", "mscale", "mscale_all_dim")


def one_rope(config: Settings) -> dict[str, Rope]:
    """Return the one that both types of layer share."""
    own = config.inner("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
    for kind in (FULL, SLIDING):
        own.require(kind)
    if config.get(_ORIGINAL) is not None:
        own = Settings({**own.stated, _ORIGINAL: config.get(_ORIGINAL)}, {}, config.where)
    return dict.fromkeys((FULL, SLIDING), _rope(config, own, "rope_theta", own))


def two_ropes(config: Settings) -> dict[str, Rope]:
    """Return one for each type of layer. The old spelling scales only that of full attention."""
    both = config.inner("rope_parameters")
    full = both.inner(FULL)
    if config.get("rope_scaling"):
        full = config.inner("rope_scaling").over(full.stated)
    return {
        FULL: _rope(config, full, "rope_theta", both),
        SLIDING: _rope(config, both.inner(SLIDING), "rope_local_base_freq", both),
    }


def reach(rope: Rope) -> int:
    """Return the context that YaRN stretches a model to. Its users leave the config's as it is."""
    scaling = dict(rope.scaling)
    return int(scaling["factor"] * scaling[_ORIGINAL]) if scaling.get("rope_type") == "yarn" else 0


def _rope(config: Settings, own: Settings, theta_key: str, outer: Settings) -> Rope:
    """Keep only the keys that Transformers reads for the type."""
    for level in (config, own):
        level.require("partial_rotary_factor", 1)
    theta = own.number("rope_theta") if own.get("rope_theta") else config.number(theta_key)
    key = own.spelling("rope_type", "type")
    kind = "default" if own.get(key) is None else own.choice(key, _NEEDED)
    if kind == "default":
        return Rope(theta)
    scaling: dict[str, Any] = {"rope_type": kind} | {key: own.number(key) for key in _NEEDED[kind]}
    context = config.count("max_position_embeddings")
    if kind != "linear":
        scaling[_ORIGINAL] = own.count(_ORIGINAL, context)
    if kind == "yarn":
        scaling["factor"] = own.number("factor", context / scaling[_ORIGINAL])
        scaling |= {key: own.number(key) for key in _OF_YARN if own.get(key)}
        if own.get("attention_factor") is not None:
            scaling["attention_factor"] = own.number("attention_factor")
        scaling["truncate"] = outer.over({"truncate": True}).flag("truncate")
    return Rope(theta, tuple(scaling.items()))
