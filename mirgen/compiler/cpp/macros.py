"""Expands macros, and works out the conditions of `#if`."""

import json
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from mirgen.compiler.cpp.tokens import Place, Row, Token, joined, words_of

_MAX_TOKENS = 2_000_000
_LEVELS: tuple[dict[str, Callable[[int, int], int]], ...] = (
    {"||": operator.or_},
    {"&&": operator.and_},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"<<": lambda a, b: a << b % 64, ">>": lambda a, b: a >> b % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": lambda a, b: b and a // b, "%": lambda a, b: b and a % b},
)
_UNARY: dict[str, Callable[[int], int]] = {
    "!": operator.not_,
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
}
_SPELLED = {"and": "&&", "or": "||", "not": "!", "true": "1", "false": "0"}


class TooLarge(Exception):
    """An expansion has no reasonable end."""

    def __init__(self, place: Place) -> None:
        self.place = place


class Macro(NamedTuple):
    """A `#define`. The last parameter of a variadic one takes the rest."""

    name: str
    parameters: tuple[str, ...] | None
    variadic: bool
    body: tuple[str, ...]

    @classmethod
    def of(cls, row: Row) -> "Macro":
        words = row.words
        if words[3:4] != ["("] or row.spans[2][1] != row.spans[3][0] or ")" not in words:
            return cls(words[2], None, False, tuple(words[3:]))
        end = words.index(")")
        listed = " ".join(words[4:end]).split(",") if end > 4 else []
        names = tuple(part.strip(" .") or "__VA_ARGS__" for part in listed)
        return cls(words[2], names, words[end - 1] == "...", tuple(words[end + 1 :]))


class Expander:
    """Expands with the macros that `defined` holds at the time.

    `pasted` gets the names of the macros that each macro has put together with `##`.
    """

    def __init__(self, defined: Mapping[str, Macro | None], pasted: dict[str, set[str]]) -> None:
        self._defined, self._pasted = defined, pasted
        self._active: set[str] = set()
        self._made = 0

    def expand(self, tokens: Sequence[Token]) -> list[Token]:
        output: list[Token] = []
        # A string marks the end of a macro's text, inside which its name is no call.
        pending: list[Token | str] = [*reversed(tokens)]
        while pending:
            token = pending.pop()
            if isinstance(token, str):
                self._active.discard(token)
                continue
            macro = self._defined.get(token.text)
            call = self._call(macro, token, pending) if macro else None
            if not (macro and call):
                output.append(token)
                continue
            words = self._substituted(macro, call[0])
            self._made += len(words)
            if self._made > _MAX_TOKENS:
                raise TooLarge(token.start)
            self._active.add(macro.name)
            pending += [macro.name, *(Token(w, token.start, call[1]) for w in reversed(words))]
        return output

    def _call(
        self, macro: Macro, name: Token, pending: list[Token | str]
    ) -> tuple[list[list[Token]], Place] | None:
        """Take a call's arguments off the input, and return them and where it ends."""
        if macro.name in self._active:
            return None
        if macro.parameters is None:
            return [], name.end
        arguments: list[list[Token]] = [[]]
        depth = 0
        for index in reversed(range(len(pending))):
            if isinstance(token := pending[index], str):
                continue
            if not depth and token.text != "(":
                break
            depth += (token.text == "(") - (token.text == ")")
            if not depth:
                self._active -= {each for each in pending[index:] if isinstance(each, str)}
                del pending[index:]
                arguments[0].pop(0)
                return arguments, max(name.end, token.end)
            takes_rest = macro.variadic and len(arguments) == len(macro.parameters)
            if token.text == "," and depth == 1 and not takes_rest:
                arguments.append([])
            else:
                arguments[-1].append(token)
        return None

    def _substituted(self, macro: Macro, arguments: list[list[Token]]) -> list[str]:
        names = macro.parameters or ()
        given = dict(zip(names, [*arguments, *[[]] * len(names)], strict=False))
        expanded: dict[str, list[str]] = {}
        body = _with_options(macro.body, bool(macro.variadic and given[names[-1]]))
        words: list[str] = []
        for before, word, after in zip(["", *body], body, [*body[1:], ""], strict=False):
            if word == "##" or (word == "#" and after in given):
                continue
            if word not in given:
                part = [word]
            elif before == "#":
                part = [json.dumps(joined(token.text for token in given[word]))]
            elif "##" in (before, after):
                part = [token.text for token in given[word]] or [""]
            else:
                if word not in expanded:
                    expanded[word] = [token.text for token in self.expand(given[word])]
                part = expanded[word]
            if before != "##" or not words:
                words += part
            elif words[-1] == "," and word in given:
                words[-1:] = [",", *part] if given[word] else []
            else:
                if self._defined.get(whole := words[-1] + part[0]):
                    self._pasted.setdefault(macro.name, set()).add(whole)
                words[-1:] = [*(words_of(whole) or [""]), *part[1:]]
        return [word for word in words if word]


def _with_options(body: Sequence[str], has_rest: bool) -> list[str]:
    """Work `__VA_OPT__(...)` out."""
    words, depth = [], 0
    for before, word in zip(["", *body], body, strict=False):
        if depth:
            depth += (word == "(") - (word == ")")
            words += [word] * (has_rest and depth > 0)
        elif before == "__VA_OPT__":
            depth = 1
        elif word != "__VA_OPT__":
            words.append(word)
    return words


def value_of(words: Sequence[str], unknown: int | None) -> int | None:
    """Work a condition out. Each name in it is `unknown`, and None spreads as far as it matters."""
    rest = [_SPELLED.get(word, word) for word in reversed(words)]

    def take(*wanted: str) -> str:
        return rest.pop() if rest and rest[-1] in wanted else ""

    def choice() -> int | None:
        test = binary(0)
        if not take("?"):
            return test
        yes, _, no = choice(), take(":"), choice()
        return None if test is None else yes if test else no

    def binary(level: int) -> int | None:
        if level == len(_LEVELS):
            return operand()
        left = binary(level + 1)
        while op := take(*_LEVELS[level]):
            right = binary(level + 1)
            if op in ("&&", "||"):
                left, right = (side and 1 for side in (left, right))
            if op in ("&&", "||") and int(op == "||") in (left, right):
                left = int(op == "||")
            else:
                left = None if left is None or right is None else _LEVELS[level][op](left, right)
        return left

    def operand() -> int | None:
        word = rest.pop() if rest else ""
        if word in _UNARY:
            inner = operand()
            return None if inner is None else _UNARY[word](inner)
        if word == "(":
            inner, _ = choice(), take(")")
            return inner
        if number := re.fullmatch(r"(?:(0[xb][\da-f]+)|(\d+))[ul]*", word.replace("'", "").lower()):
            octal = re.fullmatch("0[0-7]+", number[2] or "")
            return int(number[1], 16) if number[1] else int(number[2], 8 if octal else 10)
        depth = len(take("("))
        while depth and rest:
            depth += {"(": 1, ")": -1}.get(rest.pop(), 0)
        return unknown

    return choice()
