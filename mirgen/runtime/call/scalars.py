"""Checks and converts single values: a family's fields and a call's scalars."""

import functools
import math
import numbers
import operator
import struct
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from mirgen.errors import ArgumentError
from mirgen.runtime.device.tracing import Symbol

Converter: TypeAlias = Callable[[Any], Any]

_INTEGER_RANGES = {
    "dim": (1, 2**63 - 1),
    **{f"i{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{f"u{bits}": (0, 2**bits - 1) for bits in (8, 16, 32, 64)},
}
# Magnitudes strictly between these round to a finite, non-zero number.
_FLOAT_RANGES = {
    "f16": (2.0**-25, 65520.0),
    "bf16": (2.0**-134, 2.0**128 - 2.0**119),
    "f32": (2.0**-150, 2.0**128 - 2.0**103),
    "f64": (0.0, math.inf),
}


class _Bf16(float):
    """`struct` has no bf16, so this is packed as the integer of its bits."""

    def __index__(self) -> int:
        value = float(self)
        if math.isfinite(value) and value:
            # Rounding to f32 first could round twice.
            unit = 2.0 ** (max(math.frexp(value)[1], -125) - 8)
            value = round(value / unit) * unit
        return int.from_bytes(struct.pack("<f", value)[2:], "little")


@functools.lru_cache(4096)
def converter(owner: str, name: str, kind: str) -> Converter:
    """Return a function that gives a plain Python value of `kind`, or refuses."""
    if kind in _INTEGER_RANGES:
        return _integer_converter(owner, name, kind)
    if kind in _FLOAT_RANGES:
        return _float_converter(owner, name, kind)

    def to_bool(value: Any) -> bool:
        if isinstance(value, (bool, getattr(sys.modules.get("numpy"), "bool_", bool))):
            return bool(value)
        raise ArgumentError(f"{owner}: {name} must be True or False, got {value!r}")

    return to_bool


def is_float(kind: str) -> bool:
    """Tell whether a kind of scalar has fractions."""
    return kind in _FLOAT_RANGES


def plain_code(name: str, kind: str) -> str:
    """Return code that tests whether a variable is plainly fine, and needs no converter."""
    if kind in _INTEGER_RANGES:
        low, high = _INTEGER_RANGES[kind]
        return f"type({name}) is int and {low} <= {name} <= {high}"
    if kind in ("f16", "bf16"):
        return "False"
    if kind in _FLOAT_RANGES:
        return f"type({name}) is float and (1e-30 < abs({name}) < 1e30 or {name} == 0.0)"
    return f"type({name}) is bool"


def _is_integer(value: object) -> bool:
    return isinstance(value, (int, numbers.Integral)) and not isinstance(value, bool)


def _integer_converter(owner: str, name: str, kind: str) -> Converter:
    low, high = _INTEGER_RANGES[kind]
    wanted = "a positive integer" if kind == "dim" else f"an integer from {low} to {high} ({kind})"

    def to_int(value: Any) -> Any:
        if type(value) is int and low <= value <= high:
            return value
        if isinstance(value, Symbol):
            return value.through(to_int)
        if _is_integer(value) and low <= (number := operator.index(value)) <= high:
            return number
        huge = kind == "dim" and _is_integer(value) and value > high
        raise ArgumentError(
            f"{owner}: {name} must be {wanted}{' below 2**63' * huge}, got {value!r}"
        )

    return to_int


def _float_converter(owner: str, name: str, kind: str) -> Converter:
    low, high = _FLOAT_RANGES[kind]

    def to_float(value: Any) -> Any:
        if type(value) is not float:
            if isinstance(value, Symbol):
                return value.through(to_float)
            if not is_real(value):
                raise ArgumentError(f"{owner}: {name} must be a number, got {value!r}")
            value = operator.index(value) if _is_integer(value) else float(value)
        size = abs(value)
        if low < size < min(high, sys.float_info.max) or size in (0, math.inf) or size != size:
            return _Bf16(value) if kind == "bf16" else float(value)
        raise ArgumentError(f"{owner}: {name} is outside the range of {kind}, got {value!r}")

    return to_float


def is_real(value: object) -> bool:
    """Tell whether something is a number of any library, and not a bool."""
    bf16 = getattr(sys.modules.get("ml_dtypes"), "bfloat16", float)
    return isinstance(value, (numbers.Real, bf16)) and not isinstance(value, bool)


def choose(owner: str, name: str, value: object, choices: Iterable[object]) -> Any:
    """Return the choice that `value` is. An enum member may be given by its value."""
    if isinstance(value, str) or _is_integer(value):
        for choice in choices:
            if choice == value:
                return choice
    listed = ", ".join(repr(getattr(choice, "value", choice)) for choice in choices)
    raise ArgumentError(f"{owner}: {name} must be one of {listed}, got {value!r}")
