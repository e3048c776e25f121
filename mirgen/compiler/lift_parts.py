"""Lifts what `Kernel(...)` lists: buffers, numbers, and the structs and arrays that hold them."""

from collections.abc import Iterable
from typing import Any, TypeVar

import attrs

from mirgen import dsl
from mirgen.compiler import model, operations
from mirgen.compiler.diagnostics import Location, Problem, suggestion
from mirgen.compiler.expressions import ZERO, Expr, Type
from mirgen.compiler.operations import Unsupported
from mirgen.compiler.symbols import Record, Static, Symbol, as_expr, describe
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
    "table": bool,
}


class Parts:
    """The entries of one `Kernel(...)`.

    Attributes:
        passed: One for each parameter of the function.
        constants: One for each variable that a call fills.
        leaves: Every buffer and number in those.
        maps: The tensor maps.
    """

    def __init__(self, kernel: Record, *, adopted: bool) -> None:
        self._adopted = adopted
        self._leaves: dict[str, model.Buffer | model.Scalar] = {}
        self.passed: list[model.Part] = []
        self.constants: list[model.Part] = []
        self.maps: list[model.TensorMap] = []
        for name, symbol in kernel.fields.items():
            if adopted and isinstance(symbol, Record) and symbol.kind is dsl.Constant:
                self.constants.append(self._constant(name, symbol))
            elif isinstance(symbol, Record) and symbol.kind is dsl.TensorMap and not adopted:
                self.maps.append(_tensor_map(name, symbol))
            elif name != "launch":
                self.passed.append(self._part(name, name, symbol, kernel.location))
        for each in self.maps:
            if isinstance(leaf := self._leaves.get(each.buffer), model.Buffer) and leaf.align in (
                1,
                2,
                4,
                8,
            ):
                self._leaves[leaf.name] = attrs.evolve(leaf, align=16)
        self.leaves = _with_leaders(self._leaves.values())

    def _constant(self, name: str, record: Record) -> model.Part:
        part = self._part(name, name, record.fields["value"], record.location)
        leaf = self._leaves.get(part.leaf)
        if isinstance(leaf, model.Buffer) and not (leaf.role == "in" and leaf.required):
            raise Problem(part.location, f"every call copies `{name}`, so it must be a plain In")
        if isinstance(leaf, model.Buffer) and leaf.strided:
            raise Problem(part.location, f"`{name}` is copied whole, so it cannot be strided")
        return part

    def _part(self, label: str, name: str, symbol: Symbol, where: Location) -> model.Part:
        """`label` is what the function calls it, and `name` what a call does."""
        kind = symbol.kind if isinstance(symbol, Record) else None
        where = symbol.location if isinstance(symbol, Record) else where
        if kind in (dsl.Struct, dsl.Constant) and not self._adopted:
            raise Problem(where, f"a {describe(symbol)} is for a family that has `source`")
        if kind is dsl.TensorMap:
            raise Problem(where, "a TensorMap is for a family that has `template`")
        if isinstance(symbol, Record) and kind is dsl.Struct:
            return self._struct(label, name, symbol)
        if self._adopted and isinstance(symbol, tuple) and symbol:
            items = (self._part("", f"{name}_{i}", item, where) for i, item in enumerate(symbol))
            return model.Part(label=label, location=where, items=tuple(items))
        leaf: model.Buffer | model.Scalar
        if self._adopted and symbol == Static(None):
            leaf = model.Scalar(name=name, kind="u64", value=ZERO, location=where, is_null=True)
        elif isinstance(symbol, Record) and kind in (dsl.Scalar, dsl.Stride):
            leaf = _number(name, symbol)
        else:
            leaf = _buffer(name, symbol, where)
        if self._leaves.setdefault(name, leaf) is not leaf:
            raise Problem(where, f"`{name}` would name two things in the call: rename one")
        return model.Part(label=label, location=where, leaf=name)

    def _struct(self, label: str, name: str, record: Record) -> model.Part:
        members, align, where = dict(record.fields), 1, record.location
        if isinstance(given := members.get("align"), Expr):
            del members["align"]
            if given.op != "constant" or given.leaf not in [1 << bits for bits in range(8)]:
                raise Problem(where, "a struct's align must be a constant power of two up to 128")
            align = int(given.leaf)
        items = tuple(
            self._part(key, f"{name.rstrip('_')}_{key.strip('_')}", symbol, where)
            for key, symbol in members.items()
        )
        return model.Part(label=label, location=where, items=items, align=align)


def typed(symbol: Symbol, wanted: Type, what: str) -> Expr:
    """Return a number or a bool of the wanted type."""
    return operations.expect(as_expr(symbol, what), wanted, what)


def extents(symbol: Symbol, what: str) -> tuple[Expr, ...]:
    """Return a shape, a grid or a block."""
    assert isinstance(symbol, tuple)
    return tuple(typed(extent, "int", f"an extent of {what}") for extent in symbol)


def fixed(symbol: Symbol, wanted: type[_T], what: str) -> _T:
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
                options[key] = fixed(given[key], _FIXED_OPTIONS[key], f"`{key}`")
            elif key in ("when", "read"):
                options[key] = typed(given[key], "bool", f"`{key}`")
            elif key == "may_alias" and given[key] != Static(None):
                options[key] = fixed(given[key], str, "`may_alias`")
        return model.Buffer(
            name=name,
            role=_ROLES[symbol.kind],
            dtypes=_dtypes(given["dtype"], name),
            shape=extents(given["shape"], f"`{name}`"),
            location=symbol.location,
            **options,
        )
    except Unsupported as error:
        raise Problem(symbol.location, str(error)) from None


def _tensor_map(name: str, record: Record) -> model.TensorMap:
    given = record.fields
    try:
        if not isinstance(given["box"], tuple):
            raise Unsupported(f"`box` must be a tuple, not {describe(given['box'])}")
        return model.TensorMap(
            name=name,
            buffer=fixed(given["buffer"], str, "`buffer`"),
            box=extents(given["box"], "the box"),
            swizzle=typed(given["swizzle"], "int", "`swizzle`"),
            when=typed(given["when"], "bool", "`when`"),
            location=record.location,
        )
    except Unsupported as error:
        raise Problem(record.location, str(error)) from None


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
        kind = fixed(given["dtype"], DType, f"the first argument of `{name}`").name
        wanted: Type = "bool" if kind == "bool" else "float" if "f" in kind else "int"
        value: Expr | tuple[str, int]
        if record.kind is dsl.Scalar:
            value = typed(given["value"], wanted, f"`{name}`")
        elif wanted == "int":
            value = fixed(given["buffer"], str, "`buffer`"), fixed(given["axis"], int, "`axis`")
        else:
            raise Unsupported(f"a stride is an integer, not {kind}")
    except Unsupported as error:
        raise Problem(record.location, str(error)) from None
    return model.Scalar(name=name, kind=kind, value=value, location=record.location)
