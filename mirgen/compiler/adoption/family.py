"""Adopts a family's file: the text to compile, and the checks that go after it."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import attrs

from mirgen.compiler.adoption import libraries
from mirgen.compiler.adoption.excerpt import Excerpt
from mirgen.compiler.adoption.functions import Match, check_names, match_kernel, unfilled_variables
from mirgen.compiler.adoption.selection import Selection
from mirgen.compiler.adoption.signature import Checks, as_written, is_exact
from mirgen.compiler.adoption.source_file import Declaration, SourceFile, SourceText
from mirgen.compiler.check_text import check_wait
from mirgen.compiler.cpp.mentions import Mentions
from mirgen.compiler.cpp.syntax import NoParser
from mirgen.compiler.cpp.tokens import words_of
from mirgen.compiler.cuda_text import dtype_headers
from mirgen.compiler.diagnostics import Location, Problem, Problems, suggestion
from mirgen.compiler.includes import Inliner, Line
from mirgen.compiler.model import Family
from mirgen.compiler.project import Project
from mirgen.compiler.templating import OWN_TEMPLATES
from mirgen.options import read_options

# nvcc gives every file these, and they cost nothing.
_ALWAYS_INCLUDED = ("cassert", "cfloat", "climits", "cmath", "cstddef", "cstdint", "cstdio")

_File = TypeVar("_File", bound=SourceText)


class Adoption(NamedTuple):
    """A family, with what its file says of its kernels, and its CUDA text in two parts."""

    family: Family
    before: list[Line]
    after: list[Line]
    """The spec's constants come between the two."""


def adopt(project: Project, family: Family, problems: Problems) -> Adoption:
    """Read a family's file, and check the spec against it as far as a build can."""
    try:
        file = _read(project, family, SourceFile)
    except NoParser:
        if adoption := _unparsed(project, family):
            return adoption
        raise
    matches = []
    for kernel in family.kernels:
        with problems.gathered():
            match = match_kernel(file, family, kernel)
            _check_needs(file, match)
            matches.append(match)
    family = attrs.evolve(family, kernels=tuple(match.kernel for match in matches))
    selection = selection_of(file, matches)
    excerpt = Excerpt(file, selection, _arguments(matches))
    family = _with_standard(family, selection)
    if _is_all_device_code(file, excerpt, selection) and all(map(is_exact, matches)):
        return _whole(project, family, file, matches)
    headers = dict.fromkeys((*_ALWAYS_INCLUDED, *dtype_headers(family), *excerpt.headers))
    before = [Line(f"#include <{header}>") for header in headers]
    before += [*map(Line, excerpt.preamble), *_own("fits.cu.j2"), Line(""), *excerpt.lines()]
    return Adoption(family, before, [line for m in matches for line in Checks(family, m).loose()])


def _with_standard(family: Family, selection: Selection) -> Family:
    """Ask for C++20 where the kept text needs it, unless the spec names a standard."""
    kept = (d for d in selection.kept if d.likely and not d.is_stand_in)
    # A class's members are judged one by one, since some are dropped.
    texts = (
        map(d.syntax.word, d.syntax.head) if d.members else (token.text for token in d.tokens)
        for d in kept
    )
    named = read_options(("-std=any", *family.options)).standard != "any"
    if not named and any(map(libraries.needs_cpp20, texts)):
        return attrs.evolve(family, options=(*family.options, "-std=c++20"))
    return family


def _whole(
    project: Project, family: Family, file: SourceText, matches: Sequence[Match]
) -> Adoption:
    # This text's digest is in users' tuning profiles, so its form must not change.
    before = list(Inliner(project.templates).file(file.path))
    text = "\n".join(line.text for line in before)
    checks = [line for match in matches for line in Checks(family, match).exact(text)]
    return Adoption(family, before, [*_own("signature.cu.j2"), *checks])


def _unparsed(project: Project, family: Family) -> Adoption | None:
    """Take what the first release took, which needed no parser: device code and plain arguments."""
    file = _read(project, family, SourceText)
    matches = [Match(kernel, (), (), (), ()) for kernel in family.kernels]
    if file.has_host_code or file.uses_include_paths or not all(map(is_exact, matches)):
        return None
    adoption = _whole(project, family, file, matches)
    text = "\n".join(line.text for line in adoption.before)
    for kernel in family.kernels:
        check_wait(kernel, words_of(text))
        if declared := as_written(kernel, text):
            check_names(kernel, [re.split(r"\W", each)[-1] for each in declared])
    return None if Mentions(text).unfilled else adoption


def selection_of(file: SourceFile, matches: Sequence[Match]) -> Selection:
    """Return what some kernels need."""
    roots = [d for match in matches for d in (*_roots(match), *match.variables)]
    return Selection(file, roots, _arguments(matches))


def _roots(match: Match) -> Sequence[Declaration]:
    if not match.kernel.overloaded:
        return match.declarations
    # The other overloads need not compile.
    counts = {len(overload.syntax.parameters) for overload in match.overloads}
    return [d for d in match.declarations if len(d.syntax.parameters) in counts]


def _arguments(matches: Sequence[Match]) -> list[str]:
    return [word for m in matches for word in words_of(m.kernel.function.partition("<")[2])]


def _own(name: str) -> Iterator[Line]:
    return map(Line, OWN_TEMPLATES.get_template(name).render().splitlines())


def _read(project: Project, family: Family, kind: type[_File]) -> _File:
    path = project.root / family.source
    if not path.is_file():
        known = [project.display(other) for other in path.parent.glob("*.cu")]
        raise Problem(
            family.location,
            f"there is no file {family.source} in the project.{suggestion(family.source, known)}",
        )
    for name in family.include_paths:
        if not (project.root / name).is_dir():
            raise Problem(family.location, f"there is no folder {name}, for include_paths")
    folders = [project.root / name for name in family.include_paths]
    macros = read_options(family.options).macros
    return kind(path.resolve(), folders, [project.templates], macros)


def _is_all_device_code(file: SourceFile, excerpt: Excerpt, selection: Selection) -> bool:
    """Tell whether NVRTC and the emulator can take the file just as it is."""
    included = {libraries.same_header(each.name) for each in file.text.includes.values()}
    # These bring in the ones that they need.
    included |= {"cuda_fp16.h"} if {"cuda_bf16.h", "cuda_fp8.h"} & included else set()
    return (
        not (file.has_host_code or file.uses_include_paths or excerpt.preamble)
        and file.text.settled <= {"__CUDACC_RTC__", "__CUDA_ARCH__", "__cplusplus"}
        and included.issuperset(excerpt.headers)
        and not any(
            any(selection.host_uses(d)) for d in file.declarations if d.likely and not d.is_stand_in
        )
        and not excerpt.differs_in_meaning
        and file.is_utf8
    )


def _check_needs(file: SourceFile, match: Match) -> None:
    """Refuse a kernel that could not run, or would give a wrong result with no sign."""
    kernel, selection = match.kernel, selection_of(file, [match])
    for declaration in (d for d in selection.kept if d.likely and not file.unknown_headers):
        _check_supported(file, selection, declaration, declaration in match.overloads)
    if match.declarations and not file.unknown_headers:
        words = {t.text for d in selection.kept if not d.members for t in d.tokens}
        check_wait(kernel, words.union(*(d.aside for d in selection.kept)))
    filled = {part.label.rpartition("::")[2] for part in kernel.constants}
    for declaration, (name, *_) in unfilled_variables(file, selection):
        if name not in filled:
            space = "__constant__" if "__constant__" in declaration.syntax.marks else "__device__"
            raise Problem(
                kernel.location,
                f"`{kernel.function}` reads the {space} variable `{name}`, which has no "
                f"initializer: list {name}=Constant(...), for each call to fill it",
            )


def _check_supported(
    file: SourceFile, selection: Selection, declaration: Declaration, is_root: bool
) -> None:
    names = declaration.syntax.names
    # An overload or a member may turn out not to be used, and then the compiler is the judge.
    alone = all(len(file.by_name.get(name, ())) == 1 for name in names)
    if owner := file.owners.get(declaration):
        alone = declaration.syntax.kind == "variable" and owner.syntax.template is None
    for use in selection.host_uses(declaration) if is_root or (names and alone) else ():
        where: Location = file.location_of(declaration.stream.tokens[use.at])
        if use.name == "<<<":
            raise Problem(where, "a kernel cannot launch another: chain them in a program")
        if use.scope not in ("", ".", "thrust"):
            raise Problem(
                where, f"a kernel cannot use `{use.scope}::{use.name}`, which NVRTC lacks"
            )
