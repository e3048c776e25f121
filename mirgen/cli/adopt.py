"""`mirgen adopt`."""

from pathlib import Path
from typing import Annotated

import typer

from mirgen.cli.build import ProjectFolder
from mirgen.errors import MirgenError


def adopt(
    source: Annotated[Path, typer.Argument(help="It is only read.", metavar="FILE.cu")],
    kernel: Annotated[
        list[str] | None,
        typer.Option(help="Only this one. Repeat it for more. Default: all.", metavar="NAME"),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="Of the spec, and so of its family. Default: the file's.")
    ] = None,
    only_list: Annotated[bool, typer.Option("--list", help="Write nothing.")] = False,
    folder: ProjectFolder = Path(),
) -> None:
    """List the kernels of a hand-written file, and write a first spec and test for them."""
    from mirgen.compiler import output
    from mirgen.compiler.adoption import starter, surroundings
    from mirgen.compiler.cpp.tokens import joined
    from mirgen.compiler.diagnostics import Problems, suggestion
    from mirgen.compiler.project import nearest_project

    if not source.is_file():
        raise MirgenError(f"{source} is not a file")
    project = nearest_project(folder)
    problems = Problems(Path.cwd())
    with problems.gathered():
        file, folders = surroundings.read_with_headers(source.resolve(), project)
    problems.raise_any()
    kernels = starter.kernels_of(file)
    if includer := surroundings.includer_of(file, project):
        paths = {each.location.path for each in kernels}
        file, folders, lacking = includer
        kernels = [each for each in starter.kernels_of(file) if each.location.path in paths]
        print(f"{source.name} takes `{lacking}` from {file.path.name}, so that is the source.\n")
    if not kernels:
        unseen = f". These headers were not found: {', '.join(file.unknown_headers)}"
        raise MirgenError(
            f"{source} has no __global__ function" + unseen * bool(file.unknown_headers)
        )
    names = [{starter.full_name(each), each.syntax.names[0]} for each in kernels]
    for wanted in set(kernel or ()).difference(*names):
        hint = suggestion(wanted, set().union(*names))
        raise MirgenError(f"{source} has no kernel `{wanted}`.{hint}")
    kernels = [k for k, own in zip(kernels, names, strict=True) if not kernel or own & set(kernel)]
    for each in kernels:
        template = ", ".join(p.name for p in each.syntax.template or ())
        parameters = ", ".join(joined((*p.type, p.name)) for p in each.syntax.parameters)
        title = starter.full_name(each) + f"<{template}>" * bool(template)
        print(f"{each.location.path.name}:{each.location.line}: {title}({parameters})")
    if file.unknown_headers:
        print(f"\nNot found, and left to the compile: {', '.join(file.unknown_headers)}")
    if only_list:
        return
    if project is None:
        raise MirgenError("this is no project, so nothing was written: run `mirgen init .` first")
    stem = starter.python_name(name or source.stem)
    files = starter.starter_files(project, file, folders, kernels, stem)
    for path in (path for path in files if path.exists() or path.is_symlink()):
        raise MirgenError(f"{path} is already there, so nothing was written. Give another --name")
    output.apply([output.Change(path, None, text.encode()) for path, text in files.items()])
    print("", *(f"wrote {project.display(path)}" for path in files), sep="\n")
    print("\nNext: fill in each todo(...) of the two, then: mirgen build && pytest")
