"""Runs a project's spec files, and finds the syntax tree of what they define."""

import ast
import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import sys
import traceback
import uuid
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType

from mirgen.compiler.diagnostics import Location, Problem, Problems, read_text
from mirgen.compiler.project import Project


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
        for path in sorted(project.specs.glob("*.py")):
            if not path.name.startswith(("_", ".")):
                with problems.gathered():
                    modules.append(_import(package, path))
        yield modules
    finally:
        sys.dont_write_bytecode = bytecode
        _tree.cache_clear()
        for name in [name for name in sys.modules if name.startswith(package)]:
            del sys.modules[name]


def _import(package: str, path: Path) -> ModuleType:
    if not (path.stem.isidentifier() and path.stem.isascii()):
        raise Problem(Location(path), "a spec file's name must be a Python module's name")
    read_text(path)
    try:
        return importlib.import_module(f"{package}.{path.stem}")
    except SyntaxError as error:
        where = Location(Path(error.filename or path), error.lineno or 0)
        raise Problem(where, f"SyntaxError: {error.msg}") from None
    except (Exception, SystemExit) as error:
        where = Location(path)
        for frame in traceback.extract_tb(error.__traceback__):
            if Path(frame.filename).parent == path.parent:
                where = Location(Path(frame.filename), frame.lineno or 0)
        message = str(error).replace(package, path.parent.name)
        raise Problem(where, f"{type(error).__name__}: {message}") from None


@functools.cache
def _tree(path: Path) -> dict[object, ast.FunctionDef | ast.ClassDef]:
    """Index a file's functions by their first line, and its classes by name."""
    index: dict[object, ast.FunctionDef | ast.ClassDef] = {}
    for node in ast.walk(ast.parse(read_text(path))):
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
