"""Splits C++ text into logical lines, and those into tokens."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

_TOKEN = re.compile(
    r"""
      (?P<gap> (?: [^\S\n] | \\\n )+ | //(?:\\\n|[^\n])* | /\*.*?(?:\*/|\Z) )
    | (?:u8|[uUL])? R"(?P<fence>[^()\\\s"]{0,16}) \( .*? \) (?P=fence)"
    | (?:u8|[uUL])? (?: "(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)*' )
    | \.?\d (?: [eEpP][+-] | '\w | [\w.] )*
    | [\w$]+
    | <<< | \.\.\. | <<= | >>= | ->\*? | :: | \#\# | && | \|\| | \+\+ | -- | << | >>
    | [-+*/%&|^<>=!]= | .
    """,
    re.VERBOSE | re.DOTALL,
)

Place: TypeAlias = tuple[int, int]
"""The index of a row, and an offset in its text."""


class Token(NamedTuple):
    """A token. One that comes from a macro has the place of the macro's whole call."""

    text: str
    start: Place
    end: Place

    @property
    def is_name(self) -> bool:
        return self.text.isidentifier()


class Row(NamedTuple):
    """A logical line, which a backslash or a comment may spread over several."""

    line: int
    text: str
    spans: tuple[tuple[int, int], ...]

    @property
    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans]

    @property
    def directive(self) -> str | None:
        """Its name, such as `include`, if the row is one."""
        first = [self.text[start:end] for start, end in self.spans[:2]]
        return "".join(first[1:]) if first[:1] == ["#"] else None

    def tokens(self, index: int) -> list[Token]:
        return [Token(self.text[a:b], (index, a), (index, b)) for a, b in self.spans]


def rows_of(text: str) -> Iterator[Row]:
    """Yield the logical lines of a text."""
    start, line = 0, 1
    spans: list[tuple[int, int]] = []
    for match in _TOKEN.finditer(text + "\n"):
        if match[0] == "\n" or match.end() > len(text):
            row = text[start : match.end() - 1]
            yield Row(line, row, tuple(spans))
            start, line, spans = match.end(), line + row.count("\n") + 1, []
        elif not match["gap"]:
            spans.append((match.start() - start, match.end() - start))


def words_of(text: str) -> list[str]:
    """Return the text of each token."""
    return [word for row in rows_of(text) for word in row.words]


def joined(words: Iterable[str]) -> str:
    """Print tokens on one line, as a person might."""
    text = ""
    for word in words:
        tight = word in (",", ";", ")", "]", "[", "::", "*", "&", ">", ">>", "(", "<")
        apart = text[-1:] + word[:1] in ("/*", "&&", "<<", ">>", "::")
        opened = text.endswith(("(", "[", "::", "<")) and word[:1] not in "<=:"
        text += word if not text or ((tight or opened) and not apart) else f" {word}"
    return text
