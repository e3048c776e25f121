"""Runs a spec's methods on symbols in place of numbers. This defines the Python subset.

Local names and helper functions are written out where they are used, and an `if` statement
becomes conditional expressions, so the result is evaluated as lazily as the spec itself.
"""

import ast
import builtins
import enum
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any

import attrs

from mirgen import dsl
from mirgen.compiler import load, operations
from mirgen.compiler.diagnostics import Location, Problem, suggestion
from mirgen.compiler.expressions import ONE, Expr
from mirgen.compiler.model import Definition, Rule
from mirgen.compiler.operations import HELPERS, OPERATORS, Unsupported, apply
from mirgen.compiler.symbols import Record, Static, Symbol, as_expr, describe, from_python, merge
from mirgen.dtypes import DType, DTypeChoice

_MAX_STEPS = 50_000
_MAX_NESTING = 100
_MAX_ITEMS = 512
_RECORDS = (
    dsl.In,
    dsl.InOut,
    dsl.Out,
    dsl.Workspace,
    dsl.Scalar,
    dsl.Stride,
    dsl.Struct,
    dsl.Constant,
    dsl.TensorMap,
    dsl.Launch,
    dsl.Kernel,
)
_CONSTRUCTS = {
    ast.For: "a loop",
    ast.While: "a loop",
    ast.ListComp: "a comprehension",
    ast.GeneratorExp: "a comprehension",
    ast.List: "a list (a tuple is fine)",
    ast.Assert: "`assert` (use `require`)",
    ast.Raise: "`raise` (use a rule or `require`)",
    ast.Match: "`match` (use `if`)",
}

SELF = Static(object())
"""The family's instance."""


@attrs.define
class Frame:
    """One function being run."""

    function: Any
    location: Location
    names: dict[str, Symbol]
    conditions: tuple[Expr, ...] = ()
    """The tests that hold wherever this code is reached."""

    def under(self, test: Expr) -> "Frame":
        return Frame(self.function, self.location, dict(self.names), (*self.conditions, test))

    def at(self, node: ast.stmt | ast.expr) -> Location:
        return Location(self.location.path, node.lineno)


class Evaluator:
    """Lifts one member of a family. `member` gives the symbol for `self.<name>`.

    Each upper-case number that the code reads is added to `read`.
    """

    def __init__(self, member: Callable[[str], Symbol], read: list[Definition]) -> None:
        self.rules: list[Rule] = []
        self._member, self._read = member, read
        self._steps = self._nesting = 0

    def run(self, body: Sequence[ast.stmt], frame: Frame, *, may_be_none: bool = False) -> Symbol:
        """Return what a function's body returns. A helper may hold nothing but rules."""
        result = self._block(body, frame)
        if result is None and may_be_none and not any(map(_returns, body)):
            return Static(None)
        if result is None:
            name = frame.function.__name__
            raise Problem(frame.location, f"`{name}` must return a value on every path")
        return result

    def value(self, node: ast.expr, frame: Frame) -> Symbol:
        """Return the symbol for an expression."""
        self._nesting += 1
        try:
            self._spend()
            return self._expression(node, frame)
        except Unsupported as error:
            raise Problem(frame.at(node), str(error)) from None
        finally:
            self._nesting -= 1

    def _spend(self) -> None:
        self._steps += 1
        if self._nesting > _MAX_NESTING or self._steps > _MAX_STEPS:
            raise Unsupported(
                f"this passes the limit of {_MAX_NESTING} nested expressions, branches and calls, "
                f"or of {_MAX_STEPS} steps. A spec cannot use recursion"
            )

    def _block(self, body: Sequence[ast.stmt], frame: Frame) -> Symbol | None:
        for index, node in enumerate(body):
            try:
                if isinstance(node, ast.Return) and node.value:
                    return self.value(node.value, frame)
                if isinstance(node, ast.If):
                    returns = _returns(node)
                    result = self._branch(node, body[index + 1 :] if returns else [], frame)
                    if returns:
                        return result
                else:
                    self._statement(node, frame)
            except Unsupported as error:
                raise Problem(frame.at(node), str(error)) from None
        return None

    def _branch(self, node: ast.If, rest: Sequence[ast.stmt], frame: Frame) -> Symbol | None:
        test = self._test(node.test, frame)
        yes, no = frame.under(test), frame.under(apply("not", test))
        self._nesting += 1
        self._spend()
        first, second = (
            self._block([*node.body, *rest], yes),
            self._block([*node.orelse, *rest], no),
        )
        self._nesting -= 1
        if first is not None and second is not None:
            return merge(test, first, second)
        frame.names = {
            name: merge(test, symbol, no.names[name])
            for name, symbol in yes.names.items()
            if name in no.names
        }
        return None

    def _statement(self, node: ast.stmt, frame: Frame) -> None:
        match node:
            case ast.Assign(targets=[target], value=value):
                self._assign(target, self.value(value, frame), frame)
            case ast.AnnAssign(target=target, value=annotated):
                if annotated:
                    self._assign(target, self.value(annotated, frame), frame)
            case ast.AugAssign(target=target, op=op, value=value):
                combined = ast.copy_location(ast.BinOp(target, op, value), node)
                self._assign(target, self.value(combined, frame), frame)
            case ast.Expr(value=ast.Call() as call):
                self.value(call, frame)
            case ast.Pass() | ast.Expr(value=ast.Constant()):
                pass
            case _:
                raise _outside(node)

    def _assign(self, target: ast.expr, symbol: Symbol, frame: Frame) -> None:
        if isinstance(target, ast.Name):
            frame.names[target.id] = symbol
        elif isinstance(target, ast.Tuple) and isinstance(symbol, tuple):
            if len(target.elts) != len(symbol):
                raise Unsupported(f"cannot unpack {describe(symbol)} into {len(target.elts)} names")
            for part, item in zip(target.elts, symbol, strict=True):
                self._assign(part, item, frame)
        else:
            raise Unsupported("only local names can be assigned to")

    def _expression(self, node: ast.expr, frame: Frame) -> Symbol:
        match node:
            case ast.Constant(value=value):
                return from_python(value)
            case ast.Name(id=name):
                symbol = self._name(name, frame)
                if name.isupper() and name not in signature_of(frame.function).parameters:
                    self._note(name, symbol, frame.at(node))
                return symbol
            case ast.Attribute(value=owner, attr=name):
                symbol = self._attribute(holder := self.value(owner, frame), name)
                if holder is SELF or inspect.ismodule(getattr(holder, "value", None)):
                    self._note(name, symbol, frame.at(node))
                return symbol
            case ast.Tuple(elts=items):
                return tuple(self._items(items, frame))
            case ast.Subscript(value=whole, slice=ast.Constant(value=int(index))):
                parts = self.value(whole, frame)
                if isinstance(parts, tuple) and index < len(parts):
                    return parts[index]
                raise Unsupported(f"{describe(parts)} has no item {index}")
            case ast.IfExp(test=test, body=yes, orelse=no):
                holds = self._test(test, frame)
                first = self.value(yes, frame.under(holds))
                return merge(holds, first, self.value(no, frame.under(apply("not", holds))))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
                return _binary(
                    OPERATORS[type(op)], self.value(left, frame), self.value(right, frame)
                )
            case ast.UnaryOp(op=unary, operand=operand) if type(unary) in OPERATORS:
                return apply(OPERATORS[type(unary)], self._number(operand, frame))
            case ast.BoolOp(op=logic, values=operands):
                return self._logic(OPERATORS[type(logic)], operands, frame)
            case ast.Compare():
                return self._chain(node, frame)
            case ast.Call():
                return self._call(node, frame)
        raise _outside(node)

    def _logic(self, op: str, nodes: Sequence[ast.expr], frame: Frame) -> Expr:
        """Each operand is reached only if those before it have not settled the result."""
        operands = []
        for node in nodes:
            operand = operations.expect(self._number(node, frame), "bool", f"an operand of `{op}`")
            frame = frame.under(operand if op == "and" else apply("not", operand))
            operands.append(operand)
        return apply(op, *operands)

    def _chain(self, node: ast.Compare, frame: Frame) -> Expr:
        left, links = self.value(node.left, frame), []
        for op, side in zip(node.ops, node.comparators, strict=True):
            links.append(_compare(op, left, right := self.value(side, frame)))
            left, frame = right, frame.under(links[-1])
        return links[0] if len(links) == 1 else apply("and", *links)

    def _note(self, name: str, symbol: Symbol, where: Location) -> None:
        # Only a constant's leaf is a number.
        if isinstance(symbol, Expr) and not isinstance(symbol.leaf, str):
            self._read.append(Definition(name, symbol.leaf, where))

    def _number(self, node: ast.expr, frame: Frame) -> Expr:
        return as_expr(self.value(node, frame), f"`{ast.unparse(node)}`")

    def _test(self, node: ast.expr, frame: Frame) -> Expr:
        return operations.expect(self._number(node, frame), "bool", "a condition")

    def _items(self, nodes: Sequence[ast.expr], frame: Frame) -> list[Symbol]:
        items: list[Symbol] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                items.append(self.value(node, frame))
            elif isinstance(unpacked := self.value(node.value, frame), tuple):
                items += unpacked
            else:
                raise Unsupported(f"`*` takes a tuple, not {describe(unpacked)}")
        return items

    def _name(self, name: str, frame: Frame) -> Symbol:
        if name in frame.names:
            return frame.names[name]
        code = frame.function.__code__
        if name in code.co_varnames or name in code.co_cellvars:
            raise Unsupported(f"`{name}` is not assigned on every path to here")
        if name in code.co_freevars:
            try:
                cell = frame.function.__closure__[code.co_freevars.index(name)]
                return from_python(cell.cell_contents)
            except ValueError:
                raise Unsupported(f"the function around this one never assigns `{name}`") from None
        if name not in code.co_names and name.startswith("__"):
            raise Unsupported(f"inside a class, Python reads `{name}` as another name: rename it")
        for scope in (frame.function.__globals__, vars(builtins)):
            if name in scope:
                return from_python(scope[name])
        known = [*frame.names, *frame.function.__globals__]
        raise Unsupported(f"unknown name `{name}`.{suggestion(name, known)}")

    def _attribute(self, owner: Symbol, name: str) -> Symbol:
        if owner is SELF:
            return self._member(name)
        if isinstance(owner, Static) and isinstance(owner.value, ModuleType | type | DType):
            if hasattr(owner.value, name):
                return from_python(getattr(owner.value, name))
            known = list(owner.value.__members__) if isinstance(owner.value, enum.EnumType) else []
            raise Unsupported(f"{describe(owner)} has no `{name}`.{suggestion(name, known)}")
        raise Unsupported(f"a spec cannot use `.{name}` of {describe(owner)}")

    def _call(self, node: ast.Call, frame: Frame) -> Symbol:
        callee = self.value(node.func, frame)
        function: Any = callee.value if isinstance(callee, Static) else None
        arguments = self._items(node.args, frame)
        if any(keyword.arg is None for keyword in node.keywords):
            raise Unsupported("a spec cannot use `**` in a call")
        keywords = {str(k.arg): self.value(k.value, frame) for k in node.keywords}
        if callable(function) and function in HELPERS and not keywords:
            return apply(HELPERS[function], *(as_expr(a, "an argument") for a in arguments))
        if function is dsl.SameAs:
            return Static(dsl.SameAs(_text(_bind(function, arguments, keywords)["buffer"])))
        if function is dsl.require:
            return self._require(_bind(function, arguments, keywords), frame)
        if function in _RECORDS:
            return _record(function, _bind(function, arguments, keywords), frame.at(node))
        if inspect.ismethod(function) and function.__self__ is SELF:
            function, arguments = function.__func__, [SELF, *arguments]
        if not isinstance(function, FunctionType) or not (found := load.definition_of(function)):
            raise Unsupported(f"a spec cannot call `{ast.unparse(node.func)}`")
        # Problems inside one of the language's own helpers are reported at its call.
        builtin = function.__module__.startswith(dsl.__name__)
        inner = Frame(function, found[1], _bind(function, arguments, keywords), frame.conditions)
        try:
            result = self.run(found[0].body, inner, may_be_none=True)
        except Problem as problem:
            raise Unsupported(problem.message) if builtin else problem from None
        if builtin and isinstance(result, Record):
            return attrs.evolve(result, location=frame.at(node))
        return result

    def _require(self, arguments: dict[str, Symbol], frame: Frame) -> Symbol:
        holds = operations.expect(as_expr(arguments["condition"], "a rule"), "bool", "a rule")
        if frame.conditions:
            holds = apply("or", *(apply("not", test) for test in frame.conditions), holds)
        self.rules.append(Rule(name="", message=_text(arguments["message"]), holds=holds))
        return Static(None)


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """Return the signature of the code that runs, and not of a function that it wraps."""
    return inspect.signature(function, follow_wrapped=False)


def _returns(node: ast.stmt) -> bool:
    return any(isinstance(inner, ast.Return) for inner in ast.walk(node))


def _outside(node: ast.AST) -> Unsupported:
    what = _CONSTRUCTS.get(type(node)) or f"`{ast.unparse(node).splitlines()[0][:60]}`"
    return Unsupported(f"{what} is outside the Python subset that a spec can use")


def _text(symbol: Symbol) -> str:
    if not (isinstance(symbol, Static) and isinstance(symbol.value, str)):
        raise Unsupported(f"expected a string, got {describe(symbol)}")
    return symbol.value


def _bind(
    function: Callable[..., object], arguments: list[Symbol], keywords: dict[str, Symbol]
) -> dict[str, Symbol]:
    """Match symbols to a signature. `*shape` becomes a tuple, and `**buffers` is spread."""
    signature = signature_of(function)
    try:
        given = signature.bind(*arguments, **keywords).arguments
    except TypeError as error:
        raise Unsupported(f"{function.__name__}: {error}") from None
    bound: dict[str, Symbol] = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            bound |= given.get(name, {}) if function in _RECORDS else {name: Static({})}
        elif name in given or parameter.kind is parameter.VAR_POSITIONAL:
            bound[name] = given.get(name, ())
        else:
            bound[name] = from_python(parameter.default)
    return bound


def _record(kind: type, fields: dict[str, Symbol], location: Location) -> Record:
    if kind is dsl.Launch:
        for name in ("grid", "block", "cluster"):
            given = fields[name]
            axes = given if isinstance(given, tuple) else (given,)
            if not 1 <= len(axes) <= 3:
                raise Unsupported(f"a {name} has one to three axes, got {len(axes)}")
            fields[name] = (*axes, ONE, ONE)[:3]
    return Record(kind, fields, location)


def _binary(op: str, left: Symbol, right: Symbol) -> Symbol:
    if op == "|" and isinstance(left, Static) and isinstance(right, Static):
        first, second = left.value, right.value
        if isinstance(first, DType | DTypeChoice) and isinstance(second, DType | DTypeChoice):
            return Static(first | second)
    if op == "*" and isinstance(left, tuple) and isinstance(right, Expr):
        if (
            right.op != "constant"
            or right.type != "int"
            or len(left) * int(right.leaf) > _MAX_ITEMS
        ):
            raise Unsupported(f"a tuple is repeated by a constant, up to {_MAX_ITEMS} items")
        return left * int(right.leaf)
    return apply(op, *(as_expr(side, f"an operand of `{op}`") for side in (left, right)))


def _compare(op: ast.cmpop, left: Symbol, right: Symbol) -> Expr:
    if Static(None) in (left, right):
        raise Unsupported(
            "None can be tested only at the top of a kernel, to give a parameter its default: "
            "`if name is None: name = ...`"
        )
    value = as_expr(left, "what is compared")
    if isinstance(op, ast.In | ast.NotIn):
        if not (isinstance(right, tuple) and right):
            raise Unsupported(f"`in` takes a tuple of values, not {describe(right)}")
        tests = [apply("==", value, as_expr(item, "an item")) for item in right]
        found = tests[0] if len(tests) == 1 else apply("or", *tests)
        return found if isinstance(op, ast.In) else apply("not", found)
    name = OPERATORS.get(type(op)) or ("==" if isinstance(op, ast.Is) else "!=")
    other = as_expr(right, "what is compared")
    if value.op == "constant":
        # `1 <= k` reads better as `k >= 1` once its chain is taken apart.
        return apply(name.translate(str.maketrans("<>", "><")), other, value)
    return apply(name, value, other)
