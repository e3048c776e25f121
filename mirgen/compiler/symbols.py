"""The values that a spec's code handles while it is being lifted.

A symbol is an `Expr`, a tuple of symbols, a `Record`, or a `Static`.
"""

import enum
import inspect
from collections.abc import Mapping
from typing import TypeAlias

import attrs

from mirgen.compiler import operations
from mirgen.compiler.diagnostics import Location
from mirgen.compiler.expressions import EnumType, Expr, constant
from mirgen.compiler.operations import Unsupported


@attrs.frozen
class Static:
    """A Python object that is known at build time: a dtype, a string, a class, a function."""

    value: object


@attrs.frozen
class Record:
    """A buffer, a `Launch` or a `Kernel`, with every argument of its constructor."""

    kind: type
    fields: Mapping[str, "Symbol"]
    location: Location = attrs.field(eq=False)


Symbol: TypeAlias = Expr | Static | Record | tuple["Symbol", ...]


def own_doc(thing: object) -> str:
    """Return a docstring that was written for `thing` itself."""
    doc = vars(thing).get("__doc__") if isinstance(thing, type) else thing.__doc__
    return inspect.cleandoc(doc or "")


def enum_type(cls: type[enum.Enum]) -> EnumType:
    """Describe an enum class."""
    if not all(isinstance(member.value, str) for member in cls):
        raise Unsupported(f"the values of {cls.__name__} must be strings: use enum.StrEnum")
    return EnumType(cls.__name__, own_doc(cls), tuple((m.name, str(m.value)) for m in cls))


def from_python(value: object) -> Symbol:
    """Wrap a real Python value."""
    if isinstance(value, enum.Enum):
        return Expr("constant", enum_type(type(value)), leaf=value.name)
    if isinstance(value, int | float):
        return constant(float(value) if isinstance(value, float) else value)
    if isinstance(value, tuple):
        return tuple(map(from_python, value))
    return Static(value)


def describe(symbol: Symbol) -> str:
    """Say what a symbol is, for a message."""
    if isinstance(symbol, Expr):
        return operations.type_name(symbol.type)
    if isinstance(symbol, Static):
        return getattr(symbol.value, "__name__", None) or repr(symbol.value)
    return f"a tuple of {len(symbol)}" if isinstance(symbol, tuple) else symbol.kind.__name__


def as_expr(symbol: Symbol, what: str) -> Expr:
    """Return the symbol if it is a number, a bool or an enum member."""
    if not isinstance(symbol, Expr):
        raise Unsupported(f"{what} must be a number, a bool or an enum, not {describe(symbol)}")
    return symbol


def merge(test: Expr, yes: Symbol, no: Symbol) -> Symbol:
    """Build `yes if test else no`, pushing the test down to the numbers that differ."""
    if isinstance(yes, Expr) and isinstance(no, Expr):
        return operations.choose(test, yes, no)
    if yes == no:
        return yes
    if isinstance(yes, tuple) and isinstance(no, tuple) and len(yes) == len(no):
        return tuple(merge(test, *pair) for pair in zip(yes, no, strict=True))
    if (
        isinstance(yes, Record)
        and isinstance(no, Record)
        and (yes.kind, list(yes.fields)) == (no.kind, list(no.fields))
    ):
        fields = {name: merge(test, yes.fields[name], no.fields[name]) for name in yes.fields}
        return Record(yes.kind, fields, yes.location)
    raise Unsupported(
        f"one branch gives {describe(yes)} and the other {describe(no)}, but only numbers may "
        "differ between branches: dtypes, ranks and the list of buffers are fixed"
    )
