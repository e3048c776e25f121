"""`mirgen init`."""

import re
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from mirgen.errors import MirgenError

_STARTER = Path(__file__).with_name("starter")
# The project's own folders are on the import path while its tests run.
_TAKEN = {"mirgen_kernels", "specs", "templates", "tests", "generated", "attr", "attrs", "pytest"}
_TAKEN |= {"cuda", "cupy", "ml_dtypes", "numpy", "torch", *sys.stdlib_module_names}


def init(
    folder: Annotated[Path, typer.Argument(help="It is made if need be.", metavar="DIR")],
    package: Annotated[
        str | None, typer.Option(help="The generated package's name. Default: the folder's.")
    ] = None,
) -> None:
    """Start a project, with a spec, its template and a test."""
    from mirgen.compiler import output
    from mirgen.compiler.project import is_package_name
    from mirgen.compiler.templating import render_own

    name = package or re.sub(r"[^a-z0-9]+", "_", folder.resolve().name.lower()).strip("_")
    if not is_package_name(name) or name in _TAKEN or name.strip("_") != name:
        raise MirgenError(
            f"{name!r} cannot name the package: it must be an ASCII name of Python that no other "
            "package has. Give one, as in --package my_kernels"
        )
    files = {
        folder / path.relative_to(_STARTER).with_suffix(""): render_own(path, package=name)
        for path in sorted(_STARTER.rglob("*.j2"))
    }
    for path in files:
        if path.exists() or path.is_symlink():
            raise MirgenError(
                f"{path} is already there, so nothing was written. Start in a new folder, and "
                "then, if you like, move its files and its pyproject.toml's tables over"
            )
    output.apply([output.Change(path, None, text.encode()) for path, text in files.items()])
    for path in files:
        print("wrote", path)
    print(f"\nNext: cd {shlex.quote(str(folder))} && mirgen build && pytest")
