"""The operators and helpers of the spec language, and the types that they take."""

import ast
import builtins
import math
from collections.abc import Sequence

from mirgen import arithmetic
from mirgen.compiler.expressions import FALSE, TRUE, EnumType, Expr, Type

MAX_SIZE = 2000
MAX_DEPTH = 60

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.USub: "neg",
    ast.Not: "not",
    ast.And: "and",
    ast.Or: "or",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}

HELPERS: dict[object, str] = {
    arithmetic.ceil_div: "ceil_div",
    arithmetic.round_up: "round_up",
    builtins.abs: "abs",
    builtins.float: "float",
    builtins.int: "int",
    builtins.max: "max",
    builtins.min: "min",
    math.isfinite: "isfinite",
    math.sqrt: "sqrt",
}

_ARITY = {"ceil_div": 2, "round_up": 2, "abs": 1, "float": 1, "int": 1, "isfinite": 1, "sqrt": 1}
_INTEGER_ONLY = ("//", "%", "<<", ">>", "&", "|", "ceil_div", "round_up")
_RESULTS: dict[str, Type] = {
    **dict.fromkeys(("<", "<=", ">", ">=", "isfinite"), "bool"),
    **dict.fromkeys(("/", "float", "sqrt"), "float"),
    "int": "int",
}


class Unsupported(Exception):
    """Something outside the language. Whoever catches it knows the line."""


def type_name(type_: Type) -> str:
    """Name a type as a spec writes it."""
    return type_.name if isinstance(type_, EnumType) else type_


def apply(op: str, *operands: Expr) -> Expr:
    """Build an operation, checking the types of its operands."""
    types = [operand.type for operand in operands]
    if op in _ARITY and len(operands) != _ARITY[op]:
        raise Unsupported(f"`{op}` takes {_ARITY[op]} argument(s), got {len(operands)}")
    if op in ("min", "max") and len(operands) < 2:
        raise Unsupported(f"`{op}` takes two or more numbers")
    if op in ("and", "or", "not"):
        for operand in operands:
            expect(operand, "bool", f"an operand of `{op}`")
        return _sized(Expr(op, "bool", operands))
    if op in ("==", "!="):
        _common(types, f"`{op}`")
        return _sized(Expr(op, "bool", operands))
    for type_ in types:
        if isinstance(type_, EnumType) or (type_ == "float" and op in _INTEGER_ONLY):
            raise Unsupported(f"`{op}` does not take a {type_name(type_)}")
    result = _RESULTS.get(op, "float" if "float" in types else "int")
    if op == "**":
        exponent = operands[1]
        if exponent.op != "constant" or result == "float" or float(exponent.leaf) < 0:
            if result == "int" and exponent.op not in ("constant", "neg"):
                raise Unsupported("an integer's exponent must be a constant: try `1 << n`")
            op, result = "pow", "float"
    return _sized(Expr(op, result, operands))


def choose(test: Expr, yes: Expr, no: Expr) -> Expr:
    """Build `yes if test else no`."""
    if yes == no or test == TRUE:
        return yes
    if test == FALSE:
        return no
    if (yes, no) == (TRUE, FALSE):
        return test
    return _sized(Expr("if", _common([yes.type, no.type], "a conditional"), (test, yes, no)))


def expect(value: Expr, wanted: Type, what: str) -> Expr:
    """Return `value` if it has the wanted type. An int will do for a float."""
    if value.type == wanted:
        return value
    if wanted == "float" and value.type == "int":
        return apply("float", value)
    hint = ""
    if wanted == "int" and _divides(value):
        hint = ": `/` gives a float, so use `//` or `ceil_div`"
    elif wanted == "bool" and value.type in ("int", "float"):
        hint = ": compare it, as in `x != 0`"
    raise Unsupported(f"{what} must be {type_name(wanted)}, not {type_name(value.type)}{hint}")


def _divides(value: Expr) -> bool:
    return value.op == "/" or any(map(_divides, value.operands))


def _common(types: Sequence[Type], what: str) -> Type:
    if len(set(types)) == 1:
        return types[0]
    if any(isinstance(type_, EnumType) for type_ in types):
        raise Unsupported(f"{what} mixes {' and '.join(map(type_name, types))}")
    return "float" if "float" in types else "int"


def _sized(value: Expr) -> Expr:
    if value.size > MAX_SIZE or value.depth > MAX_DEPTH:
        raise Unsupported(
            f"with its local names written out, this expression passes the limit of {MAX_SIZE} "
            f"operations or {MAX_DEPTH} levels: move parts of it into properties"
        )
    return value
