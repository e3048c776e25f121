"""How gate and up are combined."""

from typing import Any, NamedTuple, TypeAlias

import attrs

from mirgen.errors import ArgumentError


@attrs.frozen
class ClampedSilu:
    """`g * sigmoid(alpha * g) * (u + up_shift)`, with g at most `limit` and u within it."""

    alpha: float
    limit: float
    up_shift: float


Fields: TypeAlias = tuple[tuple[str, Any], ...]


class Gate(NamedTuple):
    """An activation, as the fields of a kernel, for rows that are apart or else `interleaved`."""

    fields: Fields
    interleaved: bool = False


def activation_fields(activation: object) -> dict[str, Any]:
    """Return the kernels' fields for an activation, or refuse it."""
    if isinstance(activation, ClampedSilu):
        return {"activation": "clamped_silu", **attrs.asdict(activation)}
    if activation not in ("silu", "gelu_tanh"):
        raise ArgumentError(
            f"Moe: activation must be 'silu', 'gelu_tanh' or a ClampedSilu, got {activation!r}"
        )
    return {"activation": activation}
