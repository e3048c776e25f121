"""Writes the `static_assert`s that compare each function with its spec.

Pointers and numbers that must be just what the spec says are checked by signature.cu.j2, and all
else by fits.cu.j2.
"""

import re
from collections.abc import Iterator, Mapping

from mirgen.compiler.adoption.functions import Match
from mirgen.compiler.adoption.source_file import Declaration
from mirgen.compiler.cpp.tokens import joined
from mirgen.compiler.cuda_text import TYPES, doc_lines
from mirgen.compiler.diagnostics import Location
from mirgen.compiler.includes import Line
from mirgen.compiler.layout import Placed, placed
from mirgen.compiler.model import Buffer, Family, Kernel, Part, Scalar
from mirgen.dtypes import DType, i8

_GLOBAL = re.compile(r"__global__\b[^;{}]*?\b(?!__)(\w+)\s*\(([^;{}]*)\)\s*\{")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


def is_exact(match: Match) -> bool:
    """Tell whether every parameter is a number, or a pointer to numbers with the spec's `const`."""
    kernel = match.kernel
    leaves = [kernel.leaf(part) for part in kernel.passed if part.leaf]
    if kernel.overloaded or kernel.constants or len(leaves) < len(kernel.passed):
        return False
    if any(leaf.table if isinstance(leaf, Buffer) else leaf.is_null for leaf in leaves):
        return False
    for leaf, reading in zip(leaves, match.types, strict=False):
        raw = reading.base == "char" and isinstance(leaf, Buffer) and leaf.dtypes != (i8,)
        number = reading.is_number or reading.base in (f"{b.name}_type" for b in kernel.buffers)
        is_in = isinstance(leaf, Buffer) and leaf.role == "in"
        if raw or not number or reading.extents or (is_in and not reading.is_const):
            return False
    return True


def as_written(kernel: Kernel, text: str) -> list[str]:
    """Return a function's parameters, or none unless they are plain and as many as the spec's."""
    name = kernel.function.partition("<")[0].rpartition(":")[2].strip()
    written = dict(_GLOBAL.findall(_COMMENT.sub(" ", text))).get(name, "")
    declared = [" ".join(re.findall(r"[\w:*&]+", part)) for part in written.split(",")]
    plain = written and not re.search("[<(]", written)
    return declared if plain and len(declared) == len(kernel.passed) else []


class Checks:
    """The checks of one kernel, in each of its variants."""

    def __init__(self, family: Family, match: Match) -> None:
        self._family, self._match, self._kernel = family, match, match.kernel

    def exact(self, text: str) -> Iterator[Line]:
        """`text` is the file's, for the messages."""
        kernel = self._kernel
        declared = as_written(kernel, text)
        of = f"mirgen::signature::Of<decltype(&{kernel.function})>"
        for lines, dtypes in self._variants():
            yield from lines
            yield self._count(f"{of}::count")
            for position, part in enumerate(kernel.passed):
                kind = _written(kernel.leaf(part), dtypes)
                message = self._message(position, kind, part, declared[position : position + 1])
                yield _assertion(f"{of}::has<{position}, {kind}>", message, part.location)
        yield Line("#endif")

    def loose(self) -> Iterator[Line]:
        kernel, overloads = self._kernel, self._match.overloads
        parameters = overloads[0].syntax.parameters if self._match.types else []
        declared = [joined((*each.type, each.name)) for each in parameters]
        for lines, dtypes in self._variants():
            yield from lines
            if kernel.overloaded:
                yield from self._choice(dtypes)
            function = "mirgen_overload" if kernel.overloaded else f"decltype(&{kernel.function})"
            yield Line(f"using mirgen_of = mirgen_spec::Of<{function}>;", kernel.location)
            yield self._count("mirgen_of::mirgen_count")
            for index, part in enumerate(kernel.passed):
                name = f"mirgen_parameter_{index}"
                yield Line(f"using {name} = mirgen_of::mirgen_at<{index}>;")
                wanted = _wanted(kernel, part, dtypes)
                message = self._message(index, wanted, part, declared[index : index + 1])
                yield from self._fit(
                    name, part, dtypes, message, f"mirgen_of::mirgen_count <= {index} || "
                )
            for index, part in enumerate(kernel.constants):
                yield from self._constant(f"mirgen_constant_{index}", part, dtypes)
        yield Line("#endif")

    def _variants(self) -> Iterator[tuple[list[Line], Mapping[str, DType]]]:
        """Yield each variant's dtypes, with the lines that open its branch."""
        kernel = self._kernel
        lines = [Line(""), *map(Line, doc_lines(kernel.doc))]
        for index, (chosen, dtypes) in enumerate(kernel.variants()):
            entry = self._family.entry(kernel, chosen)
            lines.append(Line(f"#{'elif' if index else 'if'} defined(MIRGEN_ENTRY_{entry})"))
            for name, dtype in dtypes.items():
                if re.search(rf"\b{name}_type\b", kernel.function):
                    lines.append(Line(f"using {name}_type = {TYPES[dtype.name]};"))
            yield lines, dtypes
            lines = []

    def _count(self, count: str) -> Line:
        kernel, wanted = self._kernel, len(self._kernel.passed)
        message = f"{kernel.function} must have the {wanted} parameters that its spec lists"
        return _assertion(f"{count} == {wanted}", message, kernel.location)

    def _message(self, position: int, kind: str, part: Part, declared: list[str]) -> str:
        start = f"parameter {position + 1} of {self._kernel.function} must be {kind}"
        return f"{start}, for {part.label}" + "".join(f", but is declared as {d}" for d in declared)

    def _choice(self, dtypes: Mapping[str, DType]) -> Iterator[Line]:
        """Name each overload's type where its parameters mean what they do, and take the best."""
        kernel, names = self._kernel, []
        for index, overload in enumerate(self._match.overloads):
            name = f"mirgen_overload_{index}"
            yield Line(_alias(name, overload), overload.location)
            arguments = kernel.function[len(kernel.function.partition("<")[0]) :]
            names.append("::".join(filter(None, (*overload.namespaces, name))) + arguments)
        specs = ", ".join(f"{_spec(kernel, part, dtypes)}*" for part in kernel.passed)
        best = f"mirgen_spec::Best<void({specs}), {', '.join(names)}>"
        yield Line(f"using mirgen_overload = {best}::type;", kernel.location)

    def _constant(self, name: str, part: Part, dtypes: Mapping[str, DType]) -> Iterator[Line]:
        kernel, variable = self._kernel, f"decltype({part.label})"
        is_array = bool(part.leaf) and isinstance(kernel.leaf(part), Buffer)
        message = f"{part.label} is const, so no call can fill it"
        yield _assertion(
            f"!mirgen_spec::same<{variable}, const {variable}>", message, part.location
        )
        held = f"mirgen_spec::item<{variable}>*" if is_array else variable
        yield Line(f"using {name} = {held};")
        wanted = _wanted(kernel, part, dtypes)
        if is_array:
            element = TYPES[dtypes[part.leaf].name]
            fit = f"mirgen_spec::fit<{name}, {_spec(kernel, part, dtypes)}>"
            yield _assertion(fit, f"{part.label} must be made of {element}", part.location)
        else:
            yield from self._fit(name, part, dtypes, f"{part.label} must be {wanted}", "")

    def _fit(
        self, name: str, part: Part, dtypes: Mapping[str, DType], message: str, unless: str
    ) -> Iterator[Line]:
        """Check a type, and every member of it that the spec lists."""
        kernel = self._kernel
        # A tuple that stands for a whole class gives just its bytes.
        inside = (
            placed(kernel, part)
            if part.items[:1] and part.items[0].label
            else [placed(kernel, part)[0]]
        )
        for each in inside:
            own, where = each.part, each.part.location
            type_ = f"decltype((*({name}*)0){each.path})" if each.path else name
            if each.path:
                message = f"{part.label}{each.path} must be {_wanted(kernel, own, dtypes)}"
            fit = f"mirgen_spec::fit<{type_}, {_spec(kernel, own, dtypes)}>"
            yield _assertion(unless + fit, message, where)
            if each.path:
                yield _offset(name, part, each)
            if own.leaf and isinstance(leaf := kernel.leaf(own), Buffer):
                pointer = f"mirgen_spec::{'pointee' if leaf.table else 'plain'}<{type_}>"
                align = max(leaf.align, dtypes[leaf.name].itemsize)
                advice = f"{leaf.name} points to a type that needs more alignment: give it align="
                yield _assertion(f"mirgen_spec::alignment<{pointer}> <= {align}", advice, where)


def _offset(name: str, whole: Part, each: Placed) -> Line:
    return _assertion(
        f"MIRGEN_OFFSET({name}, {each.path[1:]}) == {each.offset}",
        f"{whole.label}{each.path} is not at byte {each.offset}: list every member in its order, "
        "with align= on a Struct that has one",
        each.part.location,
    )


def _alias(name: str, overload: Declaration) -> str:
    syntax = overload.syntax
    text = f"using {name} = void (*)({', '.join(joined(p.type) for p in syntax.parameters)});"
    if syntax.template is not None:
        text = f"{joined(syntax.template_head)} {text}"
    for namespace in reversed(overload.namespaces):
        text = f"namespace {namespace} {{ {text} }}"
    return text


def _written(leaf: Buffer | Scalar, dtypes: Mapping[str, DType]) -> str:
    if isinstance(leaf, Scalar):
        return "a pointer" if leaf.is_null else TYPES[leaf.kind]
    return f"{'const ' * (leaf.role == 'in')}{TYPES[dtypes[leaf.name].name]}*{'*' * leaf.table}"


def _wanted(kernel: Kernel, part: Part, dtypes: Mapping[str, DType]) -> str:
    if part.leaf:
        return _written(kernel.leaf(part), dtypes)
    kind = "an array" if part.items and not part.items[0].label else "a struct"
    return f"{kind} of {placed(kernel, part)[0].size} bytes, as the spec lists it"


def _spec(kernel: Kernel, part: Part, dtypes: Mapping[str, DType]) -> str:
    """Name what the spec says of a part, in the terms of fits.cu.j2."""
    if not part.leaf:
        return f"mirgen_spec::Struct<{placed(kernel, part)[0].size}>"
    if isinstance(leaf := kernel.leaf(part), Scalar):
        return "mirgen_spec::Null" if leaf.is_null else TYPES[leaf.kind]
    spec = f"mirgen_spec::{'In' if leaf.role == 'in' else 'Out'}<{TYPES[dtypes[leaf.name].name]}>"
    return f"mirgen_spec::Table<{spec}>" if leaf.table else spec


def _assertion(condition: str, message: str, where: Location) -> Line:
    text = message.replace("\\", "/").replace('"', "'")
    return Line(f'static_assert({condition}, "{text}");', where)
