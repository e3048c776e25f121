"""Finds where declarations begin and end, by their brackets alone.

What one declaration means is a parser's job. Giving it one at a time keeps what it cannot read
from costing the rest of the file.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

ATTRIBUTES = frozenset(
    """
    __align__ __attribute__ __block_size__ __builtin_align__ __cluster_dims__ __declspec
    __launch_bounds__ __maxnreg__ _Pragma alignas
    """.split()  # noqa: SIM905
)
"""Words whose brackets hold neither parameters nor an initializer."""

_AFTER_NAME = ("(", "<", "=", ";", "[", ",", "{")
_NO_NAMES = ATTRIBUTES | {"template", "decltype", "noexcept", "static_assert", "sizeof"}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
# After a `}`, these show that the declaration goes on.
_GOES_ON = frozenset((";", ",", "{", ">", ">>", "(", ".", "...", "=", "+", "-", "*", "/", "?"))


class Unbalanced(Exception):
    """A bracket has no partner."""

    def __init__(self, index: int) -> None:
        self.index = index


class Span(NamedTuple):
    """One declaration, as indices of words."""

    start: int
    end: int
    namespaces: tuple[str, ...]
    """Those around it. One with no name is empty."""
    body: int | None
    """Where its last pair of braces opens, or its class's."""
    class_name: str | None
    """Set if it defines a class, a struct or a union."""
    members: tuple["Span", ...]


class Outline:
    """The brackets and declarations of some tokens, among which is no directive."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        self.partner: dict[int, int] = {}
        self.scopes: list[tuple[int, int, tuple[str, ...]]] = []
        """The braces of each namespace and its full name, once `declarations` has run."""
        opened = []
        for index, word in enumerate(words):
            if word in _CLOSERS:
                opened.append(index)
            elif word in (")", "]", "}"):
                if not opened or _CLOSERS[words[opened[-1]]] != word:
                    raise Unbalanced(index)
                self.partner[opened.pop()] = index
        if opened:
            raise Unbalanced(opened[-1])

    def declarations(self, namespaces: tuple[str, ...] = ()) -> list[Span]:
        """Return the declarations of the file and of its namespaces."""
        return list(self._split(0, len(self.words), namespaces))

    def outermost(self, start: int, end: int) -> Iterator[int]:
        """Yield the indices of a range, less what is inside brackets and the closing ones."""
        while start < end:
            yield start
            start = self.partner.get(start, start) + 1

    def _split(self, start: int, end: int, namespaces: tuple[str, ...]) -> Iterator[Span]:
        words = self.words
        body, name, typed = None, None, False
        for index in self.outermost(start, end):
            word, stop = words[index], self.partner.get(index, index) + 1
            if word == "{":
                head = [words[i] for i in self.outermost(start, index)]
                if "namespace" in head or (head[-2:-1] == ["extern"] and head[-1][0] == '"'):
                    inner = head[head.index("namespace") + 1 :] if "namespace" in head else None
                    names = [w for w in inner or () if w.isidentifier() and w not in ATTRIBUTES]
                    opened = () if inner is None else tuple(names) or ("",)
                    self.scopes.append((index, stop - 1, namespaces + opened))
                    yield from self._split(index + 1, stop - 1, namespaces + opened)
                    start = stop
                    continue
                if not typed:
                    body, (key, name) = index, self._type_head(start, index)
                    typed, name = bool(key), None if key in ("", "enum") else name
                if typed or (stop < end and words[stop] in _GOES_ON):
                    continue
            elif word == ":" and words[index - 1] in ("public", "protected", "private"):
                start = stop
                continue
            elif word != ";":
                continue
            inside = name is not None and body is not None
            members = self._split(body + 1, self.partner[body], ()) if body and inside else ()
            yield Span(start, stop, namespaces, body, name, tuple(members))
            start, body, name, typed = stop, None, None, False
        if start < end:
            yield Span(start, end, namespaces, body, name, ())

    def _type_head(self, start: int, end: int) -> tuple[str, str]:
        """Return the keyword and the name, if the braces at `end` are those of a type."""
        head = [self.words[index] for index in self.outermost(start, end)]
        for position, key in enumerate(head):
            if key not in ("struct", "class", "union", "enum"):
                continue
            name, previous, depth = "", key, 0
            for word in [*head[position + 1 :], ":"]:
                if word == "<" or depth:
                    depth = max(0, depth + {"<": 1, ">": -1, ">>": -2}.get(word, 0))
                elif word == ":":
                    return key, name
                elif word.isidentifier():
                    skipped = word in ATTRIBUTES or word in ("final", "class", "struct")
                    name = name if skipped else word
                elif word not in ("::", "[") and previous not in ATTRIBUTES:
                    break
                previous = word
        return "", ""


def declared_in(head: Sequence[str]) -> Iterator[str]:
    """Yield the names that a declaration may declare, given its words outside brackets."""
    depth, candidate, initializer = 0, "", False
    for word, following in itertools.pairwise(head):
        if word == "<" and not initializer:
            depth += 1
        elif depth:
            depth = max(0, depth - {">": 1, ">>": 2}.get(word, 0))
            if not depth and following == "(" and candidate:
                yield candidate
        elif word in ("=", ","):
            initializer = word == "="
        elif word.isidentifier() and following in _AFTER_NAME and not initializer:
            candidate = "" if word in _NO_NAMES else word
            if candidate and following != "<":
                yield candidate
    if depth:
        # A `<` was a comparison.
        yield from (a for a, b in itertools.pairwise(head) if b == "(" and a.isidentifier())
