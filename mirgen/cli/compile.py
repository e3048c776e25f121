"""`mirgen compile`."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from mirgen.cli.build import ProjectFolder
from mirgen.cli.packages import Package, load_families
from mirgen.cli.tables import print_table
from mirgen.errors import MirgenError


def compile_examples(
    arch: Annotated[
        list[str] | None,
        typer.Option(
            help="An architecture such as sm_90. Repeat it for more. Default: this GPU's."
        ),
    ] = None,
    package: Package = None,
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
    for family in load_families(package, folder):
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
