"""Reads the annotation and default of a field or a kernel parameter."""

import enum
import inspect
import types
import typing

from mirgen.compiler.diagnostics import Location, Problem
from mirgen.compiler.expressions import EnumType, Expr, Type, constant
from mirgen.compiler.model import Value
from mirgen.compiler.operations import Unsupported, type_name
from mirgen.compiler.symbols import enum_type, from_python
from mirgen.dsl.values import Kind, SizeOf

NO_DEFAULT = inspect.Parameter.empty

_PLAIN: dict[object, tuple[Type, str]] = {
    int: ("int", "i64"),
    float: ("float", "f32"),
    bool: ("bool", "bool"),
}


def hints_of(owner: object, location: Location) -> dict[str, object]:
    """Return the annotations of a class or a function, evaluated."""
    try:
        return typing.get_type_hints(owner, include_extras=True)
    except Exception as error:
        raise Problem(location, f"an annotation cannot be evaluated: {error}") from None


def read_value(name: str, hint: object, default: object, location: Location) -> Value:
    """Describe a field or a parameter."""
    try:
        options = typing.get_args(hint)
        optional = typing.get_origin(hint) in (typing.Union, types.UnionType)
        optional = optional and len(options) == 2 and options[1] is types.NoneType
        if optional != (default is None):
            raise Unsupported("`| None` and a default of None go together")
        type_, kind, choices = read_type(options[0] if optional else hint)
        sizes = [each.buffer for each in options if isinstance(each, SizeOf)]
        known = None if optional or default is NO_DEFAULT else read_constant(default, type_)
    except Unsupported as error:
        raise Problem(location, f"`{name}`: {error}") from None
    return Value(
        name=name,
        type=type_,
        kind="itemsize" if sizes else kind,
        size_of=sizes[0] if sizes else "",
        location=location,
        choices=choices,
        default=known,
        optional=optional,
    )


def read_type(hint: object) -> tuple[Type, str, tuple[int, ...]]:
    """Return an annotation's type, its kind, and the values that a `Literal` allows."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        type_, kind, choices = read_type(arguments[0])
        return type_, next((a.name for a in arguments if isinstance(a, Kind)), kind), choices
    if origin is typing.Literal and all(type(argument) is int for argument in arguments):
        return "int", "i64", arguments
    if isinstance(hint, type) and issubclass(hint, enum.Enum):
        return enum_type(hint), "enum", ()
    if isinstance(hint, type) and hint in _PLAIN:
        return *_PLAIN[hint], ()
    got = "no annotation" if hint is None else inspect.formatannotation(hint)
    raise Unsupported(
        "the type must be Dim, int, float, bool, a sized number such as U32, a Literal of "
        f"integers or a StrEnum, got {got}"
    )


def read_constant(value: object, type_: Type) -> Expr:
    """Wrap a default, or a field of an example."""
    if type_ == "float" and type(value) is int:
        return constant(float(value))
    if isinstance(type_, EnumType) and type(value) is str:
        for name, text in type_.members:
            if text == value:
                return Expr("constant", type_, leaf=name)
    symbol = from_python(value)
    if not isinstance(symbol, Expr) or symbol.type != type_:
        raise Unsupported(f"{value!r} is not a constant of type {type_name(type_)}")
    return symbol
