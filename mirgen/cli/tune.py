"""`mirgen tune`."""

import enum
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mirgen.cli.build import ProjectFolder
from mirgen.cli.geometries import Geometries, choose, parse
from mirgen.cli.packages import OWN_PACKAGE, Package, load_families
from mirgen.cli.shapes import GPT_OSS, parse_shape
from mirgen.errors import FileError, MirgenError

if TYPE_CHECKING:
    from mirgen.runtime import Family


class Weights(enum.StrEnum):
    """The formats that `quantize` gives by default."""

    bf16 = "bf16"
    packed = "packed"
    mxfp4 = "mxfp4"
    nvfp4 = "nvfp4"
    fp8 = "fp8"
    int4 = "int4"
    int8 = "int8"


def tune(
    family: Annotated[
        str | None, typer.Argument(help="One family of the project. Default: all that are tunable.")
    ] = None,
    geometry: Geometries = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(
            help="Tune mirgen's output head at this shape, and time its executions for the "
            "planner. Repeat it for more.",
            metavar="HIDDENxVOCAB",
        ),
    ] = None,
    moe: Annotated[
        list[str] | None,
        typer.Option(
            help="Tune mirgen's MoE layer, given SelectedDenseMoe's fields.", metavar="FIELDS"
        ),
    ] = None,
    weights: Annotated[Weights, typer.Option(help="The MoE layer's format.")] = Weights.bf16,
    tokens: Annotated[
        list[int] | None,
        typer.Option(
            help="Tune the MoE layer for this batch's bucket. Repeat it. Default: all.",
            min=1,
            metavar="COUNT",
        ),
    ] = None,
    profile: Annotated[
        Path | None,
        typer.Option(
            help="The file to add to. Default: $MIRGEN_PROFILE, or ~/.config/mirgen/profile.json.",
            metavar="FILE",
        ),
    ] = None,
    package: Package = None,
    folder: ProjectFolder = Path(),
) -> None:
    """Tune kernels for this GPU.

    It times their candidates, and saves the fastest right ones in a profile.
    """
    from mirgen.runtime import profile as profiles
    from mirgen.runtime import settings

    shapes = [parse_shape(text) for text in shape or []]
    geometries, layers = [], [*map(_layer, moe or [])]
    if not layers and (tokens or weights is not Weights.bf16):
        raise MirgenError("--weights and --tokens describe a layer, so give one with --moe")
    if family or geometry or package or not (shapes or layers):
        geometries = _geometries(load_families(package, folder), family, geometry or [])
    settings.configure(profile=profile)
    path = settings.profile_path()
    try:
        profiles.read(path)
    except FileError as error:
        raise FileError(f"{error}. Move it away, or name another file with --profile") from None

    from mirgen.bench import head_profile, moe_profile
    from mirgen.tuning.session import run

    geometries += [each for sizes in shapes for each in head_profile.families(*sizes)]
    for layer in layers:
        geometries += moe_profile.families(layer, weights, tokens or [])
    if not run(geometries, path, [functools.partial(head_profile.measure, *s) for s in shapes]):
        raise typer.Exit(1)


def _layer(text: str) -> Any:
    from mirgen_kernels import SelectedDenseMoe

    return parse(SelectedDenseMoe, text, "--moe")


def _geometries(
    families: "Sequence[type[Family]]", name: str | None, texts: list[str]
) -> "list[Family]":
    tunable = [family for family in families if family._tunables]
    if name is None and families[0].__module__.startswith(f"{OWN_PACKAGE}."):
        raise MirgenError(f"give the shape of an output head, as in --shape {GPT_OSS}")
    if not tunable:
        raise MirgenError("no family has a tunable field, such as `block: int = tunable(128, 256)`")
    return [each for _, each in choose(tunable, name, texts, "tunable families")]
