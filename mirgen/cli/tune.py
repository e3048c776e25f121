"""`mirgen tune`."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mirgen.cli.build import ProjectFolder
from mirgen.cli.packages import OWN_PACKAGE, Package, load_families
from mirgen.cli.shapes import GPT_OSS, parse_shape
from mirgen.errors import FileError, MirgenError

if TYPE_CHECKING:
    from mirgen.runtime import Family


def tune(
    family: Annotated[
        str | None, typer.Argument(help="One family of the project. Default: all that are tunable.")
    ] = None,
    geometry: Annotated[
        list[str] | None,
        typer.Option(
            help="An example's name, or fields as in width=4096,bits=4. Repeat it for more. "
            "Default: every example.",
        ),
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(
            help="Tune mirgen's output head at this shape, and time its executions for the "
            "planner. Repeat it for more.",
            metavar="HIDDENxVOCAB",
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
    """Time the candidates of tunable kernels on this GPU, and save the fastest right ones."""
    from mirgen.runtime import profile as profiles
    from mirgen.runtime import settings

    shapes = [parse_shape(text) for text in shape or []]
    geometries = []
    if family or geometry or package or not shapes:
        geometries = _geometries(load_families(package, folder), family, geometry or [])
    settings.configure(profile=profile)
    path = settings.profile_path()
    try:
        profiles.read(path)
    except FileError as error:
        raise FileError(f"{error}. Move it away, or name another file with --profile") from None

    from mirgen.tuning.session import run

    if not run(geometries, shapes, path):
        raise typer.Exit(1)


def _geometries(
    families: "Sequence[type[Family]]", name: str | None, texts: list[str]
) -> "list[Family]":
    tunable = {family._name: family for family in families if family._tunables}
    if name is None and families[0].__module__.startswith(f"{OWN_PACKAGE}."):
        raise MirgenError(f"give the shape of an output head, as in --shape {GPT_OSS}")
    if not tunable:
        raise MirgenError("no family has a tunable field, such as `block: int = tunable(128, 256)`")
    if name is not None and name not in tunable:
        raise MirgenError(f"{name} is not one of the tunable families: {', '.join(tunable)}")
    chosen = [tunable[name]] if name else list(tunable.values())
    if texts and len(chosen) > 1:
        raise MirgenError(f"with --geometry, name one of the families: {', '.join(tunable)}")
    if texts:
        return [_geometry(chosen[0], text) for text in texts]
    for family in chosen:
        if not family.examples():
            raise MirgenError(f"{family._name}'s spec has no EXAMPLES, so give it a --geometry")
    return [example for family in chosen for example in family.examples().values()]


def _geometry(family: "type[Family]", text: str) -> "Family":
    if text in family.examples():
        return family.examples()[text]
    known = [name for name in family._fields if name not in dict(family._tunables)]
    fields: dict[str, Any] = {}
    for part in text.split(","):
        name, equals, value = map(str.strip, part.partition("="))
        if not equals or name not in known:
            raise MirgenError(
                f"--geometry takes an example of {family._name} ({', '.join(family.examples())}) "
                f"or name=value for its fields ({', '.join(known)}), got {part!r}"
            )
        fields[name] = value
        with contextlib.suppress(ValueError):
            fields[name] = json.loads(value.lower())
    return family(**fields)
