"""Lifts a `@kernel` method into the model."""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import attrs

from mirgen import dsl
from mirgen.compiler import annotations, load, model, operations
from mirgen.compiler.diagnostics import Location, Problem, suggestion
from mirgen.compiler.evaluate import SELF, Evaluator, Frame, signature_of
from mirgen.compiler.expressions import Expr, Type
from mirgen.compiler.inference import order_steps
from mirgen.compiler.operations import Unsupported
from mirgen.compiler.symbols import Record, Static, Symbol, as_expr, describe, own_doc
from mirgen.dsl.markers import FUNCTION_MARK
from mirgen.dtypes import DType, DTypeChoice

_T = TypeVar("_T")
_ROLES: dict[type, model.Role] = {
    dsl.In: "in",
    dsl.InOut: "inout",
    dsl.Out: "out",
    dsl.Workspace: "workspace",
}
_FIXED_OPTIONS = {
    "align": int,
    "any_shape": bool,
    "at_least": bool,
    "strided": int,
    "optional": bool,
    "zeroed": bool,
}


def lift_kernel(
    name: str, method: FunctionType, evaluator: Evaluator, *, adopted: bool
) -> model.Kernel:
    """Lift one kernel of a family."""
    found = load.definition_of(method)
    if not found:
        raise Problem(
            Location(Path(method.__code__.co_filename)), f"`{name}` must be written with `def`"
        )
    node, where = found
    parameters = {parameter.name: parameter for parameter in _parameters(method, where)}
    names: dict[str, Symbol] = {
        p.name: Expr("argument", p.type, leaf=p.name) for p in parameters.values()
    }
    frame = Frame(method, where, names | {next(iter(signature_of(method).parameters)): SELF})

    body = node.body[bool(ast.get_docstring(node)) :]
    while body and (fallback := _fallback(body[0], parameters)):
        parameter, value = fallback
        try:
            default = _typed(evaluator.value(value, frame), parameter.type, f"`{parameter.name}`")
        except Unsupported as error:
            raise Problem(frame.at(value), str(error)) from None
        parameters[parameter.name] = attrs.evolve(
            parameter, default=default, default_rules=tuple(evaluator.rules)
        )
        evaluator.rules.clear()
        body = body[1:]
    for parameter in parameters.values():
        if parameter.optional and parameter.default is None:
            raise Problem(
                where,
                f"`{parameter.name}` may be None, so the kernel must begin by giving it a value: "
                f"`if {parameter.name} is None: {parameter.name} = ...`",
            )
    for statement in body:
        for inner in ast.walk(statement):
            stored = isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store)
            if stored and isinstance(inner, ast.Name) and inner.id in parameters:
                raise Problem(
                    frame.at(inner),
                    f"CUDA gets `{inner.id}` as the call binds it, so use another name here",
                )

    result = evaluator.run(body, frame)
    if not (isinstance(result, Record) and result.kind is dsl.Kernel):
        raise Problem(where, f"`{name}` must return a Kernel, not {describe(result)}")
    signature = _with_leaders(
        _number(key, symbol)
        if isinstance(symbol, Record) and symbol.kind in (dsl.Scalar, dsl.Stride)
        else _buffer(key, symbol, result.location)
        for key, symbol in result.fields.items()
        if key != "launch"
    )
    buffers = [each for each in signature if isinstance(each, model.Buffer)]
    function = getattr(method, FUNCTION_MARK)
    if function and not adopted:
        raise Problem(where, "`function` names a hand-written kernel, so the family needs `source`")
    return model.Kernel(
        name=name,
        doc=own_doc(method),
        location=where,
        parameters=tuple(parameters.values()),
        signature=signature,
        function=function or name * adopted,
        rules=tuple(evaluator.rules),
        launch=_launch(result.fields["launch"], result.location),
        steps=order_steps(list(parameters.values()), buffers),
    )


def _parameters(method: FunctionType, where: Location) -> Iterator[model.Value]:
    hints = annotations.hints_of(method, where)
    declared = list(signature_of(method).parameters.values())
    if not declared:
        raise Problem(where, "a kernel's first parameter is `self`")
    for parameter in declared[1:]:
        name = parameter.name
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise Problem(where, f"a kernel cannot take `{parameter}`")
        value = annotations.read_value(name, hints.get(name), parameter.default, where)
        if value.kind == "enum" or value.choices:
            raise Problem(where, f"`{name}`: make an enum or a Literal a field of the family")
        if value.default and not value.is_passed:
            raise Problem(where, f"`{name}` is worked out at the call, so it has no default")
        yield value


def _fallback(
    statement: ast.stmt, parameters: dict[str, model.Value]
) -> tuple[model.Value, ast.expr] | None:
    """Recognise `if name is None: name = value`."""
    match statement:
        case ast.If(
            test=ast.Compare(ast.Name(id=name), [ast.Is()], [ast.Constant(value=None)]),
            body=[ast.Assign(targets=[ast.Name(id=target)], value=value)],
            orelse=[],
        ) if (
            name == target
            and name in parameters
            and parameters[name].optional
            and not parameters[name].default
        ):
            return parameters[name], value
    return None


def _typed(symbol: Symbol, wanted: Type, what: str) -> Expr:
    return operations.expect(as_expr(symbol, what), wanted, what)


def _extents(symbol: Symbol, what: str) -> tuple[Expr, ...]:
    assert isinstance(symbol, tuple)
    return tuple(_typed(extent, "int", f"an extent of {what}") for extent in symbol)


def _fixed(symbol: Symbol, wanted: type[_T], what: str) -> _T:
    """Return an option that must be the same for every geometry."""
    value = symbol.value if isinstance(symbol, Static) else None
    if isinstance(symbol, Expr) and symbol.op == "constant":
        value = symbol.leaf
    if not isinstance(value, wanted):
        raise Unsupported(f"{what} must be a constant {wanted.__name__}")
    return value


def _dtypes(symbol: Symbol, name: str) -> tuple[DType, ...] | str:
    match symbol:
        case Static(value=DType() as dtype):
            return (dtype,)
        case Static(value=DTypeChoice(options=options)):
            return options
        case Static(value=dsl.SameAs(buffer=other)):
            return other
    raise Unsupported(f"the first argument of `{name}` must be a dtype, not {describe(symbol)}")


def _buffer(name: str, symbol: Symbol, kernel: Location) -> model.Buffer:
    if not (isinstance(symbol, Record) and symbol.kind in _ROLES):
        raise Problem(
            kernel,
            f"`{name}` must be In, Out, InOut or Workspace, not {describe(symbol)}. "
            "A scalar is a parameter of the method, or a Scalar(dtype, value)",
        )
    given = symbol.fields
    options: dict[str, Any] = {"at_least": symbol.kind is dsl.Workspace}
    try:
        for key in given:
            if key in _FIXED_OPTIONS:
                options[key] = _fixed(given[key], _FIXED_OPTIONS[key], f"`{key}`")
            elif key in ("when", "read"):
                options[key] = _typed(given[key], "bool", f"`{key}`")
            elif key == "may_alias" and given[key] != Static(None):
                options[key] = _fixed(given[key], str, "`may_alias`")
        return model.Buffer(
            name=name,
            role=_ROLES[symbol.kind],
            dtypes=_dtypes(given["dtype"], name),
            shape=_extents(given["shape"], f"`{name}`"),
            location=symbol.location,
            **options,
        )
    except Unsupported as error:
        raise Problem(symbol.location, str(error)) from None


def _with_leaders(
    parameters: Iterable[model.Buffer | model.Scalar],
) -> tuple[model.Buffer | model.Scalar, ...]:
    """Follow each chain of `SameAs` to the buffer that has dtypes of its own."""
    signature = {each.name: each for each in parameters}
    buffers = {name: each for name, each in signature.items() if isinstance(each, model.Buffer)}
    for buffer in buffers.values():
        chain = [buffer.name]
        while isinstance(name := buffers[chain[-1]].dtypes, str):
            where = buffers[chain[-1]].location
            if name not in buffers:
                raise Problem(where, f"there is no buffer `{name}`.{suggestion(name, buffers)}")
            if name in chain:
                cycle = " -> ".join([*chain, name])
                raise Problem(where, f"SameAs goes in a circle, {cycle}: give one of them a dtype")
            chain.append(name)
            signature[buffer.name] = attrs.evolve(buffer, dtypes=name)
    return tuple(signature.values())


def _number(name: str, record: Record) -> model.Scalar:
    given = record.fields
    try:
        kind = _fixed(given["dtype"], DType, f"the first argument of `{name}`").name
        wanted: Type = "bool" if kind == "bool" else "float" if "f" in kind else "int"
        value: Expr | tuple[str, int]
        if record.kind is dsl.Scalar:
            value = _typed(given["value"], wanted, f"`{name}`")
        elif wanted == "int":
            value = _fixed(given["buffer"], str, "`buffer`"), _fixed(given["axis"], int, "`axis`")
        else:
            raise Unsupported(f"a stride is an integer, not {kind}")
    except Unsupported as error:
        raise Problem(record.location, str(error)) from None
    return model.Scalar(name=name, kind=kind, value=value, location=record.location)


def _launch(symbol: Symbol, kernel: Location) -> model.Launch:
    if not (isinstance(symbol, Record) and symbol.kind is dsl.Launch):
        raise Problem(kernel, f"`launch` must be a Launch, not {describe(symbol)}")
    try:
        return model.Launch(
            grid=_extents(symbol.fields["grid"], "the grid"),
            block=_extents(symbol.fields["block"], "the block"),
            shared=_typed(symbol.fields["shared"], "int", "`shared`"),
            resident=_typed(symbol.fields["resident"], "int", "`resident`"),
            overlap=_fixed(symbol.fields["overlap"], bool, "`overlap`"),
            location=symbol.location,
        )
    except Unsupported as error:
        raise Problem(symbol.location, str(error)) from None
