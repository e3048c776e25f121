"""`mirgen compile`."""

import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mirgen.architectures import needs, number_of
from mirgen.cli import geometries
from mirgen.cli.build import ProjectFolder
from mirgen.cli.packages import Package, load_families
from mirgen.cli.shapes import parse_shape
from mirgen.cli.tables import print_table
from mirgen.errors import CompileError, FileError, MirgenError

if TYPE_CHECKING:
    from mirgen.runtime import Family
    from mirgen.runtime.jit.source import Unit


def compile_kernels(
    family: Annotated[
        str | None, typer.Argument(help="One family of the project. Default: all.")
    ] = None,
    geometry: geometries.Geometries = None,
    arch: Annotated[
        list[str] | None,
        typer.Option(
            help="An architecture such as sm_90. Repeat it for more. Default: this GPU's.",
            metavar="ARCH",
        ),
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(
            help="Compile all that mirgen's output head can use at this shape.",
            metavar="HIDDENxVOCAB",
        ),
    ] = None,
    moe: Annotated[
        list[str] | None,
        typer.Option(
            help="Compile all that mirgen's MoE layer can use, given SelectedDenseMoe's fields.",
            metavar="FIELDS",
        ),
    ] = None,
    cache_dir: Annotated[
        Path | None, typer.Option(help="The cache to fill. Default: the usual one.", metavar="DIR")
    ] = None,
    package: Package = None,
    folder: ProjectFolder = Path(),
) -> None:
    """Compile kernels into the cache, ahead of time.

    It shows their registers, spills and shared memory. No GPU is needed. Outside a project, it
    compiles mirgen's own kernels.
    """
    from mirgen.runtime import cuda, settings
    from mirgen.runtime.jit import nvrtc

    nvrtc.version()
    if not arch and not cuda.device_count():
        raise MirgenError("there is no GPU here, so name an architecture, as in --arch sm_90")
    archs = list(dict.fromkeys(arch or [cuda.device_info().arch]))
    for name in archs:
        nvrtc.check_arch(name)
    chosen = list(_of_ops(shape or [], moe or [], archs))
    if family or geometry or package or not chosen:
        chosen += geometries.choose(
            load_families(package, folder), family, geometry or [], "families"
        )
    settings.configure(cache_dir=cache_dir, allow_compile=True)
    # Here that is an error, which is raised below.
    warnings.filterwarnings("ignore", "mirgen cannot write its compile cache")
    labels = {unit: label for label, each in chosen for unit in _units(each)}
    jobs = [(unit, name) for unit in labels for name in archs if unit.source.target(name)]
    for kernel, source in {unit.kernel: unit.source for unit in labels}.items():
        if lacking := [name for name in archs if not source.target(name)]:
            wanted = needs(source.architectures)
            print(f"{kernel} is left out for {', '.join(lacking)}: it needs {wanted}")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = [pool.submit(nvrtc.compile_unit, *job) for job in jobs]
    _raise_any([error for result in results if (error := result.exception())])
    for unit, name in jobs:
        if not nvrtc.is_stored(unit, name):
            raise FileError(f"the cache, {settings.cache_dir()}, cannot be written")
    print_table(
        ["entry point", "geometry", "arch", "registers", "spilled bytes", "static shared bytes"],
        [
            [unit.entry, labels[unit], name, c.registers, c.spilled_bytes, c.static_shared_bytes]
            for (unit, name), c in zip(jobs, (result.result() for result in results), strict=True)
        ],
        text_columns=3,
    )


def _of_ops(
    shapes: list[str], layers: list[str], archs: list[str]
) -> "Iterator[tuple[str, Family]]":
    if shapes or layers:
        from mirgen.ops.head import engines
        from mirgen.ops.moe.layer import layer_like
        from mirgen_kernels import DenseCast, SelectedDenseMoe

        for text in shapes:
            # The casts are for checkpoints that are not in bf16.
            yield from (
                (text, each) for each in (*engines.families(*parse_shape(text)), DenseCast())
            )
        for number, text in enumerate(layers, 1):
            general = geometries.parse(SelectedDenseMoe, text, "--moe")
            assert isinstance(general, SelectedDenseMoe)
            for capability in (divmod(number_of(name), 10) for name in archs):
                launched = layer_like(general).families(general.selected_count, (), capability)
                yield from ((f"layer {number}", each) for each in launched)


def _units(family: "Family") -> "Iterator[Unit]":
    """Yield every variant, with the default tunable values and with those of any profiled card."""
    from mirgen.runtime import Launch, profile
    from mirgen.runtime.call.kernel import kernels_of

    for kernel in kernels_of(family):
        if bounds := kernel._launch_bounds(family):
            Launch(grid=(1, 1, 1), block=bounds[0]).check_geometry(kernel._owner)
        tuned = [
            family._tuned(kernel._owner, card) for card in profile.cards(family._source.folder)
        ]
        for variant in filter(None, [family, *tuned]):
            yield from getattr(variant, kernel._name)._units()


def _raise_any(errors: list[BaseException]) -> None:
    """Report all errors at once. Variants and architectures mostly repeat each other's."""
    distinct: dict[str, BaseException] = {}
    for error in errors:
        if not isinstance(error, CompileError):
            raise error
        first, _, log = str(error).partition("\n")
        distinct.setdefault(log or first, error)
    if distinct:
        raise CompileError("\n\n".join(map(str, distinct.values())))
