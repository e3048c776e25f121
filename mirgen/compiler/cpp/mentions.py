"""Follows names from a kernel through the text around it, with no parser.

It errs one way: it may take a name for used that is not.
"""

import collections
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mirgen.compiler.cpp.outline import Outline, Span, Unbalanced, declared_in
from mirgen.compiler.cpp.tokens import Row, rows_of

_ALWAYS = "operator"
_NO_TYPES = ("return", "else", "case", "sizeof", "do", "and", "or", "not")


class _Entry(NamedTuple):
    owner: str
    """The class that must be mentioned too."""
    words: frozenset[str]


class Mentions:
    """The macros, functions, classes and variables of a text, each with the words in it."""

    def __init__(self, text: str) -> None:
        self._entries: dict[str, list[_Entry]] = collections.defaultdict(list)
        self.unfilled: dict[str, int] = {}
        """The line of each `__constant__` variable that has no initializer."""
        words, lines = [], []
        for row in _live(text):
            if row.directive == "define" and row.words[2:]:
                self._entries[row.words[2]].append(_Entry("", frozenset(row.words[3:])))
            elif row.directive is None:
                words += row.words
                lines += [row.line] * len(row.spans)
        try:
            self._outline = Outline(words)
        except Unbalanced:
            # The branches of an `#if` may each open a brace. Any of it may be used, then.
            self._entries[_ALWAYS].append(_Entry("", frozenset(words)))
            return
        for span in self._outline.declarations():
            names = self._add(span, "")
            head = [words[i] for i in self._outline.outermost(span.start, span.end)]
            for name in names if "__constant__" in head else ():
                after = [word for word in head[head.index(name) + 1 :] if word != "["]
                if after[:1] in ([","], [";"]):
                    self.unfilled[name] = lines[span.start]

    def reached_from(self, text: str) -> set[str]:
        """Return the tokens of `text`, and of all that it leads to."""
        reached = {_ALWAYS, *_used([word for row in _live(text) for word in row.words])}
        while True:
            entries = (entry for name in reached for entry in self._entries.get(name, ()))
            found = set().union(*(e.words for e in entries if not e.owner or e.owner in reached))
            if found <= reached:
                return reached
            reached |= found

    def _add(self, span: Span, owner: str) -> list[str]:
        outline, words = self._outline, self._outline.words
        if span.class_name is not None and span.body is not None:
            after = words[outline.partner[span.body] : span.end]
            names = [name for name in (span.class_name, *after) if name.isidentifier()]
            label = span.class_name or "".join(names[:1])
            own = [*words[span.start : span.body], label]
            for member in span.members:
                self._add(member, label)
        else:
            head = [words[i] for i in outline.outermost(span.start, span.end)]
            names, own = list(declared_in(head)), list(words[span.start : span.end])
            if "(" not in head:
                # Variables that are declared together do not use each other.
                own = [word for word in own if word not in names]
            # An operator, and a field's default, are used with no word for it.
            is_field = "(" not in head or "=" in head[: head.index("(")]
            if owner and (is_field or _ALWAYS in head):
                names = [owner]
            elif _ALWAYS in head:
                classes = [a for a, b in zip(head, head[2:], strict=False) if b == _ALWAYS]
                names = classes if head[head.index(_ALWAYS) - 1] == "::" else [_ALWAYS]
        for name in names:
            self._entries[name].append(_Entry(owner, frozenset(_used(own))))
        return names


def _used(words: Sequence[str]) -> Iterator[str]:
    """Yield the words, less the plain local variables and the fields."""
    triples = list(zip(["", *words], words, [*words[1:], ""], strict=False))
    local = {
        word
        for before, word, after in triples
        if after in ("=", ";", ",", ")", "[") and before.isidentifier() and before not in _NO_TYPES
        if before not in ("struct", "class", "typename", "const", "public", "using", "new")
    }
    for before, word, after in triples:
        if (
            after in ("(", "<", "::")
            or before == "::"
            or (word not in local and before not in (".", "->"))
        ):
            yield word


def _live(text: str) -> Iterable[Row]:
    """Yield the rows that are not under `#if 0`."""
    depth = 0
    for row in rows_of(text):
        directive = row.directive or ""
        if not depth:
            depth = int(directive == "if" and row.words[2:] in (["0"], ["false"]))
            yield row
        elif re.fullmatch("if(n?def)?", directive):
            depth += 1
        elif directive == "endif" or (depth == 1 and directive.startswith("el")):
            depth -= 1
