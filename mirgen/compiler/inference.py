"""Works out which array gives each of a kernel's dimensions, and in what order."""

import functools
from collections.abc import Iterator, Sequence

from mirgen.compiler.diagnostics import Problem
from mirgen.compiler.expressions import ONE, ZERO, Expr
from mirgen.compiler.model import Buffer, Inference, Value
from mirgen.compiler.operations import apply


def order_steps(
    parameters: Sequence[Value], buffers: Sequence[Buffer]
) -> tuple[Inference | Value, ...]:
    """Return a step for each dimension and optional parameter, each using only earlier ones."""
    pending = [p for p in parameters if p.is_inferred or p.optional]
    known = {p.name for p in parameters if p not in pending}
    steps = []
    while pending:
        for parameter in pending:
            if step := _step(parameter, buffers, known):
                steps.append(step)
                known.add(parameter.name)
                pending.remove(parameter)
                break
        else:
            stuck = min(pending, key=lambda p: p.optional)
            if stuck.optional:
                raise Problem(stuck.location, f"the default of `{stuck.name}` depends on itself")
            raise Problem(
                stuck.location,
                f"`{stuck.name}` cannot be inferred: no input that every call gives has an axis of "
                f"`{stuck.name}`, `{stuck.name} * n` or `{stuck.name} + n`. For the caller to pass "
                "it, annotate it as U32 or I64",
            )
    return tuple(steps)


def _step(parameter: Value, buffers: Sequence[Buffer], known: set[str]) -> Inference | Value | None:
    if parameter.default:
        needs = [parameter.default, *(rule.holds for rule in parameter.default_rules)]
        return parameter if all(each.arguments() <= known for each in needs) else None
    found = list(_inferences(parameter.name, buffers, known))
    # An axis beside no other unknown one works for a flat array too.
    return min(found, key=lambda step: step.shape.count(None), default=None)


def _inferences(dim: str, buffers: Sequence[Buffer], known: set[str]) -> Iterator[Inference]:
    for buffer in buffers:
        if not buffer.required or buffer.at_least:
            continue
        shape = tuple(extent if extent.arguments() <= known else None for extent in buffer.shape)
        for axis, extent in enumerate(buffer.shape):
            scaled, offset = _split_offset(extent, known)
            factors = list(_factors(scaled))
            rest = [f for f in factors if f.arguments() <= known]
            if [(f.op, f.name) for f in factors if f not in rest] == [("argument", dim)]:
                factor = functools.reduce(functools.partial(apply, "*"), rest) if rest else ONE
                yield Inference(
                    dim=dim,
                    buffer=buffer.name,
                    axis=axis,
                    factor=factor,
                    offset=offset,
                    shape=shape,
                )


def _split_offset(extent: Expr, known: set[str]) -> tuple[Expr, Expr]:
    """Take `rows + 1` apart, which is the length of a ragged batch's offsets."""
    if extent.op == "+":
        for scaled, offset in (extent.operands, extent.operands[::-1]):
            if offset.arguments() <= known:
                return scaled, offset
    return extent, ZERO


def _factors(extent: Expr) -> Iterator[Expr]:
    if extent.op == "*":
        for operand in extent.operands:
            yield from _factors(operand)
    else:
        yield extent
