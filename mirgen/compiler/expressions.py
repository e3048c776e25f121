"""The typed expressions that a spec's arithmetic is lifted into."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, TypeAlias

import attrs


@attrs.frozen
class EnumType:
    """An enum of a spec. Its members are (name, value)."""

    name: str
    doc: str
    members: tuple[tuple[str, str], ...]


Type: TypeAlias = Literal["int", "float", "bool"] | EnumType


@attrs.frozen(cache_hash=True)
class Expr:
    """One operation on its operands.

    `op` is one of:
        "constant"  `leaf` is a number, a bool, or the name of an enum member
        "member"    `leaf` names a field or a property
        "argument"  `leaf` names a parameter of the kernel
        "if"        the operands are the test and the two results
        an operator ("+", "==", "and", "not", "neg", ...) or a helper ("min", "ceil_div", ...)
    """

    op: str
    type: Type
    operands: tuple[Expr, ...] = ()
    # By its text, since 0.0 == -0.0.
    leaf: str | float = attrs.field(default="", eq=repr)
    size: int = attrs.field(init=False, eq=False, repr=False)
    """How many operations it prints as."""
    depth: int = attrs.field(init=False, eq=False, repr=False)

    @size.default
    def _size(self) -> int:
        return 1 + sum(operand.size for operand in self.operands)

    @depth.default
    def _depth(self) -> int:
        return 1 + max((operand.depth for operand in self.operands), default=0)

    @property
    def name(self) -> str:
        """The name of a member or an argument, and empty for anything else."""
        return str(self.leaf) if self.op in ("member", "argument") else ""

    def names(self) -> Iterator[Expr]:
        """Yield the members and arguments that it uses, from left to right."""
        if self.name:
            yield self
        for operand in self.operands:
            yield from operand.names()

    def arguments(self) -> set[str]:
        """Return the names of the kernel parameters that it uses."""
        return {used.name for used in self.names() if used.op == "argument"}


def constant(value: float) -> Expr:
    """Wrap an int, a float or a bool."""
    if isinstance(value, bool):
        return Expr("constant", "bool", leaf=value)
    return Expr("constant", "int" if isinstance(value, int) else "float", leaf=value)


TRUE, FALSE, ONE, ZERO = constant(True), constant(False), constant(1), constant(0)
