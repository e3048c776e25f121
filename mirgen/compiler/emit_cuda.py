"""Writes a family's self-contained `.cu` file."""

import os
import re
from collections.abc import Callable, Iterator, Sequence

from mirgen.compiler.adoption.family import adopt
from mirgen.compiler.check_text import check_bodies, check_conditions, words_in
from mirgen.compiler.cuda_text import TYPES, doc_lines, dtype_headers
from mirgen.compiler.diagnostics import Location, Problem, Problems, suggestion
from mirgen.compiler.expressions import EnumType, Expr
from mirgen.compiler.includes import SHARED_HEADERS, Line, ends_in_comment
from mirgen.compiler.model import Family, Kernel, device_name
from mirgen.compiler.project import Project
from mirgen.compiler.python_text import comment
from mirgen.compiler.templating import OWN_TEMPLATES, Templates
from mirgen.dtypes import BY_NAME

# After these, a `#line` in a branch that was skipped has had no effect.
_BRANCH_END = re.compile(r"\s*#\s*(endif|else|elif)")
_TMA_HEADER = SHARED_HEADERS / "mirgen/tma.cuh"


def emit_source(
    project: Project, templates: Templates, family: Family, banner: str, problems: Problems
) -> tuple[str, Family, list[Expr]]:
    """Return the CUDA text, the family as that text completes it, and the members that it uses."""
    if family.source:
        # The spec's names come after hand-written text, which knows nothing of them.
        family, before, lines = adopt(project, family, problems)
        words = set(
            re.findall(r"\w+", " ".join(k.function.partition("<")[2] for k in family.kernels))
        )
    else:
        before, (lines, words) = [], _rendered(templates, family, problems)
    for one, other in family.ambiguous:
        if one.name in words:
            raise Problem(
                one.location,
                f"the CUDA text uses `{one.name}`, which is {one.value} here but {other.value} at "
                f"{project.display(other.location.path)}:{other.location.line}: rename one, or "
                "make it a field",
            )
    members = [m for m in family.members() if m.type != "float" and device_name(m.name) in words]
    constants = [(n, _type(v), str(v.leaf).lower()) for n, v in family.constants if n in words]
    constants += [(device_name(m.name), _type(m), _bound(m)) for m in members]
    preamble = OWN_TEMPLATES.get_template("source.cu.j2").render(
        enums=[e for e in family.enums if not family.source or e in [m.type for m in members]],
        headers=dtype_headers(family),
        constants=constants,
    )
    first, start = ([Line(line) for line in text.splitlines()] for text in (banner, preamble))
    return (
        _numbered(first + before + start + lines, project, f"{family.module}.cu"),
        family,
        members,
    )


def _rendered(
    templates: Templates, family: Family, problems: Problems
) -> tuple[list[Line], set[str]]:
    """Return a template's lines, and the words in them that may be the spec's."""
    kernels = {kernel.name: kernel for kernel in family.kernels}
    written: set[str] = set()

    def write_kernel(name: str, render: Callable[..., str], where: Location) -> str:
        if name not in kernels:
            hint = suggestion(name, kernels)
            raise Problem(where, f"{family.name} has no kernel `{name}`.{hint}")
        if name in written:
            raise Problem(where, f"`{name}` already has a body: remove one")
        written.add(name)
        return "\n".join(_entries(family, kernels[name], render))

    lines = templates.render(family, write_kernel, problems)
    for kernel in family.kernels:
        if kernel.name not in written:
            raise Problem(
                kernel.location,
                f"{family.template} has no body for this kernel: add "
                f"{{% kernel {kernel.name} %}} ... {{% endkernel %}}",
            )
    maps = [each for kernel in family.kernels for each in kernel.maps]
    if maps and not any(line.origin and line.origin.path == _TMA_HEADER for line in lines):
        raise Problem(
            maps[0].location, f'for a tensor map, {family.template} must #include "mirgen/tma.cuh"'
        )
    # Mirgen's own headers know nothing of a spec, and a constant that is not used must not cause
    # a second compile.
    own = [line for line in lines if not (line.origin and _is_shared(line.origin))]
    check_conditions(family, own)
    check_bodies(family, own)
    return lines, set().union(*map(words_in, own))


class _DTypeName(str):
    """A dtype's name in a template. Comparing it with a misspelt one is an error, and not false."""

    def __eq__(self, other: object) -> bool:
        if str(other) not in BY_NAME:
            raise ValueError(f"{other!r} is not one of the dtypes {', '.join(BY_NAME)}")
        return str(self) == str(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def _is_shared(origin: Location) -> bool:
    return origin.path.is_relative_to(SHARED_HEADERS)


def _type(value: Expr) -> str:
    return value.type.name if isinstance(value.type, EnumType) else TYPES[value.type]


def _bound(member: Expr) -> str:
    macro = f"MIRGEN_{device_name(member.name)}"
    return f"static_cast<{_type(member)}>({macro})" if isinstance(member.type, EnumType) else macro


def _entries(family: Family, kernel: Kernel, render: Callable[..., str]) -> Iterator[str]:
    """Yield the entry points. Variants whose bodies come out alike share one text."""
    bodies: dict[str, list[tuple[str, list[tuple[str, str]]]]] = {}
    for chosen, dtypes in kernel.variants():
        entry = family.entry(kernel, chosen)
        body = render(kernel=kernel.name, dtype={n: _DTypeName(d.name) for n, d in dtypes.items()})
        types = [(name, TYPES[dtype.name]) for name, dtype in dtypes.items()]
        bodies.setdefault(body.rstrip(), []).append((entry, types))
    aliased = {n for b in kernel.buffers if b.may_alias for n in (b.name, b.may_alias)}
    if kernel.launch.overlap:
        # A load through a restricted pointer may be moved above the wait for the previous kernel.
        aliased = {b.name for b in kernel.buffers}
    parameters = [
        f"{'const ' * (b.role == 'in')}{b.name}_type* "
        f"{'__restrict__ ' * (b.name not in aliased)}{b.name}"
        for b in kernel.buffers
    ]
    parameters += [f"const {TYPES[a.kind]} {a.name}" for a in family.device_arguments(kernel)]
    parameters += [f"const __grid_constant__ mirgen::TensorMap {m.name}" for m in kernel.maps]
    bounds = "__launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) "
    for body, variants in bodies.items():
        yield OWN_TEMPLATES.get_template("entry.cu.j2").render(
            doc=doc_lines(kernel.doc),
            variants=variants,
            bounds=bounds * kernel.launch.has_bounds,
            parameters=parameters,
            body=body,
        )


def _numbered(lines: Sequence[Line], project: Project, own_name: str) -> str:
    """Join lines, with a `#line` wherever the next one is not where the compiler would think."""
    output: list[str] = []
    file, number, sure = own_name, 1, True
    in_comment = False
    for line in lines:
        if not line.text and output and not output[-1] and not in_comment:
            continue
        continued = in_comment or (bool(output) and output[-1].endswith("\\"))
        in_comment = ends_in_comment("/*" * in_comment + " " + line.text)
        if line.text and not continued and not _BRANCH_END.match(line.text):
            wanted = (own_name, len(output) + 1)
            if line.origin:
                wanted = (_file_name(line.origin, project, own_name), line.origin.line)
            if wanted != (file, number) or (line.origin and not sure):
                file, number, sure = wanted[0], wanted[1] + (line.origin is None), True
                output.append(f'#line {number} "{file}"')
        output.append(line.text)
        number += 1
        sure = sure and not _BRANCH_END.match(line.text)
    return "\n".join(output).rstrip() + "\n"


def _file_name(origin: Location, project: Project, own_name: str) -> str:
    if _is_shared(origin):
        return origin.path.relative_to(SHARED_HEADERS).as_posix()
    name = project.display(origin.path)
    if name.startswith(own_name):
        # An adopted file in the project's root must not be taken for the generated one.
        name = os.path.relpath(origin.path, project.package_folder)
    return comment(name).replace('"', '\\"')
