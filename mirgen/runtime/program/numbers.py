"""A program's scalar arguments, and its extents that may vary, while it is traced.

Arithmetic on one is noted, so that later calls can repeat it. So is each comparison, and each use
of its plain value: a trace serves only the calls for which all of those come out the same.
"""

import functools
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mirgen.runtime.call.scalars import is_real
from mirgen.runtime.device.tracing import Symbol


class Recipe(NamedTuple):
    """What each call repeats of a tape: the part that follows from its scalars."""

    constants: tuple[Any, ...]
    """The values after the call's own, with None where a step puts one."""
    steps: tuple[tuple[int, Callable[..., Any], tuple[int, ...]], ...]
    decisions: tuple[int, ...]

    def follow(self, given: Sequence[Any]) -> tuple[list[Any], tuple[Any, ...] | None]:
        """Return all values, and the decisions: None if the arithmetic fails on these scalars."""
        values = [*given, *self.constants]
        pick = values.__getitem__
        try:
            for target, function, operands in self.steps:
                values[target] = function(*map(pick, operands))
        except (ArithmeticError, TypeError, ValueError):
            return values, None
        return values, self.decisions and tuple(map(pick, self.decisions))


class Tape:
    """All that one trace does with its numbers. The values begin with its scalars and extents."""

    def __init__(self, scalars: Sequence[Any] = (), extents: Sequence[int] = ()) -> None:
        self.values = [*scalars, *extents]
        self.numbers, self.given = len(scalars), len(self.values)
        self.steps: dict[tuple[Callable[..., Any], tuple[int, ...]], int] = {}
        self.decisions: dict[int, None] = {}
        self._constants: dict[object, int] = {}
        # For each value, a bit for each given one that it follows from.
        self._sources = [1 << index for index in range(self.given)]

    def follows_scalars(self, index: int) -> bool:
        return bool(self._sources[index] % (1 << self.numbers))

    def as_extent(self, number: "Number") -> Any:
        """Return a number that will shape something, so that no scalar may change it."""
        sources = self._sources[number.index]
        if not sources >> self.numbers:
            return number.plain()
        for index in range(self.numbers):
            if sources >> index & 1:
                Number(self, index).plain()
        return number

    def apply(self, function: Callable[..., Any], *operands: Any) -> int:
        """Note a step, unless it has been noted, and return the index of its result."""
        step = function, tuple(map(self._index, operands))
        if step not in self.steps:
            self.values.append(function(*(self.values[index] for index in step[1])))
            self._sources.append(
                functools.reduce(operator.or_, (self._sources[i] for i in step[1]))
            )
            self.steps[step] = len(self.values) - 1
        return self.steps[step]

    def decide(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Return a step's plain result, on which the trace now depends."""
        index = self.apply(function, *operands)
        self.decisions[index] = None
        return self.values[index]

    def _index(self, operand: Any) -> int:
        if type(operand) is Number:
            if operand.tape is self:
                return operand.index
            operand = operand.plain()
        key = type(operand), repr(operand)
        if key not in self._constants:
            self._constants[key] = len(self.values)
            self.values.append(operand)
            self._sources.append(0)
        return self._constants[key]

    def recipe(self) -> Recipe:
        follows, rest = self.follows_scalars, range(self.numbers, len(self.values))
        return Recipe(
            tuple([None if follows(index) else self.values[index] for index in rest]),
            tuple([(target, *step) for step, target in self.steps.items() if follows(target)]),
            tuple(filter(follows, self.decisions)),
        )


def _identity(value: Any) -> object:
    """Tell a value from every other, as `==` does not for NaN and the two zeros."""
    return value if value and value == value else repr(value)


class Number(Symbol):
    """A scalar or an extent of the call, or a number that is worked out from those."""

    __slots__ = ("index", "tape")

    def __init__(self, tape: Tape, index: int) -> None:
        self.tape, self.index = tape, index

    def through(self, function: Callable[[Any], Any]) -> "Number":
        return Number(self.tape, self.tape.apply(function, self))

    def plain(self) -> Any:
        """Return the value. Another one will need another trace."""
        self.tape.decide(_identity, self)
        return self.tape.values[self.index]

    # `isinstance` believes this. C code does not, so it cannot read the value unnoticed.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.tape.values[self.index])

    def __bool__(self) -> bool:
        return bool(self.tape.decide(bool, self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in self.__slots__:
            raise AttributeError(name)
        getattr(self.tape.values[self.index], name)
        return getattr(self.plain(), name)

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        import numpy as np

        return np.array(self.plain(), dtype)

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **options: Any) -> Any:
        return getattr(function, method)(*map(plain, operands), **options)


def plain(value: Any) -> Any:
    """Return a number's plain value, and anything else as it is."""
    return value.plain() if type(value) is Number else value


def extent(value: Any) -> Any:
    """Return an integer that may shape an array or a launch, and anything else as it is."""
    return value.tape.as_extent(value) if type(value) is Number else value


def integer(value: Any) -> int:
    """The same, but raise `TypeError` for what is no integer."""
    keeps = type(value) is Number and type(value.tape.values[value.index]) is int
    result: int = extent(value) if keeps else operator.index(value)
    return result


def _arithmetic(function: Callable[..., Any], *, swapped: bool = False) -> Callable[..., Any]:
    def method(self: Number, *others: Any) -> Any:
        operands = (*others, self) if swapped else (self, *others)
        if all(isinstance(other, bool) or is_real(other) for other in others):
            return Number(self.tape, self.tape.apply(function, *operands))
        return function(*map(plain, operands))

    return method


def _comparison(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Number, other: Any) -> Any:
        if isinstance(other, numbers.Number) or is_real(other):
            return self.tape.decide(function, self, other)
        return NotImplemented

    return method


def _on_plain_value(name: str) -> Callable[..., Any]:
    return lambda self, *others: getattr(self.plain(), name)(*map(plain, others))


def _as_index(self: Number) -> int:
    return operator.index(self.plain())


for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():  # noqa: SIM905
    _function = getattr(operator, f"__{_name}__")
    setattr(Number, f"__{_name}__", _arithmetic(_function))
    setattr(Number, f"__r{_name}__", _arithmetic(_function, swapped=True))
for _name in ("neg", "pos", "abs", "invert"):
    setattr(Number, f"__{_name}__", _arithmetic(getattr(operator, _name)))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Number, f"__{_name}__", _comparison(getattr(operator, _name)))
for _name in "int float hash repr str format round trunc floor ceil divmod rdivmod".split():  # noqa: SIM905
    setattr(Number, f"__{_name}__", _on_plain_value(f"__{_name}__"))
Number.__index__ = _as_index  # type: ignore[attr-defined]
