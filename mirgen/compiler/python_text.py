"""Prints expressions and users' text as Python, and folds long lines."""

import ast
import json
import math
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from mirgen import arithmetic
from mirgen.compiler.expressions import EnumType, Expr
from mirgen.compiler.operations import OPERATORS

WIDTH = 100

_NODES = {symbol: node for node, symbol in OPERATORS.items()}
_FUNCTIONS = {
    "ceil_div": "rt.ceil_div",
    "round_up": "rt.round_up",
    "isfinite": "math.isfinite",
    "sqrt": "math.sqrt",
    "pow": "math.pow",
}
_STRING = r'"(?:[^"\\]|\\.)*"'
# Where to break an expression, loosest binding first.
_BREAKS = (" if | else ", " or ", " and ", " [=!<>]= | [<>] ", " [-+] ", r" (?:\*|//|/|%) ")


def code(expr: Expr, owner: str) -> str:
    """Print an expression for generated code, in which `owner` names the family."""
    return ast.unparse(_node(expr, f"{owner}.", qualified=True))


def prose(expr: Expr) -> str:
    """Print an expression for a message or a docstring."""
    return ast.unparse(_node(expr, "", qualified=False))


def value_of(expr: Expr, members: Mapping[str, Expr]) -> Any:
    """Work an expression out as generated code would. Raise `KeyError` for an unknown name."""
    known: dict[str, object] = {}

    class Members:
        def __getattr__(self, name: str) -> object:
            if name not in known:
                known[name] = run(members[name])
            return known[name]

    def run(part: Expr) -> object:
        if part.arguments() or "enums." in (text := code(part, "spec")):
            raise KeyError(part)
        return eval(text, {"spec": Members(), "rt": arithmetic, "math": math})

    return run(expr)


def _node(expr: Expr, owner: str, *, qualified: bool) -> ast.expr:
    operands = [_node(operand, owner, qualified=qualified) for operand in expr.operands]
    node = _NODES.get(expr.op)
    operator = node() if node else None
    if expr.op == "constant":
        return _constant(expr, qualified)
    if expr.name:
        return ast.Name((owner if expr.op == "member" else "") + expr.name)
    if expr.op == "if":
        return ast.IfExp(*operands)
    if isinstance(operator, ast.operator):
        return ast.BinOp(operands[0], operator, operands[1])
    if isinstance(operator, ast.unaryop):
        return ast.UnaryOp(operator, operands[0])
    if isinstance(operator, ast.boolop):
        # `unparse` would leave the first `and` of an `or` bare, which linters object to.
        if isinstance(operator, ast.Or) and expr.operands[0].op == "and":
            operands[0] = ast.Name(f"({ast.unparse(operands[0])})")
        return ast.BoolOp(operator, operands)
    if isinstance(operator, ast.cmpop):
        return ast.Compare(operands[0], [operator], operands[1:])
    function = _FUNCTIONS.get(expr.op, expr.op) if qualified else expr.op
    return ast.Call(ast.Name(function), operands, [])


def _constant(expr: Expr, qualified: bool) -> ast.expr:
    if isinstance(expr.type, EnumType):
        return ast.Name(f"enums.{expr.type.name}.{expr.leaf}" if qualified else str(expr.leaf))
    assert not isinstance(expr.leaf, str)
    if expr.leaf < 0:
        size = Expr("constant", expr.type, leaf=-expr.leaf)
        return ast.UnaryOp(ast.USub(), _constant(size, qualified))
    if isinstance(expr.leaf, float) and not math.isfinite(expr.leaf):
        return ast.Name("math." * qualified + str(expr.leaf))
    return ast.Constant(expr.leaf)


def _escape(text: str) -> str:
    """Spell out what is not printable, so that it cannot end a line or a string."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def string(text: str) -> str:
    """Print text as a string literal."""
    return _escape(json.dumps(text, ensure_ascii=False))


def comment(text: str) -> str:
    """Make text safe on one line of a Python or C++ comment."""
    return _escape(" ".join(text.split())).replace("\\", "/")


def docstring(text: str, indent: int) -> str:
    """Print text as a docstring whose first line is already indented by `indent`."""
    lines = []
    for line in text.strip().split("\n"):
        safe = _escape(line.rstrip().replace("\\", "\\\\")).replace('"', '\\"')
        hanging = " " * (len(safe) - len(safe.lstrip()))
        lines += textwrap.wrap(
            safe,
            WIDTH - indent - 3,
            subsequent_indent=hanging + "    " * bool(hanging),
            break_long_words=False,
            break_on_hyphens=False,
        ) or [""]
    if len(lines) == 1 and indent + len(lines[0]) + 6 <= WIDTH:
        return f'"""{lines[0]}"""'
    return textwrap.indent('"""' + "\n".join(lines) + '\n"""', " " * indent).lstrip()


def fold_module(text: str) -> str:
    """Fold the lines of code that are too long. Docstrings and comments stay as they are."""
    lines, in_docstring = [], False
    for line in text.split("\n"):
        statement = line.lstrip()
        quotes = 0 if statement.startswith("#") else line.count('"""')
        if in_docstring or quotes or statement.startswith("#"):
            lines.append(line)
        else:
            lines += _fold_statement(statement, len(line) - len(statement))
        in_docstring ^= quotes == 1
    return "\n".join(lines)


def _fold_statement(text: str, indent: int) -> list[str]:
    if indent + len(text) <= WIDTH:
        return [" " * indent + text]
    parts = re.fullmatch(r"(return |[\w.: ]+ = )(.*)", text)
    if parts and _breaks(parts[2]):
        text = f"{parts[1]}({parts[2]})"
    return _open_bracket(text, indent)


def _fold(text: str, indent: int) -> list[str]:
    """Fold an expression that stands inside brackets, where a line may end anywhere."""
    if indent + len(text) <= WIDTH:
        return [" " * indent + text]
    if parts := _breaks(text):
        return [line for part in parts for line in _fold(part, indent)]
    if literal := re.fullmatch(f"({_STRING})(,?)", text):
        pieces = _string_pieces(literal[1][1:-1], max(WIDTH - indent - 3, 20))
        lines = [f'{" " * indent}"{piece}"' for piece in pieces]
        return [*lines[:-1], lines[-1] + literal[2]]
    return _open_bracket(text, indent)


def _string_pieces(body: str, room: int) -> list[str]:
    pieces = [""]
    for word in re.findall(
        rf"(?:\\U.{{8}}|\\u.{{4}}|\\x..|\\.|[^ \\]){{1,{room // 10}}} *| +", body
    ):
        if len(pieces[-1] + word) <= room:
            pieces[-1] += word
            continue
        head, space, tail = pieces[-1].rpartition(" ")
        if head and len(tail + word) <= room:
            pieces[-1:] = [head + space, tail + word]
        else:
            pieces.append(word)
    return pieces


def _masked(text: str) -> str:
    """Blank out strings and the insides of brackets, keeping every position."""
    depth, masked = 0, []
    for character in re.sub(_STRING, lambda match: "_" * len(match[0]), text):
        depth -= character in ")]}"
        masked.append("_" if depth else character)
        depth += character in "([{"
    return "".join(masked)


def _split(text: str, positions: list[int]) -> Iterator[str]:
    for start, end in zip([0, *positions], [*positions, len(text)], strict=True):
        if part := text[start:end].strip():
            yield part


def _breaks(text: str) -> list[str]:
    for pattern in _BREAKS:
        if found := [match.start() for match in re.finditer(pattern, _masked(text))]:
            return list(_split(text, found))
    return []


def _open_bracket(text: str, indent: int) -> list[str]:
    """Put the contents of the widest bracket on lines of their own."""
    brackets = re.finditer(r"[(\[{](_+)[)\]}]", _masked(text))
    widest = max(brackets, key=lambda match: len(match[1]), default=None)
    if widest is None:
        return [" " * indent + text]
    start, end = widest.span(1)
    body = text[start:end]
    items = list(_split(body, [match.end() for match in re.finditer(",", _masked(body))]))
    if indent + 4 + len(body) <= WIDTH:
        items = [body]
    elif len(items) > 1:
        items[-1] = items[-1].removesuffix(",") + ","
    inner = [line for item in items for line in _fold(item, indent + 4)]
    return [" " * indent + text[:start], *inner, " " * indent + text[end:]]
