"""`mirgen build`."""

from pathlib import Path
from typing import Annotated

import typer

ProjectFolder = Annotated[
    Path, typer.Option("--project", "-C", help="A folder in the project.", metavar="DIR")
]


def build(
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing. Show any difference, and fail.")
    ] = False,
    folder: ProjectFolder = Path(),
) -> None:
    """Write the CUDA sources and Python wrappers of a project's specs."""
    from mirgen.compiler import output
    from mirgen.compiler.build import generate
    from mirgen.compiler.project import find_project

    project = find_project(folder)
    changes = output.changes(project.package_folder, generate(project))
    if not changes:
        print(f"{project.display(project.package_folder)} is up to date")
    elif check:
        for change in changes:
            print(change.diff(project.display(change.path)), end="")
        print(f"{len(changes)} generated file(s) are out of date: run `mirgen build`")
        raise typer.Exit(1)
    else:
        output.apply(changes)
        for change in changes:
            print("removed" if change.new is None else "wrote", project.display(change.path))
