"""Runs a project's spec files, and finds the syntax tree of what they define."""

import ast
import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import keyword
import re
import sys
import traceback
import uuid
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType

from mirgen import dsl
from mirgen.compiler.diagnostics import Location, Problem, Problems, read_text, suggestion
from mirgen.compiler.operations import MAX_DEPTH
from mirgen.compiler.project import Project

TOO_DEEP = f"this nests too deeply, or never ends. An expression's limit is {MAX_DEPTH} levels"


@contextlib.contextmanager
def loaded_specs(project: Project, problems: Problems) -> Iterator[list[ModuleType]]:
    """Import the spec files as a package of a unique name, so that they can import each other."""
    package = f"_mirgen_specs_{uuid.uuid4().hex}"
    description = importlib.machinery.ModuleSpec(package, None, is_package=True)
    description.submodule_search_locations = [str(project.specs)]
    sys.modules[package] = importlib.util.module_from_spec(description)
    importlib.invalidate_caches()
    bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        modules = []
        for path in project.spec_files():
            with problems.gathered():
                if marks := list(_marks(path)):
                    for where, what in marks:
                        problems.add(where, f"a todo is left: {what}")
                    continue
                module = _import(package, project.specs, path)
                _module(path)
                modules.append(module)
        yield modules
    finally:
        sys.dont_write_bytecode = bytecode
        _tree.cache_clear()
        _module.cache_clear()
        for name in [name for name in sys.modules if name.startswith(package)]:
            del sys.modules[name]


def _marks(path: Path) -> Iterator[tuple[Location, str]]:
    """Yield each `todo(...)` of a file, without running it, which would stop at the first."""
    try:
        nodes = list(ast.walk(_module(path))) if "todo" in read_text(path) else []
    except (SyntaxError, ValueError):
        return
    imports = (n for n in nodes if isinstance(n, ast.ImportFrom) and n.module == dsl.__name__)
    if any(alias.name == "todo" for node in imports for alias in node.names):
        for node in nodes:
            match node:
                case ast.Call(func=ast.Name(id="todo"), args=[ast.Constant(value=what)]):
                    yield Location(path, node.lineno), str(what)


def _import(package: str, specs: Path, path: Path) -> ModuleType:
    parts = path.relative_to(specs).with_suffix("").parts
    if not all(part.isidentifier() and part.isascii() for part in parts):
        raise Problem(Location(path), "a spec file's name must be a Python module's name")
    read_text(path)
    try:
        return importlib.import_module(".".join([package, *parts]))
    except SyntaxError as error:
        where = Location(Path(error.filename or path), error.lineno or 0)
        raise Problem(where, f"SyntaxError: {error.msg}{_syntax_hint(error)}") from error
    except (RecursionError, MemoryError) as error:
        raise Problem(Location(path), TOO_DEEP) from error
    except (Exception, SystemExit) as error:
        where, names = Location(path), [*dsl.__all__]
        for frame, line in traceback.walk_tb(error.__traceback__):
            if Path(frame.f_code.co_filename).is_relative_to(specs):
                where = Location(Path(frame.f_code.co_filename), line)
                names += frame.f_globals
        message = str(error).replace(package, specs.name)
        if isinstance(error, NameError) and error.name in dsl.__all__:
            message += ". Import it from mirgen.dsl"
        elif isinstance(error, NameError | ImportError):
            unknown = re.search(r"name '(\w+)'", message)
            hint = suggestion(unknown[1], names) if unknown else ""
            message = f"{message.partition(' (')[0]}.{hint}" if hint else message
        raise Problem(where, f"{type(error).__name__}: {message}") from error


def _syntax_hint(error: SyntaxError) -> str:
    if "too many" in error.msg:
        return f": {TOO_DEEP}"
    used = re.findall(r"(?:^\s*|[(,]\s*|def )(\w+)\s*(?:=[^=]|: *\w|\(self)", error.text or "")
    clashes = [word for word in used if keyword.iskeyword(word) and word not in ("else", "try")]
    return f": `{clashes[0]}` is a keyword of Python, so choose another name" if clashes else ""


def redefinitions(path: Path) -> Iterator[tuple[Location, str]]:
    """Yield each class of a file, and each member of a class, whose name was already taken."""
    module = _module(path)
    for body in (
        module.body,
        *(node.body for node in module.body if isinstance(node, ast.ClassDef)),
    ):
        seen = set()
        for node in body:
            name = getattr(node, "name", None) or getattr(getattr(node, "target", None), "id", None)
            if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.AnnAssign) and name:
                if name in seen:
                    yield Location(path, node.lineno), name
                seen.add(name)


@functools.cache
def _module(path: Path) -> ast.Module:
    try:
        return ast.parse(read_text(path))
    except (RecursionError, MemoryError) as error:
        raise Problem(Location(path), TOO_DEEP) from error


@functools.cache
def _tree(path: Path) -> dict[object, ast.FunctionDef | ast.ClassDef]:
    """Index a file's functions by their first line, and its classes by name."""
    index: dict[object, ast.FunctionDef | ast.ClassDef] = {}
    for node in ast.walk(_module(path)):
        if isinstance(node, ast.FunctionDef):
            index[node.decorator_list[0].lineno if node.decorator_list else node.lineno] = node
        elif isinstance(node, ast.ClassDef):
            index[node.name] = node
    return index


def definition_of(function: FunctionType) -> tuple[ast.FunctionDef, Location] | None:
    """Return a function's syntax tree and place, or None if it was not written with `def`."""
    path = Path(function.__code__.co_filename)
    node = _tree(path).get(function.__code__.co_firstlineno) if path.is_file() else None
    if not isinstance(node, ast.FunctionDef) or node.name != function.__code__.co_name:
        return None
    return node, Location(path, node.lineno)


def location_of_global(module: ModuleType, name: str) -> Location:
    """Return the last line of a file that assigns or imports a name."""
    path = Path(getattr(module, "__file__", None) or module.__name__)
    lines = [
        statement.lineno
        for statement in (_module(path).body if path.suffix == ".py" else ())
        if not isinstance(statement, ast.FunctionDef | ast.ClassDef)
        for node in ast.walk(statement)
        if (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name)
        or (isinstance(node, ast.alias) and (node.asname or node.name) == name)
    ]
    return Location(path, max(lines, default=1))


def location_of(cls: type, member: str = "") -> Location:
    """Return the line that defines a class, or one of its fields or methods."""
    for owner in cls.__mro__[:-1]:
        path = Path(getattr(sys.modules.get(owner.__module__), "__file__", None) or "")
        node = _tree(path).get(owner.__name__) if path.suffix == ".py" else None
        if node and not member:
            return Location(path, node.lineno)
        for statement in node.body if node else ():
            target = getattr(statement, "target", None)
            if member in (getattr(statement, "name", None), getattr(target, "id", None)):
                return Location(path, statement.lineno)
    return location_of(cls) if member else Location(Path(cls.__module__))
