"""Lifts a `@kernel` method into the model."""

import ast
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType

import attrs

from mirgen import dsl
from mirgen.compiler import annotations, load, model
from mirgen.compiler.diagnostics import Location, Problem
from mirgen.compiler.evaluate import SELF, Evaluator, Frame, signature_of
from mirgen.compiler.expressions import Expr
from mirgen.compiler.inference import order_steps
from mirgen.compiler.lift_parts import Parts, extents, fixed, typed
from mirgen.compiler.operations import Unsupported
from mirgen.compiler.symbols import Record, Symbol, describe, own_doc
from mirgen.dsl.markers import FUNCTION_MARK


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
            default = typed(evaluator.value(value, frame), parameter.type, f"`{parameter.name}`")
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
    parts = Parts(result, adopted=adopted)
    buffers = [each for each in parts.leaves if isinstance(each, model.Buffer)]
    function = getattr(method, FUNCTION_MARK)
    if function and not adopted:
        raise Problem(where, "`function` names a hand-written kernel, so the family needs `source`")
    return model.Kernel(
        name=name,
        doc=own_doc(method),
        location=where,
        parameters=tuple(parameters.values()),
        signature=parts.leaves,
        passed=tuple(parts.passed),
        constants=tuple(parts.constants),
        maps=tuple(parts.maps),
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


def _launch(symbol: Symbol, kernel: Location) -> model.Launch:
    if not (isinstance(symbol, Record) and symbol.kind is dsl.Launch):
        raise Problem(kernel, f"`launch` must be a Launch, not {describe(symbol)}")
    try:
        return model.Launch(
            grid=extents(symbol.fields["grid"], "the grid"),
            block=extents(symbol.fields["block"], "the block"),
            shared=typed(symbol.fields["shared"], "int", "`shared`"),
            resident=typed(symbol.fields["resident"], "int", "`resident`"),
            overlap=fixed(symbol.fields["overlap"], bool, "`overlap`"),
            cooperative=fixed(symbol.fields["cooperative"], bool, "`cooperative`"),
            cluster=extents(symbol.fields["cluster"], "the cluster"),
            location=symbol.location,
        )
    except Unsupported as error:
        raise Problem(symbol.location, str(error)) from None
