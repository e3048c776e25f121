"""Finds the function and the variables that each kernel of a spec names."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

from mirgen.compiler.adoption.selection import Selection
from mirgen.compiler.adoption.source_file import Declaration, SourceFile
from mirgen.compiler.adoption.types import Reading, bind, read_type, split_arguments
from mirgen.compiler.cpp.syntax import Variable
from mirgen.compiler.cpp.tokens import joined, words_of
from mirgen.compiler.diagnostics import Location, Problem, suggestion
from mirgen.compiler.model import Buffer, Family, Kernel, Part, Scalar, device_name


class Match(NamedTuple):
    """One kernel of a spec, and what the file has for it."""

    kernel: Kernel
    """With its function's and its variables' full names, and the alignment that vectors need."""
    declarations: Sequence[Declaration]
    """All of its function's name. None if a header that the build cannot see may have it."""
    overloads: Sequence[Declaration]
    """Those with a body of their own that may be the one."""
    types: Sequence[Reading]
    """Of the parameters, if there is only one overload."""
    variables: Sequence[Declaration]


def match_kernel(file: SourceFile, family: Family, kernel: Kernel) -> Match:
    """Refuse a spec that plainly does not describe its function."""
    name, bracket, rest = (part.strip() for part in kernel.function.partition("<"))
    found = [d for d in _named(file, name) if d.syntax.kind == "function"]
    declarations = [d for d in found if d.is_kernel] or (found if file.unknown_headers else [])
    if not declarations and not (file.unknown_headers and _may_hide(file, name)):
        known = [n for d in file.kernels() for n in d.syntax.names]
        raise Problem(
            kernel.location,
            f"`{name}` of {family.source} is not a __global__ function"
            if found
            else f"{family.source} has no function `{name}`.{suggestion(name, known)} To call one "
            'of another name, write @kernel(function="name")',
        )
    name = _full_name(declarations, name, kernel.location)
    overloads = [d for d in declarations if d.syntax.span.body is not None]
    overloads = [d for d in overloads if d.syntax.template != []]
    overloads = [d for d in overloads if d.likely] or overloads[:1]
    rest = _qualified(file, family, rest, name.split("::")[:-1])
    arguments = split_arguments(words_of(rest.removesuffix(">")))
    overloads = _fitting(kernel, overloads, arguments if bracket else None)
    if overloads and overloads[0].syntax.template and not bracket:
        bracket, rest = "<", ">"
    distinct = {form_of(d) for d in declarations if d.likely and d.syntax.template != []}
    types: list[Reading] = []
    if len(overloads) == 1 and len(overloads[0].syntax.parameters) == len(kernel.passed):
        syntax = overloads[0].syntax
        check_names(kernel, [parameter.name for parameter in syntax.parameters])
        bound = bind(overloads[0], arguments)
        types = [read_type(file, parameter.type, bound) for parameter in syntax.parameters]
    variables = [_variable(file, family, part) for part in kernel.constants]
    kernel = attrs.evolve(
        kernel,
        function=name + bracket + rest,
        overloaded=len(distinct) > 1 and len([d for d in declarations if _has_body(d)]) > 1,
        signature=tuple(_aligned(each, kernel, types) for each in kernel.signature),
        constants=tuple(
            attrs.evolve(part, label=variable.qualified(part.cuda_label))
            for part, variable in zip(kernel.constants, variables, strict=True)
        ),
    )
    return Match(kernel, declarations, overloads, types, variables)


def _qualified(file: SourceFile, family: Family, arguments: str, around: Sequence[str]) -> str:
    """Look the names of template arguments up as a launch beside the kernel would."""
    of_spec = {device_name(member.name) for member in family.members()} | set(
        dict(family.constants)
    )
    of_buffers = {f"{buffer.name}_type" for kernel in family.kernels for buffer in kernel.buffers}
    scopes = ["::".join(around[:length]) for length in range(len(around), 0, -1)]

    def qualify(match: re.Match[str]) -> str:
        word = match[0]
        known = {d.qualified(word) for d in file.by_name.get(word, ()) if not d.is_stand_in}
        if word in file.namespaces:
            holding = (d.namespaces for d in file.declarations if word in d.namespaces)
            known |= {"::".join(filter(None, names[: names.index(word) + 1])) for names in holding}
        if word in of_spec or word in known or word in of_buffers:
            return word
        return next((f"{scope}::{word}" for scope in scopes if f"{scope}::{word}" in known), word)

    return re.sub(r"(?<![\w:])[A-Za-z_]\w*", qualify, arguments)


def _has_body(declaration: Declaration) -> bool:
    syntax = declaration.syntax
    return declaration.likely and syntax.span.body is not None and syntax.template != []


def form_of(declaration: Declaration) -> object:
    """Return what tells an overload from the others."""
    syntax = declaration.syntax
    return tuple(each.type for each in (*(syntax.template or ()), *syntax.parameters))


def _named(file: SourceFile, name: str) -> list[Declaration]:
    last = name.rpartition("::")[2]
    own = [d for d in file.by_name.get(last, ()) if not d.is_stand_in]
    exact = [d for d in own if d.qualified(last) == name]
    return (
        exact
        or [d for d in own if f"::{d.qualified(last)}".endswith(f"::{name}")]
        or own
        * (
            # It may be reached through an alias, or an inline namespace.
            "::" in name and len({d.qualified(last) for d in own}) == 1
        )
    )


def _may_hide(file: SourceFile, name: str) -> bool:
    words = set(file.text.stream.words())
    return name.rpartition("::")[2] in words or not any(file.kernels())


def _full_name(declarations: Sequence[Declaration], name: str, where: Location) -> str:
    names = sorted({d.qualified(name.rpartition("::")[2]) for d in declarations}) or [name]
    if len(names) > 1:
        raise Problem(where, f"`{name}` may be {' or '.join(names)}: say which")
    return names[0]


def _fitting(
    kernel: Kernel, overloads: list[Declaration], arguments: Sequence[object] | None
) -> list[Declaration]:
    """Keep the overloads that take so many parameters, and so many template arguments."""

    def takes_arguments(declaration: Declaration) -> bool:
        template = declaration.syntax.template
        if template is None:
            return arguments is None
        needed = [p for p in template if p.value is None and "..." not in p.type]
        most = len(template) + 1000 * any("..." in p.type for p in template)
        return len(needed) <= len(arguments or ()) <= most

    fitting = list(filter(takes_arguments, overloads))
    if overloads and not fitting:
        syntax = overloads[0].syntax
        listed = ", ".join(p.name or joined(p.type) for p in syntax.template or ())
        raise Problem(
            kernel.location,
            f'`{syntax.names[0]}` is a template: write @kernel(function="{syntax.names[0]}'
            f'<{listed}>"), with a value for each'
            if syntax.template
            else f"`{syntax.names[0]}` is no template, so it takes no arguments in `< >`",
        )
    # With no `< >`, a plain function comes before a template's defaults.
    fitting = [d for d in fitting if d.syntax.template is None] or fitting
    same_count = [d for d in fitting if len(d.syntax.parameters) == len(kernel.passed)]
    if len(fitting) > 1 and not same_count:
        raise Problem(
            kernel.location,
            f"no overload of `{kernel.function}` has the {len(kernel.passed)} parameters that the "
            "spec lists",
        )
    return same_count or fitting


def check_names(kernel: Kernel, theirs: Sequence[str]) -> None:
    """Types cannot show that two arrays are swapped, but their names can."""
    for position, part in enumerate(kernel.passed):
        if part.label in theirs and theirs[position] != part.label:
            raise Problem(
                part.location,
                f"`{part.label}` is parameter {position + 1} here, but "
                f"{theirs.index(part.label) + 1} of `{kernel.function}`: list them as "
                f"{', '.join(theirs)}",
            )


def _aligned(leaf: Buffer | Scalar, kernel: Kernel, types: Sequence[Reading]) -> Buffer | Scalar:
    for part, reading in zip(kernel.passed, types, strict=False):
        if part.leaf == leaf.name and isinstance(leaf, Buffer) and reading.lanes > 1:
            return attrs.evolve(leaf, align=max(leaf.align, reading.alignment))
    return leaf


def _variable(file: SourceFile, family: Family, part: Part) -> Declaration:
    fillable = [d for d in file.declarations if d.syntax.variables and d.on_device]
    found = [d for d in _named(file, part.cuda_label) if d in fillable]
    if not found:
        hint = suggestion(part.label, (v.name for d in fillable for v in d.syntax.variables))
        raise Problem(
            part.location,
            f"{family.source} has no __constant__ or __device__ variable `{part.label}`.{hint}",
        )
    _full_name(found, part.cuda_label, part.location)
    return found[0]


def unfilled_variables(
    file: SourceFile, selection: Selection
) -> Iterator[tuple[Declaration, Variable]]:
    """Yield the variables in use that only the host's code, which is dropped, gave a value."""
    kept = [d for d in file.declarations if d in selection.kept and d.on_device and d.likely]
    pairs = [(d, v) for d in kept for v in d.syntax.variables if v.name in selection.certain]
    settled = {variable.name for _, variable in pairs if variable.value is not None}
    for declaration, variable in pairs:
        if variable.name not in settled and "__shared__" not in declaration.syntax.marks:
            settled.add(variable.name)
            spaces = {"__constant__", "__managed__"} & declaration.syntax.marks
            if spaces or variable.name in file.filled_by_host:
                yield declaration, variable
