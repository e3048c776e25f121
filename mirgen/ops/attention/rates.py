"""How fast each pair of a head turns, from the settings that models publish."""

import math
from collections.abc import Mapping
from typing import Any

from mirgen.errors import ArgumentError
from mirgen.runtime.call import scalars

_ORIGINAL = "original_max_position_embeddings"
_KEYS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", _ORIGINAL),
    "yarn": (
        *("factor", _ORIGINAL, "attention_factor", "beta_fast", "beta_slow"),
        *("mscale", "mscale_all_dim", "truncate"),
    ),
}


def rate_fields(head_dim: int, theta: object, scaling: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the fields of a spec that is `Rotating`, or refuse the settings."""
    if not isinstance(scaling, Mapping | None):
        raise ArgumentError(f"Rotary: scaling must be a mapping or None, got {scaling!r}")
    given = {key: value for key, value in (scaling or {}).items() if value is not None}
    old_name = given.pop("type", "default")
    kind = scalars.choose("Rotary", "rope_type", given.pop("rope_type", old_name), _KEYS)
    base = _positive("theta", given.pop("rope_theta", theta))
    if given.get("partial_rotary_factor") == 1:
        del given["partial_rotary_factor"]
    if unknown := [key for key in given if key not in _KEYS[kind]]:
        raise ArgumentError(f"Rotary: {kind} scaling has no setting {unknown[0]!r}")

    def number(key: str, default: float | None = None) -> float:
        if default is None and key not in given:
            raise ArgumentError(f"Rotary: {kind} scaling needs {key!r}")
        return _positive(key, given.get(key, default))

    fields = {"head_dim": head_dim, "decay": 2 * math.log2(base) / head_dim}
    if kind != "default":
        fields["slowed"] = 1 / number("factor")
    if kind == "llama3":
        low, high = number("low_freq_factor"), number("high_freq_factor")
        if high < low:
            raise ArgumentError(f"Rotary: high_freq_factor={high} is below low_freq_factor={low}")
        width = max(high - low, 1e-9)
        fields["kept_base"] = -low / width
        fields["kept_by_rate"] = number(_ORIGINAL) / (2 * math.pi * width)
    if kind == "yarn":
        if base == 1:
            raise ArgumentError("Rotary: yarn scaling needs a theta other than 1")
        low, high = (
            head_dim * math.log(number(_ORIGINAL) / (2 * math.pi * turns), base) / 2
            for turns in (number("beta_fast", 32), number("beta_slow", 1))
        )
        if scalars.converter("Rotary", "truncate", "bool")(given.get("truncate", True)):
            low, high = math.floor(low), math.ceil(high)
        low, high = max(low, 0), min(high, head_dim - 1)
        width = high - low or 0.001
        fields["kept_base"], fields["kept_by_pair"] = 1 + low / width, -1 / width
        growth = 0.1 * max(0.0, math.log(number("factor")))
        usual = 1 + growth
        if given.get("mscale") and given.get("mscale_all_dim"):
            usual = (1 + growth * number("mscale")) / (1 + growth * number("mscale_all_dim"))
        fields["magnitude"] = number("attention_factor", usual)
    return fields


def _positive(name: str, value: object) -> float:
    number: float = scalars.converter("Rotary", name, "f64")(value)
    if not 0 < number < math.inf:
        raise ArgumentError(f"Rotary: {name} must be positive and finite, got {value!r}")
    return number
