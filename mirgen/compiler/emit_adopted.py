"""Writes the `.cu` file of a family that adopts hand-written CUDA: that text, and checks of it."""

import re
from collections.abc import Iterator

from mirgen.compiler.cuda_text import TYPES, doc_lines
from mirgen.compiler.diagnostics import Location, Problem, Problems, suggestion
from mirgen.compiler.includes import Line
from mirgen.compiler.model import Buffer, Family, Kernel, Scalar
from mirgen.compiler.project import Project
from mirgen.compiler.templating import OWN_TEMPLATES, Templates

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_GLOBAL = re.compile(r"__global__\b[^;{}]*?\b(?!__)(\w+)\s*\(([^;{}]*)\)\s*\{")


def adopted_lines(
    project: Project, templates: Templates, family: Family, problems: Problems
) -> tuple[list[Line], list[Line]]:
    """Return the user's text with its headers inlined, and the lines that go after it."""
    path = project.root / family.source
    if not path.is_file():
        known = [project.display(other) for other in path.parent.glob("*.cu")]
        raise Problem(
            family.location,
            f"there is no file {family.source} in the project.{suggestion(family.source, known)}",
        )
    own = templates.inline(path)
    text = _COMMENT.sub(" ", "\n".join(line.text for line in own))
    checks = OWN_TEMPLATES.get_template("signature.cu.j2").render().splitlines()
    after = [Line(line) for line in checks]
    for kernel in family.kernels:
        with problems.gathered():
            declared = _declarations(family, kernel, text)
            _check_names(kernel, declared)
            after += _checks(family, kernel, declared)
    return own, after


def _declarations(family: Family, kernel: Kernel, text: str) -> list[str]:
    """Return the function's parameters as written, or none unless they plainly match the spec's."""
    name = kernel.function.partition("<")[0].rpartition(":")[2].strip()
    defined = dict(_GLOBAL.findall(text))
    if "##" not in text and not re.search(rf"\b{name}\b", text):
        raise Problem(
            kernel.location,
            f"{family.source} has no function `{name}`.{suggestion(name, defined)} To call one of "
            'another name, write @kernel(function="name")',
        )
    parameters = defined.get(name, "")
    declared = [" ".join(re.findall(r"[\w:*&]+", part)) for part in parameters.split(",")]
    plain = parameters and not re.search("[<(]", parameters)
    return declared if plain and len(declared) == len(kernel.signature) else []


def _check_names(kernel: Kernel, declared: list[str]) -> None:
    """Types cannot show that two arrays are swapped, but their names can."""
    theirs = [(re.findall(r"\w+", part) or [""])[-1] for part in declared]
    for position, each in enumerate(kernel.signature):
        if each.name in theirs and theirs[position] != each.name:
            raise Problem(
                each.location,
                f"`{each.name}` is parameter {position + 1} here, but "
                f"{theirs.index(each.name) + 1} of `{kernel.function}`: list them as "
                f"{', '.join(theirs)}",
            )


def _checks(family: Family, kernel: Kernel, declared: list[str]) -> Iterator[Line]:
    yield from (Line(""), *map(Line, doc_lines(kernel.doc)))
    for index, (chosen, dtypes) in enumerate(kernel.variants()):
        yield Line(
            f"#{'elif' if index else 'if'} defined(MIRGEN_ENTRY_{family.entry(kernel, chosen)})"
        )
        types = {name: TYPES[dtype.name] for name, dtype in dtypes.items()}
        for name, kind in types.items():
            if re.search(rf"\b{name}_type\b", kernel.function):
                yield Line(f"using {name}_type = {kind};")
        of = f"mirgen::signature::Of<decltype(&{kernel.function})>"
        count = len(kernel.signature)
        message = f"{kernel.function} must have the {count} parameters that its spec lists"
        yield _assertion(f"{of}::count == {count}", message, kernel.location)
        for position, each in enumerate(kernel.signature):
            kind = _type(each, types)
            message = (
                f"parameter {position + 1} of {kernel.function} must be {kind}, for {each.name}"
            )
            message += f", but is declared as {declared[position]}" if declared else ""
            yield _assertion(f"{of}::has<{position}, {kind}>", message, each.location)
    yield Line("#endif")


def _type(parameter: Buffer | Scalar, types: dict[str, str]) -> str:
    if isinstance(parameter, Scalar):
        return TYPES[parameter.kind]
    return f"{'const ' * (parameter.role == 'in')}{types[parameter.name]}*"


def _assertion(condition: str, message: str, where: Location) -> Line:
    return Line(f'static_assert({condition}, "{message}");', where)
