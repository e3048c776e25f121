"""Finds the generated package that a command works on."""

import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mirgen.errors import MirgenError

if TYPE_CHECKING:
    from mirgen.runtime import Family

OWN_PACKAGE = "mirgen_kernels"

Package = Annotated[
    str | None, typer.Option(help="An installed generated package, in place of the project's.")
]


def load_families(package: str | None, folder: Path) -> "tuple[type[Family], ...]":
    """Import the named package, else the project's, else mirgen's own."""
    from mirgen.compiler.build import require_current
    from mirgen.compiler.project import nearest_project

    if package is None and (project := nearest_project(folder)):
        require_current(project)
        # The root is where a family's trials are looked for.
        sys.path[:0] = [str(project.generated), str(project.root)]
        package = project.package
    if package and not all(part.isidentifier() for part in package.split(".")):
        raise MirgenError(
            f"--package takes an importable name, such as my_kernels, and not a path: got "
            f"{package!r}. For a project's folder, use -C"
        )
    try:
        module = importlib.import_module(package or OWN_PACKAGE)
    except MirgenError:
        raise
    except ModuleNotFoundError as error:
        raise MirgenError(f"cannot import the package: {error}") from None
    except Exception as error:
        raise MirgenError(f"cannot import {package}: {type(error).__name__}: {error}") from error
    if not isinstance(getattr(module, "_FAMILIES", None), tuple):
        raise MirgenError(f"{package} is not a package that `mirgen build` wrote")
    return tuple(module._FAMILIES)
