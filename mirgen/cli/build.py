"""`mirgen build`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from mirgen.errors import MirgenError

ProjectFolder = Annotated[
    Path, typer.Option("--project", "-C", help="A folder in the project.", metavar="DIR")
]


def build(
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing. Show any difference, and fail.")
    ] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Build again whenever a file is saved, until Ctrl-C.")
    ] = False,
    folder: ProjectFolder = Path(),
) -> None:
    """Write the CUDA sources and Python wrappers of a project's specs."""
    if check and watch:
        raise MirgenError("give --check or --watch, and not both")
    if watch:
        _watch(folder)
    else:
        _build(folder, check=check)


def _build(folder: Path, *, check: bool) -> None:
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


def _watch(folder: Path) -> None:
    import watchfiles

    from mirgen.compiler.project import find_project

    project = find_project(folder)
    only_sources = watchfiles.DefaultFilter(ignore_paths=[project.package_folder])

    def matters(change: watchfiles.Change, name: str) -> bool:
        path = Path(name)
        # An adopted source may include a file of any name.
        other = path.suffix in (".py", ".md") and not path.is_relative_to(project.specs)
        return not other and only_sources(change, name)

    # The first time-out comes once the watch has begun, so no save is missed.
    events = watchfiles.watch(
        *filter(Path.is_dir, (project.root, project.specs, project.templates)),
        watch_filter=matters,
        rust_timeout=200,
        yield_on_timeout=True,
        raise_interrupt=False,
    )
    for number, changed in enumerate(events):
        if changed or number == 0:
            try:
                _build(project.root, check=False)
            except MirgenError as error:
                print(f"error: {error}", file=sys.stderr, flush=True)
            print("Watching for changes. Ctrl-C ends it.", flush=True)
