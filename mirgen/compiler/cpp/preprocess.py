"""Reads a file and its headers as a preprocessor does, but keeps every line as it was written.

A build cannot settle every `#if`: the architecture is not known yet, and options may add macros.
It settles those that ask only which compiler this is. Any other stays in the text. Of its
branches, the one that an H100 would take joins the text around it, and each of the others is a
stream of its own.
"""

import collections
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from mirgen.compiler.cpp.macros import Expander, Macro, TooLarge, value_of
from mirgen.compiler.cpp.tokens import Row, Token, rows_of, words_of
from mirgen.compiler.diagnostics import Location, Problem, read_source

_MAX_NESTING = 100
_MAX_ROWS = 1_000_000
# What nvcc defines while it compiles device code on Linux, and what hides host code from NVRTC.
_ALWAYS = {
    **dict.fromkeys(("__CUDACC__", "__NVCC__", "__CUDACC_RTC__", "__linux__", "__unix__"), "1"),
    "__GNUC__": "12",
}
_NEVER = re.compile(r"_+(HIP\w*|WIN32|WIN64|MSC_VER|APPLE__|clang__)|(\w+_)?USE_(ROCM|HIP|MUSA)")
_DEFINED = r"\bdefined (?:\( (\w+) \)|(\w+))"
_ALWAYS_DEFINED = {"__CUDA_ARCH__": "900", "__cplusplus": "201703L"}
_LIKELY = {
    **dict.fromkeys(("CUDA_VERSION", "CUDART_VERSION"), "13000"),
    "__CUDACC_VER_MAJOR__": "13",
    "CUB_VERSION": "300000",
}

Finder = Callable[[str, Path | None], Path | None]
"""Takes a header's name and, if that is in quotes, the including file. Returns one to inline."""


class Entry(NamedTuple):
    """A row of the text, with its headers in place."""

    row: Row
    path: Path | None

    @property
    def location(self) -> Location | None:
        return Location(self.path, self.row.line) if self.path else None


@attrs.define
class Stream:
    """Tokens that the compiler may see one after the other, with their macros expanded."""

    start: int
    end: int = 0
    """Its rows."""
    tokens: list[Token] = attrs.Factory(list)
    others: "list[Stream]" = attrs.Factory(list)
    """The branches in it that are probably not taken."""

    def words(self) -> Iterator[str]:
        yield from (token.text for token in self.tokens)
        for other in self.others:
            yield from other.words()


class Include(NamedTuple):
    """An `#include` that is left in the text."""

    name: str
    likely: bool


class _Group(NamedTuple):
    """`#if` to `#endif`: each directive with the rows under it."""

    branches: list[tuple[Row, "list[Row | _Group]"]]
    end: Row


class Preprocessor:
    """Reads files one after the other, as parts of one text."""

    def __init__(self, find: Finder, options: Sequence[str]) -> None:
        self.entries: list[Entry] = []
        self.stream = Stream(0)
        self.includes: dict[int, Include] = {}
        self.definitions: dict[str, list[Macro]] = collections.defaultdict(list)
        self.settled: set[str] = set()
        """The compiler's macros that conditions asked about."""
        self._find = find
        self._macros: dict[str, Macro | None] = {}
        given = [f"{name} {value}" for name, value in (_ALWAYS_DEFINED | _LIKELY).items()]
        given += [" ".join([*o[2:].split("=", 1), "1"][:2]) for o in options if o[1] == "D"]
        for text in given:
            self._define(next(rows_of(f"#define {text}")))
        self._current, self._raw = self.stream, list[Token]()
        self._unconditional: set[str] = set()
        self._pasted: dict[str, set[str]] = collections.defaultdict(set)
        self._open: list[Path] = []
        self._branches: tuple[int, ...] = ()
        self._seen: dict[Path, list[tuple[int, ...]]] = {}
        self._passed: dict[tuple[Path, int], list[tuple[int, ...]]] = collections.defaultdict(list)
        """For each group that defines the macro it asks about, the branches it was read in."""
        self._undefined: set[str] = set()
        self._files: dict[Path, tuple[list[Row | _Group], bool]] = {}

    def read(self, path: Path) -> None:
        try:
            self._file(path)
            self._flush()
        except TooLarge as error:
            where = self.entries[error.place[0]].location or Location(path)
            raise Problem(where, "this macro grows past the limit of 2,000,000 tokens") from None
        self.stream.end = len(self.entries)

    def closure(self, words: Iterable[str]) -> set[str]:
        """Return some words, and all that any definition of a macro among them leads to."""
        found, pending = set[str](), list(words)
        while pending:
            if (word := pending.pop()) not in found:
                found.add(word)
                for macro in self.definitions.get(word, ()):
                    pending += (w for w in macro.body if w not in (macro.parameters or ()))
                pending += self._pasted.get(word, ())
        return found

    def whole(self) -> str:
        """Return every token of every file, dead branches included, with spaces between."""
        return " ".join(word for path in self._files for word in words_of(read_source(path)))

    def is_defined_in_text(self, name: str) -> bool:
        """Tell whether a macro is the text's own, with no `#if` around it."""
        return name in self._unconditional

    def _file(self, path: Path) -> None:
        if path not in self._files:
            self._files[path] = _read(path)
        items, once = self._files[path]
        earlier = self._seen.setdefault(path, [])
        if path in self._open or (once and any(self._branches[: len(b)] == b for b in earlier)):
            return
        self._open.append(path)
        # A header first met under an `#if` may be needed again.
        if once and (self._branches or earlier):
            guard = f"MIRGEN_HEADER_{list(self._files).index(path)}"
            first, define, last = rows_of(f"#ifndef {guard}\n#define {guard}\n#endif")
            earlier.append(self._branches)
            self._group(_Group([(first, [define, *items])], last), path, own=True)
        else:
            earlier.append(self._branches)
            self._items(items, path)
        self._open.pop()

    def _items(self, items: "Sequence[Row | _Group]", path: Path) -> None:
        for item in items:
            if isinstance(item, _Group):
                self._group(item, path)
            elif item.directive is None:
                self._raw += item.tokens(len(self.entries))
                self.entries.append(Entry(item, path))
            elif item.directive == "include":
                self._include(item, path)
            elif item.directive not in ("line", "") and item.words[1:] != ["pragma", "once"]:
                if item.directive in ("define", "undef") and item.words[2:]:
                    self._flush()
                    self._define(item)
                    self._unconditional.update(item.words[2:3] * (not self._branches))
                self.entries.append(Entry(item, path))

    def _define(self, row: Row) -> None:
        macro = self._macros[row.words[2]] = Macro.of(row) if row.directive == "define" else None
        if row.directive == "undef":
            self._undefined.add(row.words[2])
        if macro and macro not in self.definitions[macro.name]:
            self.definitions[macro.name].append(macro)

    def _flush(self) -> None:
        self._current.tokens += Expander(self._macros, self._pasted).expand(self._raw)
        self._raw = []

    def _expanded(self, words: Sequence[str]) -> list[str]:
        place = len(self.entries) - 1, 0
        tokens = [Token(word, place, place) for word in words]
        return [token.text for token in Expander(self._macros, self._pasted).expand(tokens)]

    def _include(self, row: Row, path: Path) -> None:
        text = row.text[row.spans[2][0] :] if row.spans[2:] else ""
        if text[:1] not in '<"':
            text = "".join(self._expanded(row.words[2:]))
        named = re.match(r'"([^"]+)"|<([^>]+)>', text)
        name = named[1] or named[2] if named else text
        if not (found := self._find(name, path if text[:1] == '"' else None)):
            self.includes[len(self.entries)] = Include(name, self._current is self.stream)
            self.entries.append(Entry(row, path))
        elif len(self._open) >= _MAX_NESTING or len(self.entries) > _MAX_ROWS:
            raise Problem(
                Location(path, row.line),
                f"this passes the limit of {_MAX_NESTING} nested includes, or of {_MAX_ROWS} lines",
            )
        else:
            self._file(found)

    def _group(self, group: _Group, path: Path, *, own: bool = False) -> None:
        opened, taken, outer = False, False, self._branches
        for row, items in group.branches[not own and self._is_spent(group, path) :]:
            written = _condition(row)
            words = self._with_known(written)
            certain = value_of(words_of(re.sub(_DEFINED, "unknown", " ".join(words))), None)
            if certain == 0:
                continue
            if certain and not opened:
                self._items(items, path)
                return
            if certain or words != written or opened != row.words[1].startswith("el"):
                text = "#else" if certain else f"#{'el' * opened}if {' '.join(words)}"
                # A header's name has no spaces.
                text = re.sub(r"(?<=include \( <).*?>", lambda m: m[0].replace(" ", ""), text)
                row = next(rows_of(text))._replace(line=row.line)
            # Past a guard of ours, its header has been read whichever way that went.
            self._branches = outer if own else (*outer, len(self.entries))
            self.entries.append(Entry(row, None if own else path))
            if not taken and (taken := self._is_likely(words)):
                self._items(items, path)
            else:
                self._aside(items, path)
            opened, self._branches = True, outer
            if certain:
                break
        if opened:
            self.entries.append(Entry(group.end, None if own else path))

    def _is_spent(self, group: _Group, path: Path) -> bool:
        """Note that a group is read, and tell whether an earlier reading shut its first branch.

        So it is with an include guard of any form, such as one with a value or an `#elif`.
        """
        row, items = group.branches[0]
        test = [word for word in _condition(row) if word not in "()"]
        heads = (item.words[1:3] for item in items if isinstance(item, Row) and item.directive)
        if test[:2] != ["!", "defined"] or ["define", *test[2:]] not in heads:
            return False
        earlier = self._passed[path, row.line]
        spent = any(self._branches[: len(branches)] == branches for branches in earlier)
        earlier.append(self._branches)
        return spent and self._undefined.isdisjoint(test[2:])

    def _aside(self, items: "Sequence[Row | _Group]", path: Path) -> None:
        """Read a branch that is probably not taken, and forget its macros."""
        before = self._current, self._raw, self._macros
        self._current.others.append(other := Stream(len(self.entries)))
        self._current, self._raw, self._macros = other, [], dict(self._macros)
        self._items(items, path)
        self._flush()
        other.end = len(self.entries)
        self._current, self._raw, self._macros = before

    def _with_known(self, words: Sequence[str]) -> list[str]:
        """Put in the values of the macros that say which compiler this is."""

        def known(match: re.Match[str]) -> str:
            tested, name = match[1] or match[2], match[1] or match[2] or match[3]
            if name in self.definitions and name not in _ALWAYS_DEFINED:
                return match[0]
            if name in _ALWAYS or _NEVER.fullmatch(name) or (tested and name in _ALWAYS_DEFINED):
                self.settled.add(name)
                return "0" if _NEVER.fullmatch(name) else "1" if tested else _ALWAYS[name]
            return match[0]

        return words_of(re.sub(rf"{_DEFINED}|\b(\w+)", known, " ".join(words)))

    def _is_likely(self, words: Sequence[str]) -> bool:
        def defined(match: re.Match[str]) -> str:
            return str(int(bool(self._macros.get(match[1] or match[2]))))

        text = " ".join(words)
        for _ in range(2):
            text = re.sub(_DEFINED, defined, text)
            text = " ".join(self._expanded(words_of(text)))
        return bool(value_of(words_of(text), 0))


def _condition(row: Row) -> list[str]:
    name, words = row.words[1], row.words[2:]
    if name.endswith("def"):
        return ["!"] * name.endswith("ndef") + ["defined", "(", *words[:1], ")"]
    return ["1"] if name == "else" else words


def _read(path: Path) -> tuple[list[Row | _Group], bool]:
    """Return a file's rows and groups, and whether it is to be read only once."""
    levels: list[list[tuple[Row, list[Row | _Group]]]] = [[(Row(0, "", ()), [])]]
    once = False
    for row in rows_of(read_source(path)):
        directive = row.directive or ""
        once |= directive == "pragma" and row.words[2:] == ["once"]
        if directive in ("if", "ifdef", "ifndef"):
            levels.append([(row, [])])
        elif directive not in ("elif", "elifdef", "elifndef", "else", "endif"):
            levels[-1][-1][1].append(row)
        elif len(levels) == 1:
            raise Problem(Location(path, row.line), f"this #{directive} has no #if")
        elif directive == "endif":
            group = _Group(levels.pop(), row)
            levels[-1][-1][1].append(group)
        else:
            levels[-1].append((row, []))
    if len(levels) > 1:
        raise Problem(Location(path, levels[-1][0][0].line), "this #if has no #endif")
    items = levels[0][0][1]
    code = [i for i in items if isinstance(i, _Group) or (i.spans and i.directive != "pragma")]
    if len(code) == 1 and isinstance(code[0], _Group) and _is_guard(code[0]):
        index = items.index(code[0])
        return [*items[:index], *code[0].branches[0][1], *items[index + 1 :]], True
    return items, once


def _is_guard(group: _Group) -> bool:
    row, items = group.branches[0]
    test = [word for word in _condition(row) if word not in "()"]
    code = [item for item in items if isinstance(item, _Group) or item.spans]
    if len(group.branches) > 1 or test[:2] != ["!", "defined"] or len(code) < 2:
        return False
    return isinstance(code[0], Row) and code[0].words[1:] in (
        ["define", *test[2:]],
        ["define", *test[2:], "1"],
    )
