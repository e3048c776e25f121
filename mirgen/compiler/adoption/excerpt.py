"""Writes out the part of a file that a selection keeps, with each line as it was."""

import bisect
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from mirgen.compiler.adoption import libraries
from mirgen.compiler.adoption.selection import Selection
from mirgen.compiler.adoption.source_file import STAND_INS, Declaration, SourceFile
from mirgen.compiler.cpp.preprocess import Entry, Stream
from mirgen.compiler.cpp.tokens import Place, Row, rows_of
from mirgen.compiler.diagnostics import Location
from mirgen.compiler.includes import Line

_LASTING_PRAGMA = re.compile(r"pack|nv_diag\w+|push_macro|pop_macro")
_HOST_PRAGMA = re.compile(r"GCC|clang|comment|message|omp|warning|nv_exec_check_disable|hd_\w+")
_LICENCE = re.compile("copyright|licen[cs]e", re.IGNORECASE)
_ASKING = ("if", "ifdef", "ifndef", "elif", "pragma")
_QUALIFIERS = ("const", "volatile")
_MAX_SETTING = 3
"""A macro of so few tokens may be a setting for one of CUDA's headers."""


class _Marks:
    """Which tokens of a stream are kept. Any other text goes with the token after it."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        words = [token.text for token in stream.tokens]
        self.kept = [True] * len(words)
        self.has_refused_marks = False
        for index in (*_lambda_marks(words), *_idle_marks(words)):
            self.kept[index], self.has_refused_marks = False, True
        self._ends = [token.end for token in stream.tokens]

    def drop_unselected(self, declaration: Declaration, selection: Selection) -> None:
        span = declaration.syntax.span
        for index in _class_marks(declaration):
            self.kept[index], self.has_refused_marks = False, True
        if declaration not in selection.kept:
            self.kept[span.start : span.end] = [False] * (span.end - span.start)
        else:
            for member in declaration.members:
                self.drop_unselected(member, selection)

    def drop_namespaces(self, rows: int, declarations: Sequence[Declaration]) -> None:
        """Drop what is between the declarations of the first rows."""
        spans = [d.syntax.span for d in declarations if d.stream is self.stream and d.is_stand_in]
        inside = {index for span in spans for index in range(span.start, span.end)}
        for index in set(range(bisect.bisect_left(self._ends, (rows, 0)))) - inside:
            self.kept[index] = False

    def text_at(self, place: Place, written: str) -> str:
        """Return what becomes of some text. Of a macro's call, only a part may be kept."""
        first = bisect.bisect_right(self._ends, place)
        if first == len(self._ends):
            return ""
        end = bisect.bisect_right(self._ends, self._ends[first])
        kept, tokens = self.kept[first:end], self.stream.tokens[first:end]
        if all(kept):
            return written
        texts = [token.text for token, stays in zip(tokens, kept, strict=True) if stays]
        return " ".join(texts) if place == tokens[0].start else ""


def _lambda_marks(words: Sequence[str]) -> Iterator[int]:
    """Yield where a lambda says `__device__` or `__host__`, which NVRTC refuses."""
    marks = ("__device__", "__host__")
    for index, word in enumerate(words):
        if word in marks:
            before = [w for w in words[max(0, index - 3) : index] if w not in marks]
            after = [w for w in words[index : index + 3] if w not in marks]
            if before[-1:] in (["]"], [")"]) and after[:1] in (
                ["("],
                ["{"],
                ["->"],
                ["mutable"],
                ["<"],
            ):
                yield index


def _class_marks(declaration: Declaration) -> Iterator[int]:
    """Yield where a class template says `__device__` or `__host__`, which NVRTC refuses."""
    syntax = declaration.syntax
    if syntax.kind == "type" and "template" in syntax.marks:
        yield from (i for i in syntax.head if syntax.word(i) in ("__device__", "__host__"))


def _idle_marks(words: Sequence[str]) -> Iterator[int]:
    """Yield what nvcc ignores and NVRTC refuses: `register`, and `__restrict__` before its `*`."""
    for index, word in enumerate(words):
        if word == "register":
            yield index
        elif word in ("__restrict__", "__restrict"):
            before = (words[i] for i in range(index - 1, -1, -1) if words[i] not in _QUALIFIERS)
            after = (words[i] for i in range(index + 1, len(words)) if words[i] not in _QUALIFIERS)
            last = next(before, "")
            if last in ("(", ",", ";", "{") or (last != "*" and next(after, "") == "*"):
                yield index


class Excerpt:
    """The kept text of a file.

    Attributes:
        headers: Those that must come before it, since it uses them and does not include them.
        preamble: The declarations that must, likewise.
    """

    def __init__(self, file: SourceFile, selection: Selection, names: Iterable[str]) -> None:
        self._file, self._selection = file, selection
        entries = file.text.entries
        marks = {id(stream): _Marks(stream) for stream in file.streams}
        for declaration in file.declarations:
            marks[id(declaration.stream)].drop_unselected(declaration, selection)
        whole = marks[id(file.text.stream)]
        if not any(d.is_stand_in and d.namespaces for d in selection.kept):
            whole.drop_namespaces(file.stand_in_rows, file.declarations)
        self._marks = [whole] * len(entries)
        for stream in file.streams:
            self._marks[stream.start : stream.end] = [marks[id(stream)]] * (
                stream.end - stream.start
            )

        code = {
            index: text
            for index, entry in enumerate(entries)
            if entry.row.spans and not entry.row.directive and (text := self._code(index))
        }
        self._words = {*names, *(name for _, name in selection.uses)}
        written = (word for text in code.values() for row in rows_of(text) for word in row.words)
        self._macros = file.text.closure([*self._words, *written])
        # A condition that stays needs its macros, and those may keep further conditions.
        while True:
            self._kept = _without_empty_groups(list(self._entries(code)))
            asking = (row for _, row in self._kept if row.directive in _ASKING)
            asked = file.text.closure(word for row in asking for word in row.words)
            if asked <= self._macros:
                break
            self._macros |= asked
        self.headers, self.preamble = self._implied(self._words | asked)

    @property
    def differs_in_meaning(self) -> bool:
        """It has something that the file lacks, or lacks something that NVRTC would refuse."""
        entries = self._file.text.entries
        return self._marks[0].has_refused_marks or any(
            entries[index].path == STAND_INS and row.spans for index, row in self._kept
        )

    def lines(self) -> Iterator[Line]:
        for (_, path), row in ((self._file.text.entries[i], row) for i, row in self._kept):
            for number, text in enumerate(row.text.split("\n")):
                # Nothing may stand between a backslash and the end of its line.
                yield Line(text.rstrip(), Location(path, row.line + number) if path else None)

    def _code(self, index: int) -> str:
        row, marks = self._file.text.entries[index].row, self._marks[index]
        texts = [marks.text_at((index, start), row.text[start:end]) for start, end in row.spans]
        if not any(texts):
            return ""
        text = row.text
        for (start, end), new in zip(reversed(row.spans), reversed(texts), strict=True):
            text = text[:start] + (new or "\n" * text.count("\n", start, end)) + text[end:]
        return text

    def _entries(self, code: dict[int, str]) -> Iterator[tuple[int, Row]]:
        entries = self._file.text.entries
        contributing = {entries[index].path for index in code}
        licences = _licences(entries, contributing)
        for index, entry in enumerate(entries):
            row = entry.row
            if index in code:
                yield index, row._replace(text=code[index], spans=((0, 0),))
            elif not row.spans:
                beside_kept = self._marks[index].text_at((index, 0), "x")
                if index in licences or (beside_kept and entry.path in contributing):
                    yield index, row
            elif row.directive == "include":
                yield from ((index, each) for each in self._include(index, row))
            elif row.directive and self._keeps_directive(index, entry):
                yield index, row

    def _include(self, index: int, row: Row) -> Iterator[Row]:
        name = self._file.text.includes[index].name
        if libraries.is_library(name):
            yield from [row] * libraries.is_wanted(name, self._words)
        elif re.fullmatch(r"[\w./+-]+", name):
            # It may be the host's, or on a compile's include path.
            spelled = f'"{name}"' if '"' in row.text else f"<{name}>"
            guard, end = rows_of(f"#if __has_include({spelled})  // not found by the build\n#endif")
            yield from (guard._replace(line=row.line), row, end._replace(line=row.line))

    def _keeps_directive(self, index: int, entry: Entry) -> bool:
        row, name = entry.row, "".join(entry.row.words[2:3])
        if row.directive in ("define", "undef"):
            if name in self._macros or entry.path is None:
                return name in self._macros
            is_setting = len(row.spans) <= 3 + _MAX_SETTING and name.startswith(
                ("_", "CU", "NDEBUG")
            )
            return entry.path != STAND_INS and (is_setting or bool(self._file.unknown_headers))
        if row.directive == "pragma":
            beside_kept = self._marks[index].text_at((index, 0), "x")
            return bool(
                _LASTING_PRAGMA.fullmatch(name)
                or (beside_kept and not _HOST_PRAGMA.fullmatch(name))
            )
        return row.directive != "warning"

    def _implied(self, words: set[str]) -> tuple[list[str], list[str]]:
        file, uses = self._file, self._selection.uses
        kept = [d for d in self._selection.kept if d not in file.owners]
        own = {name for declaration in kept for name in _claimed(declaration, "")}
        words = {word for word in words - own if not file.text.is_defined_in_text(word)}
        # A word that no parser saw, such as one in an unlikely branch, has the scope `?`.
        scopes = {"std", "?"} if "std" in words else set()
        if any(d.syntax.kind == "using" and d.tokens[2].text == "std" for d in kept):
            scopes.add("")
        of_std = {
            name for scope, name in uses if scope == "std" or (scope in scopes and name in words)
        }
        # A specialization names it with no scope.
        of_std |= (
            {"numeric_limits"} & words if any(d.namespaces == ("std",) for d in kept) else set()
        )
        of_std -= {name for declaration in kept for name in _claimed(declaration, "std")}
        of_std = set() if file.has_own_std else of_std
        headers = sorted(filter(None, set(map(libraries.standard_header, of_std))))
        headers += libraries.implied_headers(words, {n for s, n in uses if s in ("cuda", "?")})
        of_cub = {name for scope, name in uses if scope in ("cub", "?") and "cub" in words}
        # A file that is written for NVRTC too may have its own.
        missing = words.difference(file.by_name, file.text.definitions)
        preamble = [*libraries.implied_text(words, of_cub), *libraries.implied_builtins(missing)]
        return list(dict.fromkeys(headers)), preamble


def _licences(entries: Sequence[Entry], paths: Collection[Path | None]) -> set[int]:
    """Return the rows of the comments that open some files, where those state a licence."""
    opening: dict[Path | None, list[int]] = {path: [] for path in paths}
    begun = set()
    for index, (row, path) in enumerate(entries):
        if row.spans:
            begun.add(path)
        elif path in opening and path not in begun:
            opening[path].append(index)
    stated = (
        rows for rows in opening.values() if any(_LICENCE.search(entries[i].row.text) for i in rows)
    )
    return {index for rows in stated for index in rows}


def _claimed(declaration: Declaration, namespace: str) -> Sequence[str]:
    """Return the names that a declaration gives a meaning in one namespace."""
    syntax = declaration.syntax
    fresh = declaration.likely and not syntax.is_specialization and syntax.kind != "function"
    imported = syntax.kind == "alias" and not syntax.variables
    here = "::".join(filter(None, declaration.namespaces)) == namespace
    return syntax.names if fresh and here and not imported else ()


def _without_empty_groups(entries: Sequence[tuple[int, Row]]) -> list[tuple[int, Row]]:
    """Drop each `#if` that has nothing but comments left in any branch."""
    kept: list[tuple[int, Row]] = []
    starts = []
    for index, row in entries:
        if row.directive in ("if", "ifdef", "ifndef"):
            starts.append(len(kept))
        elif row.directive == "endif":
            start = starts.pop()
            inside = (r for _, r in kept[start + 1 :] if r.spans)
            if all((r.directive or "").startswith("el") or _is_own_guard(r) for r in inside):
                del kept[start:]
                continue
        kept.append((index, row))
    return kept


def _is_own_guard(row: Row) -> bool:
    return row.text.startswith("#define MIRGEN_HEADER_")
