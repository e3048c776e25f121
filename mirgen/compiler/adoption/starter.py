"""Writes a first spec and test for a file's kernels, and marks what the file cannot tell."""

import ast
import keyword
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mirgen import dsl
from mirgen.compiler.adoption.functions import form_of, unfilled_variables
from mirgen.compiler.adoption.selection import Selection
from mirgen.compiler.adoption.source_file import Declaration, SourceFile
from mirgen.compiler.adoption.types import Reading, read_type
from mirgen.compiler.check import is_reserved
from mirgen.compiler.cpp.syntax import OPERATOR, Variable
from mirgen.compiler.cpp.tokens import joined
from mirgen.compiler.project import Project
from mirgen.compiler.python_text import WIDTH, comment, fold_module, string
from mirgen.compiler.templating import OWN_TEMPLATES

_MAX_DEPTH = 8
_MAX_LAUNCHES = 2


def full_name(kernel: Declaration) -> str:
    """Return a kernel's name, with its namespaces."""
    return kernel.qualified(kernel.syntax.names[0])


def kernels_of(file: SourceFile) -> list[Declaration]:
    """Return the kernels that a spec can name: not a template's special cases."""
    kernels: dict[object, Declaration] = {}
    for kernel in file.kernels():
        if kernel.likely and kernel.syntax.names and kernel.syntax.template != []:
            # Those that differ only by an `enable_if` are one kernel.
            kernels.setdefault((full_name(kernel), form_of(kernel)), kernel)
    return list(kernels.values())


def python_name(text: str, taken: Collection[str] = ()) -> str:
    """Return a name like `text` that a spec may use."""
    name = re.sub(r"[\W_]+", "_", text, flags=re.ASCII).strip("_")
    name = name if name[:1].isalpha() else f"k{name}"
    if keyword.iskeyword(name) or is_reserved(name) or name in (*dsl.__all__, "device", "random"):
        name += "_"
    numbered = (f"{name.rstrip('_')}_{number}" for number in range(2, len(taken) + 3))
    return next(each for each in (name, *numbered) if each not in taken)


def _todo(what: str) -> str:
    return f"todo({string(what)})"


class _Array(NamedTuple):
    """A buffer, for the test."""

    name: str
    dtype: str
    is_input: bool
    is_table: bool


class _Draft:
    """One `@kernel` method."""

    def __init__(self, file: SourceFile, kernel: Declaration, name: str) -> None:
        self._file, self.name = file, name
        self.arrays: list[_Array] = []
        self.numbers: list[tuple[str, str]] = []
        self.entries: list[str] = []
        self._leaders: dict[str, str] = {}
        """For each type parameter, the first buffer of that type."""
        syntax = kernel.syntax
        self._open = [p.name for p in syntax.template or ()]
        selection = Selection(file, [kernel], ())
        unfilled = [variable for _, variable in unfilled_variables(file, selection)]
        # A parameter may take another name in the spec, and a variable may not.
        labels = [variable.name for variable in unfilled]
        for index, parameter in enumerate(syntax.parameters):
            labels.append(label := python_name(parameter.name or f"parameter{index}", labels))
            reading = read_type(file, parameter.type)
            if reading.dtype and not (reading.pointers or reading.extents or reading.lanes > 1):
                self.numbers.append(
                    (label, "bool" if reading.dtype == "bool" else reading.dtype.upper())
                )
                self.entries.append(f"{label}=Scalar({_dtype(reading)}, {label})")
            else:
                # As a parameter, an array is a pointer.
                pointers = reading.pointers or int(bool(reading.extents))
                reading = reading._replace(pointers=pointers, extents=())
                self.entries.append(f"{label}={self._part(label, reading, 0)}")
        for variable in unfilled:
            label, reading = (
                variable.name + "_" * keyword.iskeyword(variable.name),
                read_type(file, variable.type),
            )
            if reading.extents and not reading.pointers:
                reading = reading._replace(pointers=1, is_const=True, extents=())
            self.entries.append(f"{label}=Constant({self._part(label, reading, 0)})")
        self.entries.append(f"launch=Launch({', '.join(_launch(selection))})")
        self.function = self._function(kernel)
        self.notes = [*_launches(file, syntax.names[0])][:_MAX_LAUNCHES]
        self.notes += _switches(file, selection)
        self.place = f"{comment(kernel.location.path.name)}, line {kernel.location.line}"

    def _function(self, kernel: Declaration) -> str:
        """Print the decorator's argument, if it needs one."""
        template, name = [*(kernel.syntax.template or ())], full_name(kernel)
        while (
            template and template[-1].value is not None and template[-1].name not in self._leaders
        ):
            template.pop()
        arguments = [
            f"{self._leaders[p.name]}_type"
            if p.name in self._leaders
            else f"{{todo('{_described(p)}')}}"
            for p in template
        ]
        name += f"<{', '.join(arguments)}>" * bool(arguments)
        return "" if name == self.name else "f" * ("{" in name) + string(name)

    def _part(self, name: str, reading: Reading, depth: int) -> str:
        if reading.extents:
            item = self._part(f"{name}_0", reading._replace(extents=reading.extents[1:]), depth + 1)
            count = reading.extents[0]
            if count.isdigit() and int(count) <= 4 and not reading.pointers:
                return f"({', '.join([item] * int(count))},)"
            return f"({item},) * {count if count.isdigit() else _todo(count)}"
        if reading.pointers:
            return self._buffer(name, reading)
        if reading.lanes > 1:
            lanes = [f"{lane}=Scalar({_dtype(reading)}, {_todo('its value')})" for lane in "xyzw"]
            return f"Struct({', '.join(lanes[: reading.lanes])}, align={reading.alignment})"
        if reading.dtype:
            return f"Scalar({_dtype(reading)}, {_todo('its value')})"
        if reading.base in ("cudaStream_t", "cudaEvent_t"):
            return "None"
        if reading.record is None or depth > _MAX_DEPTH:
            return _todo(f"a Scalar or a Struct, for {reading.base}")
        members = [
            f"{field.name}{'_' * keyword.iskeyword(field.name)}="
            + self._part(f"{name.rstrip('_')}_{field.name.strip('_')}", inner, depth + 1)
            for field, inner in _fields(self._file, reading, {})
        ]
        return f"Struct({', '.join(members)})"

    def _buffer(self, name: str, reading: Reading) -> str:
        role = "In" if reading.is_const else _todo("In, Out or InOut")
        held = "its elements" if reading.base == "void" else reading.base
        dtype = _dtype(reading) if reading.dtype else _todo(f"the dtype of {held}")
        if reading.base in self._open:
            leader = self._leaders.setdefault(reading.base, name)
            dtype = dtype if leader == name else f"SameAs({string(leader)})"
        is_table = reading.pointers > 1
        self.arrays.append(_Array(name, reading.dtype, reading.is_const, is_table))
        if is_table:
            role = "In" if reading.is_const else _todo("In or InOut")
            return f"{role}({dtype}, {_todo('how many')}, {_todo('the shape of each')}, table=True)"
        return f"{role}({dtype}, {_todo('its shape')})"


def _described(parameter: Variable) -> str:
    """Name a template's parameter, with nothing that an f-string cannot hold."""
    words = parameter.type
    if "(" in words and words[-1] in (")", "noexcept") and not {"*", "&"}.isdisjoint(words):
        words = ("function",)
    return re.sub(r"[^\w :<>,*&.()]", "", joined((*words, parameter.name)), flags=re.ASCII).strip()


def _dtype(reading: Reading) -> str:
    return reading.dtype + "_" * (reading.dtype == "bool")


def _fields(
    file: SourceFile, reading: Reading, aliases: dict[str, Sequence[str]], depth: int = 0
) -> Iterator[tuple[Variable, Reading]]:
    """Yield the fields of a class, those of its bases first, and add its own types to `aliases`."""
    if (record := reading.record) is None or depth > _MAX_DEPTH:
        return
    for base in record.syntax.bases:
        yield from _fields(file, read_type(file, base, reading.bound), aliases, depth + 1)
    aliases.update(reading.bound)
    for member in (m.syntax for m in record.members if "static" not in m.syntax.marks):
        for variable in member.variables:
            if member.kind == "alias":
                aliases[variable.name] = variable.type
            else:
                yield variable, read_type(file, variable.type, aliases)


def _launch(selection: Selection) -> Iterator[str]:
    yield from (f"{name}={_todo(f'its {name}')}" for name in ("grid", "block"))
    text = " ".join(token.text for d in selection.kept for token in d.tokens)
    if re.search(r"extern [^;{}]*__shared__|__shared__ extern", text):
        yield f"shared={_todo('its bytes of dynamic shared memory')}"
    if re.search(r"\b(this_grid|grid_group)\b", text):
        yield f"cooperative={_todo('True if it synchronizes the grid')}"


def _launches(file: SourceFile, name: str) -> Iterator[str]:
    """Yield the file's own launches of a kernel, which say what the marks ask."""
    tokens, seen = file.text.stream.tokens, set()
    for index in (index for index, token in enumerate(tokens) if token.text == name):
        text = " ".join(token.text for token in tokens[index : index + 80])
        if launch := re.match(r"\w+ (< [^;]*?)?<<< [^;]*? >> >", text):
            where = file.location_of(tokens[index])
            shown = re.sub(r" ?(<<<|\.|->) ?", r"\1", joined(launch[0].split()[:-2]))
            shown = re.sub(r",(?=\S)", ", ", shown) + ">>>"
            if shown not in seen:
                seen.add(shown)
                yield comment(f"{where.path.name}:{where.line} launches {shown}")[:110]


def _switches(file: SourceFile, selection: Selection) -> list[str]:
    """Name the macros that the file's own build seems to set."""
    notes = {}
    # A name like `__shfl_sync` is CUDA's own, which a file defines only for other compilers.
    for name in sorted(n for n in selection.certain - {OPERATOR} if not n.startswith("__")):
        own = file.by_name.get(name, [])
        seen = {declaration.namespaces for declaration in own if declaration.likely}
        for hidden in (declaration for declaration in own if declaration.namespaces not in seen):
            condition = " ".join(file.text.entries[hidden.stream.start - 1].row.words)
            if macro := re.fullmatch(
                r"# (?:ifdef|if|if defined \(?) ?([A-Z]\w*)(?: \))?", condition
            ):
                notes[macro[1]] = f'`{name}` is declared only with options=["-D{macro[1]}"].'
    return [comment(note) for note in notes.values()]


def starter_files(
    project: Project,
    file: SourceFile,
    folders: Sequence[Path],
    kernels: Sequence[Declaration],
    stem: str,
) -> dict[Path, str]:
    """Return a spec and a test, for a family that is named after `stem`."""
    drafts: list[_Draft] = []
    for kernel in kernels:
        name = python_name(kernel.syntax.names[0], [draft.name for draft in drafts])
        drafts.append(_Draft(file, kernel, name))

    def from_root(path: Path) -> str:
        inside = path.is_relative_to(project.root)
        return string((path.relative_to(project.root) if inside else path).as_posix())

    family = "".join(word[:1].upper() + word[1:] for word in stem.split("_"))
    if (
        family in dsl.__all__
        or is_reserved(family)
        or keyword.iskeyword(family)
        or stem.endswith("_")
    ):
        family += "Kernels"
    values = {
        "family": family,
        "package": project.package,
        "source": from_root(file.path),
        "folders": [from_root(folder) for folder in folders],
        "drafts": drafts,
    }
    body = OWN_TEMPLATES.get_template("first_spec.py.j2").render(values)
    names = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}
    # These are for the marks.
    names |= {"Dim", "In", "InOut", "Out", "ceil_div"}
    names |= {"bf16", "f16", "f32"} if "the dtype" in body else set()
    used = [name for name in dsl.__all__ if name in names]
    listed = ", ".join(used)
    listed = f"({listed})" if len(f"from mirgen.dsl import {listed}") > WIDTH else listed
    spec = f"import attrs\n\nfrom mirgen.dsl import {listed}\n\n\n{body}"
    test = OWN_TEMPLATES.get_template("first_test.py.j2").render(values)
    stem = stem.strip("_").lower()
    return {
        project.specs / f"{stem}.py": fold_module(spec),
        project.root / "tests" / f"test_{stem}.py": fold_module(test),
    }
