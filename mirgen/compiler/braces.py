"""Tells C++'s braces from jinja2's, wherever jinja2 would take them in silence."""

import re
from collections.abc import Iterable, Iterator

import jinja2
from jinja2.lexer import Token

PLAIN_BRACES = "If the braces are C++, put a space after the first, or use `{% raw %}`"

_LITERALS = frozenset(("true", "false", "none", "True", "False", "None", "and", "or", "not"))
_DEPTH = {"lparen": 1, "lbracket": 1, "lbrace": 1, "rparen": -1, "rbracket": -1, "rbrace": -1}


def check_comments(environment: jinja2.Environment, source: str, filename: str | None) -> None:
    """Refuse a `{#` that opens no comment, such as that of `#define S(x) {#x}`."""
    opened, closed, text = 0, True, ""

    def refusal(message: str) -> Exception:
        return jinja2.TemplateSyntaxError(message, opened, filename=filename)

    try:
        for line, kind, value in environment.lex(source, filename=filename):
            if kind in ("comment_begin", "raw_begin"):
                opened, closed = line, kind == "raw_begin"
            elif kind == "comment_end":
                closed = True
            elif kind == "comment":
                in_macro = re.search(r"(?:^|\n)\s*#\s*define(?:.*\\\n)*.*\Z", text[-4000:])
                if "{#" in value or (in_macro and re.match(r"\w+\s*[,}]", value)):
                    raise refusal("this `{#` would make a comment of all up to a later `#}`")
            elif kind == "data":
                text += value
    except jinja2.TemplateSyntaxError as error:
        # jinja2 gives no file for a comment or a raw block that never ends.
        if error.filename:
            raise
        if closed:
            raise refusal(str(error.message)) from None
    if not closed:
        raise refusal("this `{#` opens a comment that never ends")


def checked_outputs(stream: Iterable[Token], filename: str | None) -> Iterator[Token]:
    """Pass tokens on, but refuse a `{{ }}` that holds what only an initializer would."""
    inside: list[Token] = []
    for token in stream:
        if token.type == "variable_begin":
            inside = []
        elif token.type != "variable_end":
            inside.append(token)
        elif holds := _initializer(inside):
            message = f"these `{{{{ }}}}` hold {holds}"
            raise jinja2.TemplateSyntaxError(message, token.lineno, filename=filename)
        yield token


def _initializer(tokens: list[Token]) -> str:
    kinds = [token.type for token in tokens]
    depth, listed, named = 0, False, False
    for before, token in zip(["", *kinds], tokens, strict=False):
        depth += _DEPTH.get(token.type, 0)
        listed |= token.type == "comma" and not depth
        # jinja2 reads `0.f` as an attribute of 0.
        named |= token.type == "name" and token.value not in _LITERALS and before != "dot"
    if not named and "string" not in kinds:
        return "only numbers" if "integer" in kinds or "float" in kinds else "only constants"
    # `{{ "{{" }}` is how jinja2 writes its own marks.
    if kinds == ["string"] and not re.search(r"[{}#%\n]|^\s*$", tokens[0].value):
        return "only a string"
    return "a list" * listed


def printable(value: object) -> object:
    """Refuse to print one of jinja2's own objects, or a list that hides an undefined name."""
    if isinstance(value, list | tuple):
        for item in value:
            str(printable(item))
    elif not isinstance(value, str | int | float | jinja2.Undefined | None):
        raise TypeError(f"these `{{{{ }}}}` give a {type(value).__name__}. {PLAIN_BRACES}")
    return value
