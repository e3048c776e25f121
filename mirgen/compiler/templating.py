"""Renders a project's CUDA templates, remembering which line each line of output came from."""

import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import jinja2
import jinja2.ext
import jinja2.meta
from jinja2 import nodes
from jinja2.lexer import Token, TokenStream
from jinja2.parser import Parser

from mirgen.compiler.braces import PLAIN_BRACES, check_comments, checked_outputs, printable
from mirgen.compiler.diagnostics import Location, Problem, Problems, read_text, suggestion
from mirgen.compiler.includes import Inliner, Line
from mirgen.compiler.model import Family

# Put before each line of a template's text, and taken out again after rendering.
_MARK = re.compile("\0([^\0]*)\0(\\d+)\0")
# Inline PTX has operands such as `{%0, %1}`. No tag starts so, and this hides them from jinja2.
_OPERANDS, _HIDDEN_OPERANDS = re.compile(r"\{%(?=[\d%])"), "{\1%"

_KNOWN_NAMES = (
    "jinja2 knows only `kernel` and `dtype`, inside a kernel's body. Fields and properties are C++ "
    "constants: write them without braces"
)

KernelWriter = Callable[[str, Callable[..., str], Location], str]
"""Takes a kernel's name, a function that renders its body, and the place of its tag."""


class _KernelTag(jinja2.ext.Extension):
    """`{% kernel name, other %}` ... `{% endkernel %}`, and the marks of origin."""

    tags = {"kernel"}  # noqa: RUF012

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        source = _OPERANDS.sub(_HIDDEN_OPERANDS, source)
        check_comments(self.environment, source, filename)
        return source

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for token in checked_outputs(stream, stream.filename):
            if token.type != "data":
                yield token
                continue
            lines = enumerate(re.findall(r"[^\n]*\n|[^\n]+", token.value), token.lineno)
            text = "".join(f"\0{stream.filename}\0{number}\0{line}" for number, line in lines)
            yield Token(token.lineno, "data", text)

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        names = [parser.stream.expect("name").value]
        while parser.stream.skip_if("comma"):
            names.append(parser.stream.expect("name").value)
        body = parser.parse_statements(("name:endkernel",), drop_needle=True)
        arguments = [nodes.Const(value) for value in (tuple(names), parser.filename, line)]
        call = nodes.Call(nodes.Name("_write_kernels", "load"), arguments, [], None, None)
        parameters = [nodes.Name("kernel", "param"), nodes.Name("dtype", "param")]
        return nodes.CallBlock(call, parameters, [], body).set_lineno(line)


class _Loader(jinja2.BaseLoader):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get_source(self, environment: jinja2.Environment, template: str) -> tuple[str, str, None]:
        path = self._folder / template
        if not path.is_file():
            raise jinja2.TemplateNotFound(template)
        # Spaces after a tag would keep jinja2 from dropping its line.
        return re.sub(r"[ \t]+$", "", read_text(path), flags=re.MULTILINE), str(path), None


def _environment(
    loader: jinja2.BaseLoader, *extensions: type[jinja2.ext.Extension]
) -> jinja2.Environment:
    return jinja2.Environment(
        loader=loader,
        extensions=extensions,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


OWN_TEMPLATES = _environment(jinja2.PackageLoader("mirgen.compiler"))
"""The compiler's templates of wrappers and signatures."""


def render_own(path: Path, **values: object) -> str:
    """Render another of mirgen's own templates."""
    return OWN_TEMPLATES.from_string(read_text(path)).render(values)


class Templates:
    """A project's templates folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._environment = _environment(_Loader(folder), _KernelTag)
        self._environment.finalize = printable

    def render(self, family: Family, write_kernel: KernelWriter, problems: Problems) -> list[Line]:
        """Render a template, and inline the project's and mirgen's headers that it includes."""
        name = family.template

        def write_kernels(
            names: Iterable[str], path: str, line: int, caller: Callable[..., str]
        ) -> str:
            return "\n".join(write_kernel(n, caller, Location(Path(path), line)) for n in names)

        try:
            text = self._environment.get_template(name).render(_write_kernels=write_kernels)
        except Problem:
            raise
        except Exception as error:
            where = self._place(error, family.location)
            if not isinstance(error, jinja2.UndefinedError):
                raise Problem(where, self._explain(error)) from None
            for other, unknown in self._unknown_names(name):
                if other != where:
                    problems.add(other, _undefined(f"{unknown!r} is undefined", other, family))
            raise Problem(where, _undefined(str(error), where, family)) from None
        return list(Inliner(self._folder).expand(map(_unmark, text.rstrip().split("\n"))))

    def _place(self, error: Exception, place: Location) -> Location:
        if isinstance(error, jinja2.TemplateSyntaxError) and error.filename:
            return Location(Path(error.filename), error.lineno)
        for frame in traceback.extract_tb(error.__traceback__):
            if Path(frame.filename).is_relative_to(self._folder):
                place = Location(Path(frame.filename), frame.lineno or 0)
        return place

    def _unknown_names(self, name: str) -> Iterator[tuple[Location, str]]:
        """Rendering stops at the first of them."""
        tree = self._environment.parse(read_text(self._folder / name))
        unknown = jinja2.meta.find_undeclared_variables(tree) - {"_write_kernels"}
        for node in tree.find_all(nodes.Name):
            if node.name in unknown and node.name not in ("kernel", "dtype"):
                yield Location(self._folder / name, node.lineno), node.name

    def _explain(self, error: Exception) -> str:
        if isinstance(error, jinja2.TemplateNotFound):
            known = [p.relative_to(self._folder).as_posix() for p in self._folder.rglob("*.*")]
            return f"there is no template {error.name}.{suggestion(str(error.name), known)}"
        if isinstance(error, RecursionError | SyntaxError):
            return "this nests too deeply for jinja2, whose limit is about 20 loops or 90 tags"
        if isinstance(error, jinja2.TemplateSyntaxError):
            message = f"jinja2 cannot read this: {error.message}".rstrip(".")
            ended = "end of template" in message or "end of raw" in message
            return message if ended else f"{message}. {PLAIN_BRACES}"
        return f"{type(error).__name__}: {error}"


def _undefined(error: str, where: Location, family: Family) -> str:
    """Explain a name that jinja2 lacks. Braces with no space inside them are usually C++'s."""
    line = "".join(read_text(where.path).split("\n")[where.line - 1 : where.line])
    if "{{" not in line:
        return f"{error}. {_KNOWN_NAMES}"
    names = {member.name for member in family.members()} | set(dict(family.constants))
    if re.search(r"\{\{\S", line) and not names & set(re.findall(r"'(\w+)'", error)):
        return f"jinja2 cannot read this: {error}. {PLAIN_BRACES}"
    return f"{error}. {_KNOWN_NAMES}. {PLAIN_BRACES}"


def _unmark(text: str) -> Line:
    text = text.replace(_HIDDEN_OPERANDS, "{%")
    mark = _MARK.search(text)
    return Line(
        _MARK.sub("", text).rstrip(), Location(Path(mark[1]), int(mark[2])) if mark else None
    )
