"""`mirgen compile`."""

import importlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mirgen.cli.build import ProjectFolder
from mirgen.cli.tables import print_table
from mirgen.errors import MirgenError, SpecError

if TYPE_CHECKING:
    from mirgen.runtime import Family


def compile_examples(
    arch: Annotated[
        list[str] | None,
        typer.Option(
            help="An architecture such as sm_90. Repeat it for more. Default: this GPU's."
        ),
    ] = None,
    package: Annotated[
        str | None,
        typer.Option(help="An installed generated package, in place of the project's."),
    ] = None,
    folder: ProjectFolder = Path(),
) -> None:
    """Compile every example geometry, and show registers, spills and shared memory.

    No GPU is needed. Outside a project, it compiles mirgen's own kernels.
    """
    from mirgen.runtime import cuda, nvrtc

    if not arch and not cuda.device_count():
        raise MirgenError("there is no GPU here, so name an architecture, as in --arch sm_90")
    archs = arch or [cuda.device_info().arch]
    for name in archs:
        nvrtc.check_arch(name)
    jobs = []
    for family in _families(package, folder):
        if not family.examples():
            print(f"{family.__name__} is left out: its spec has no EXAMPLES", file=sys.stderr)
        for example, geometry in family.examples().items():
            units = [unit for kernel in geometry._kernels() for unit in kernel._units()]
            jobs += [(unit, example, name) for unit in units for name in archs]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        cubins = list(pool.map(lambda job: nvrtc.compile_unit(job[0], job[2]), jobs))
    print_table(
        ["entry point", "example", "arch", "registers", "spilled bytes", "static shared bytes"],
        [
            [unit.entry, example, name, c.registers, c.spilled_bytes, c.static_shared_bytes]
            for (unit, example, name), c in zip(jobs, cubins, strict=True)
        ],
        text_columns=3,
    )


def _families(package: str | None, folder: Path) -> "tuple[type[Family], ...]":
    from mirgen.compiler import output
    from mirgen.compiler.build import generate
    from mirgen.compiler.project import nearest_project

    if package is None and (project := nearest_project(folder)):
        if output.changes(project.package_folder, generate(project)):
            raise SpecError(f"{project.package} is out of date: run `mirgen build` first")
        sys.path.insert(0, str(project.generated))
        package = project.package
    try:
        module = importlib.import_module(package or "mirgen_kernels")
    except ModuleNotFoundError as error:
        raise MirgenError(f"cannot import the package: {error}") from None
    if not hasattr(module, "_FAMILIES"):
        raise MirgenError(f"{package} is not a package that `mirgen build` wrote")
    return tuple(module._FAMILIES)
