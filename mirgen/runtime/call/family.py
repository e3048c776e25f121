"""The base of every generated family: one geometry, checked once and then immutable."""

import contextlib
import enum
import functools
import itertools
from collections.abc import Iterator
from typing import Any, ClassVar, Self, TypeAlias, TypeVar, overload

from mirgen.errors import ArgumentError
from mirgen.runtime import profile
from mirgen.runtime.call import scalars
from mirgen.runtime.call.checker import refuse_missing_arguments
from mirgen.runtime.call.shapes import broken_rule
from mirgen.runtime.jit.source import Source

Constants: TypeAlias = dict[str, int | enum.Enum]

FamilyT = TypeVar("FamilyT", bound="Family")
_Enum = TypeVar("_Enum", bound=enum.Enum)


class Family:
    """Kernels that share their fields. Families with equal fields are equal."""

    _name: ClassVar[str]
    _source: ClassVar[Source]
    _fields: ClassVar[tuple[str, ...]] = ()
    _kernel_names: ClassVar[tuple[str, ...]]
    _tunables: ClassVar[tuple[tuple[str, tuple[int, ...]], ...]] = ()
    _trials: ClassVar[str] = ""
    _pinned: frozenset[str] = frozenset()
    """The tunable fields that were given. With any, no profile applies."""
    _sealed = False
    _rules_kept = 0

    def __init_subclass__(cls) -> None:
        if "_fields" in cls.__dict__:
            cls._name = cls.__name__
            refuse_missing_arguments(cls.__init__)

    @classmethod
    def examples(cls) -> dict[str, Self]:
        """Return the spec's example geometries, by name."""
        return {}

    def candidates(self) -> list[Self]:
        """Return this geometry with each combination of tunable values that the rules allow."""
        allowed = []
        for values in self._combinations():
            with contextlib.suppress(ArgumentError):
                allowed.append(self._variant(**values))
        return allowed

    def _combinations(self) -> Iterator[dict[str, int]]:
        free = {name: values for name, values in self._tunables if name not in self._pinned}
        return (dict(zip(free, v, strict=True)) for v in itertools.product(*free.values()))

    def _variant(self, **values: int) -> Self:
        """Return this geometry with some tunable fields pinned."""
        return _restore(type(self), self._values() | values)

    def _geometry(self) -> profile.Geometry:
        """Return the fields that a profile is keyed by. Floats change no code."""
        return {
            name: getattr(value, "value", value)
            for name, value in self._values().items()
            if name not in self._pinned and not isinstance(value, float)
        }

    def _tuned(self, kernel: str, card: str) -> Self | None:
        """Return the variant that a profile has for one of the kernels on a card, if any."""
        if not self._tunables or self._pinned:
            return None
        source = self._source
        entry = profile.find(source.folder, card, kernel, self._geometry(), source.digest)
        with contextlib.suppress(ArgumentError):
            if entry and set(entry.values) == set(dict(self._tunables)):
                return self._variant(**entry.values)
        return None

    def _check_rules(self) -> None:
        """Refuse fields that break a rule of the spec."""

    def _constants(self) -> Constants:
        """Return the values that the CUDA text takes as compile-time constants."""
        return {}

    def _seal(self) -> None:
        """End construction, with the first combination of tunable values that the rules allow."""
        # Only their texts: a traceback would tie the caller's frames into a cycle.
        refusals: dict[int, str] = {}
        given = dict(vars(self))
        for values in self._combinations():
            # Properties that were worked out for another combination go.
            vars(self).clear()
            vars(self).update(given | values, _rules_kept=0)
            try:
                self._settle()
            except ArgumentError as refusal:
                refusals.setdefault(self._rules_kept, str(refusal))
            else:
                return
        # The combination that came furthest names the rule that no tuning can mend.
        raise ArgumentError(refusals[max(refusals)])

    def _settle(self) -> None:
        """Check the rules, and that every constant can be worked out."""
        try:
            self._check_rules()
            self._bound_constants()
        except ArgumentError:
            raise
        except (ArithmeticError, ValueError) as error:
            raise ArgumentError(f"{self!r}: the spec fails on these fields: {error}") from error
        self._sealed = True

    def _bound_constants(self) -> tuple[tuple[str, int], ...]:
        return tuple(
            (name, self._integer(name, _ordinal(value), "i64"))
            for name, value in self._constants().items()
        )

    def _convert(self, name: str, value: object, kind: str) -> Any:
        return scalars.converter(type(self).__name__, name, kind)(value)

    def _integer(self, name: str, value: object, kind: str) -> int:
        return int(self._convert(name, value, kind))

    def _float(self, name: str, value: object, kind: str) -> float:
        return float(self._convert(name, value, kind))

    def _tunable(self, name: str, value: object = None) -> int:
        candidates = dict(self._tunables)[name]
        if value is None:
            return int(getattr(self, name, candidates[0]))
        self._pinned |= {name}
        return self._choice(name, value, candidates)

    def _bool(self, name: str, value: object) -> bool:
        return bool(self._convert(name, value, "bool"))

    @overload
    def _choice(self, name: str, value: object, choices: type[_Enum]) -> _Enum: ...
    @overload
    def _choice(self, name: str, value: object, choices: tuple[int, ...]) -> int: ...
    def _choice(self, name: str, value: object, choices: Any) -> Any:
        return scalars.choose(type(self).__name__, name, value, choices)

    def _rule(
        self, holds: bool, name: str, message: str, expected: str, /, **values: object
    ) -> None:
        if not holds:
            rule = f"the rule {name} is broken. {message}".rstrip()
            raise broken_rule(type(self).__name__, rule, expected, values)
        self._rules_kept += 1

    def _values(self) -> dict[str, object]:
        free = set(dict(self._tunables)) - self._pinned
        return {name: getattr(self, name) for name in self._fields if name not in free}

    def __setattr__(self, name: str, value: object) -> None:
        derived = isinstance(getattr(type(self), name, None), functools.cached_property)
        if self._sealed and (name in self._fields or (derived and name not in self._kernel_names)):
            raise AttributeError(
                f"{type(self).__name__}.{name} is fixed at construction: make a new one instead"
            )
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._values() == other._values()

    def __hash__(self) -> int:
        return hash((type(self), *self._values().values()))

    def __reduce__(self) -> tuple[object, ...]:
        return _restore, (type(self), self._values())

    def __repr__(self) -> str:
        fields = (f"{name}={getattr(v, 'value', v)!r}" for name, v in self._values().items())
        return f"{type(self).__name__}({', '.join(fields)})"


def _restore(cls: type[FamilyT], values: dict[str, Any]) -> FamilyT:
    """Construct a family from its fields, the private tunable ones included."""
    family = cls.__new__(cls)
    private = {name: value for name, value in values.items() if name.startswith("_")}
    for name, value in private.items():
        vars(family)[name] = family._tunable(name, value)
    cls.__init__(family, **{name: value for name, value in values.items() if name not in private})
    return family


def _ordinal(value: int | enum.Enum) -> int:
    """Return the number that CUDA gets: an enum member's position, or the value itself."""
    return list(type(value)).index(value) if isinstance(value, enum.Enum) else int(value)
