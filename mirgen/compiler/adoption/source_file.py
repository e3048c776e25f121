"""A hand-written file and its project's headers, as a list of declarations."""

import bisect
import collections
import functools
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

from mirgen.compiler.adoption import libraries
from mirgen.compiler.cpp.outline import Outline, Unbalanced
from mirgen.compiler.cpp.preprocess import Preprocessor, Stream
from mirgen.compiler.cpp.syntax import Syntax
from mirgen.compiler.cpp.tokens import Token
from mirgen.compiler.diagnostics import Location, Problem, read_text
from mirgen.compiler.includes import SHARED_HEADERS

STAND_INS = SHARED_HEADERS / "stand_ins/host.cuh"

_ON_DEVICE = frozenset(("__device__", "__global__", "__constant__", "__shared__", "__managed__"))


@attrs.define(eq=False)
class Declaration:
    """One at file or namespace level, or a member of a class."""

    syntax: Syntax
    stream: Stream
    namespaces: tuple[str, ...]
    location: Location
    likely: bool
    """It is not in a branch of an `#if` that is probably not taken."""
    members: "list[Declaration]"
    aside: set[str] = attrs.Factory(set)
    """The words of such branches inside it."""

    @property
    def tokens(self) -> list[Token]:
        return self.stream.tokens[self.syntax.span.start : self.syntax.span.end]

    @property
    def on_device(self) -> bool:
        return not _ON_DEVICE.isdisjoint(self.syntax.marks)

    @property
    def is_kernel(self) -> bool:
        return self.syntax.kind == "function" and "__global__" in self.syntax.marks

    @property
    def is_stand_in(self) -> bool:
        return self.location.path == STAND_INS

    def qualified(self, name: str) -> str:
        """Return one of its names as code after the file would write it."""
        return "::".join(filter(None, (*self.namespaces, self.syntax.owner, name)))


class SourceText:
    """Preprocesses a file as nvcc would, as far as a build can.

    Args:
        folders: Where its project's headers are, beside the file that includes each.
        quoted_folders: Further places for those whose names are in quotes.
        macros: `-D` options.
    """

    def __init__(
        self,
        path: Path,
        folders: Sequence[Path] = (),
        quoted_folders: Sequence[Path] = (),
        macros: Sequence[str] = (),
    ) -> None:
        self.path = path
        self._folders, self._quoted_folders = folders, (*quoted_folders, SHARED_HEADERS)
        self.uses_include_paths = False
        self.text = Preprocessor(self._find, macros)
        self.text.read(STAND_INS)
        self.stand_in_rows = len(self.text.entries)
        try:
            self.text.read(path)
            self._parse()
        except RecursionError:
            raise Problem(Location(path), "this nests too deeply to be read") from None

    def _parse(self) -> None:
        """Read more than the tokens."""

    def location_of(self, token: Token) -> Location:
        row, path = self.text.entries[token.start[0]]
        return Location(path or self.path, row.line + row.text.count("\n", 0, token.start[1]))

    @functools.cached_property
    def unknown_headers(self) -> list[str]:
        """Those that were not found, and are no library's. A compile may yet find them."""
        includes = self.text.includes.values()
        names = (each.name for each in includes if each.likely)
        return [name for name in dict.fromkeys(names) if not libraries.is_library(name)]

    @functools.cached_property
    def has_host_code(self) -> bool:
        """It is written for nvcc, to which a function with no `__device__` is the host's."""
        includes, words = self.text.includes.values(), [t.text for t in self.text.stream.tokens]
        return (
            any(each.likely and libraries.needs_host(each.name) for each in includes)
            or ("int", "main") in itertools.pairwise(words)
            or "<<<" in words
        )

    @functools.cached_property
    def filled_by_host(self) -> set[str]:
        """The variables that the host's code copies values into, even in a branch that is dead."""
        text = " ".join([self.text.whole(), *self.text.stream.words()])
        return set(re.findall(r"cudaMemcpyToSymbol(?:Async)? \( (?:\w+ :: )*(\w+)", text))

    @property
    def is_utf8(self) -> bool:
        paths = {entry.path for entry in self.text.entries if entry.path}
        try:
            return all("\0" not in read_text(path) for path in paths)
        except Problem:
            return False

    def _find(self, name: str, includer: Path | None) -> Path | None:
        # An include path may hold all of PyTorch, or of CUDA.
        folders = [] if libraries.is_library(name) else [*self._folders]
        if includer:
            own = [] if libraries.is_library(name) and "/" in name else self._folders
            folders = [includer.parent, *own, *self._quoted_folders]
        for folder in folders:
            if os.path.isfile(path := folder / name.replace("\\", "/")):  # noqa: PTH113
                self.uses_include_paths |= folder in self._folders
                return path.resolve()
        return None


class SourceFile(SourceText):
    """That text's declarations."""

    def _parse(self) -> None:
        self.declarations: list[Declaration] = []
        self.streams: list[Stream] = []
        """Those that hold whole declarations. Any other is part of the one around it."""
        self.namespaces: set[str] = set()
        self.owners: dict[Declaration, Declaration] = {}
        """The class of each member."""
        try:
            self._read(self.text.stream, (), likely=True)
        except Unbalanced as error:
            raise Problem(
                self.location_of(self.text.stream.tokens[error.index]),
                f"this `{self.text.stream.tokens[error.index].text}` has no partner",
            ) from None
        self.by_name: dict[str, list[Declaration]] = collections.defaultdict(list)
        for declaration in self.declarations:
            for name in declaration.syntax.names:
                self.by_name[name].append(declaration)

    def kernels(self) -> Iterator[Declaration]:
        """Yield each `__global__` function that has a body."""
        return (d for d in self.declarations if d.is_kernel and d.syntax.span.body is not None)

    @functools.cached_property
    def has_own_std(self) -> bool:
        """It fills `std` itself, or makes it stand for `cuda::std`, as files for NVRTC do."""
        inside = (d for d in self.declarations if d.namespaces == ("std",) and not d.is_stand_in)
        return bool(self.by_name.get("std")) or any(
            d.syntax.kind == "using" or not (self.has_host_code or d.syntax.is_specialization)
            for d in inside
            if d.likely
        )

    def _read(self, stream: Stream, namespaces: tuple[str, ...], *, likely: bool) -> None:
        outline = Outline([token.text for token in stream.tokens])
        spans = outline.declarations(namespaces)
        self.streams.append(stream)
        self.namespaces.update(name for *_, names in outline.scopes for name in names)

        def declared(syntax: Syntax, around: tuple[str, ...]) -> Declaration:
            members = [declared(member, around) for member in syntax.members]
            where = self.location_of(stream.tokens[syntax.span.start])
            declaration = Declaration(syntax, stream, around, where, likely, members)
            self.owners |= dict.fromkeys(members, declaration)
            return declaration

        own = [declared(Syntax(outline, span), span.namespaces) for span in spans]
        self.declarations += own
        rows = [token.start[0] for token in stream.tokens]
        for other in stream.others:
            index = bisect.bisect_left(rows, other.start)
            holder = _at_or_after(own, index)
            inside = holder and holder.syntax.span.start < index
            if not inside and [t.text for t in other.tokens[-1:]] in ([], [";"], ["}"]):
                scopes = [names for start, end, names in outline.scopes if start < index <= end]
                try:
                    self._read(other, max(scopes, key=len, default=namespaces), likely=False)
                    continue
                except Unbalanced:
                    pass
            while holder and (member := _at_or_after(holder.members, index)):
                if member.syntax.span.start >= index:
                    break
                holder = member
            if holder:
                holder.aside.update(other.words())


def _at_or_after(declarations: Sequence[Declaration], index: int) -> Declaration | None:
    position = bisect.bisect_right(declarations, index, key=lambda d: d.syntax.span.end)
    return declarations[position] if position < len(declarations) else None
