"""Fields that change a kernel's speed, and not what it computes."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import attrs

_CANDIDATES = "mirgen_candidates"


def tunable(*candidates: int) -> int:
    """Declare a field whose value `mirgen tune` picks for each card, geometry and kernel.

    Until then, the tunable fields take the first combination of candidates that the rules allow.
    """
    if not candidates or any(type(candidate) is not int for candidate in candidates):
        raise TypeError(
            f"tunable takes one or more integers, as in tunable(128, 256): {candidates}"
        )
    return attrs.field(
        default=candidates[0], metadata={_CANDIDATES: tuple(dict.fromkeys(candidates))}
    )


def candidates_of(field: "attrs.Attribute[Any]") -> tuple[int, ...]:
    """Return a field's candidates: none unless it is tunable."""
    return tuple(field.metadata.get(_CANDIDATES, ()))


def default_by_rules(cls: Any, rules: Sequence[Callable[[Any], bool]]) -> None:
    """Make a spec choose the tunable fields that are left out, as its generated class will."""
    fields = [field for field in attrs.fields(cls) if candidates_of(field)]
    if not fields:
        return
    plain = cls.__init__

    @functools.wraps(plain)
    def initialize(self: object, *arguments: object, **given: object) -> None:
        free = {field.alias: candidates_of(field) for field in fields if field.alias not in given}
        for values in itertools.product(*free.values()):
            plain(self, *arguments, **given, **dict(zip(free, values, strict=True)))
            with contextlib.suppress(ArithmeticError):
                if all(rule(self) for rule in rules):
                    return
        plain(self, *arguments, **given)

    cls.__init__ = initialize
