"""The families and the `--geometry` that a command works on."""

import contextlib
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mirgen.errors import MirgenError

if TYPE_CHECKING:
    from mirgen.runtime import Family

Geometries = Annotated[
    list[str] | None,
    typer.Option(
        help="An example's name, or fields as in width=4096,bits=4. Repeat it for more. "
        "Default: every example.",
        metavar="FIELDS",
    ),
]


def choose(
    families: "Sequence[type[Family]]", name: str | None, texts: Sequence[str], kind: str
) -> "list[tuple[str, Family]]":
    """Return the geometries that were asked for, with their labels. `kind` names `families`."""
    known = {family._name: family for family in families}
    if name is not None and name not in known:
        raise MirgenError(f"{name} is not one of the {kind}: {', '.join(known)}")
    chosen = [known[name]] if name else list(families)
    if texts and len(chosen) > 1:
        raise MirgenError(f"with --geometry, name one of the {kind}: {', '.join(known)}")
    if texts:
        return [(text, parse(chosen[0], text, "--geometry")) for text in texts]
    if len(chosen) == 1 and not chosen[0].examples():
        raise MirgenError(f"{chosen[0]._name}'s spec has no EXAMPLES, so give it a --geometry")
    for family in chosen:
        if not family.examples():
            print(f"{family._name} is left out: its spec has no EXAMPLES")
    return [pair for family in chosen for pair in family.examples().items()]


def parse(family: "type[Family]", text: str, option: str) -> "Family":
    """Return the example of that name, or the geometry of `name=value,...`."""
    if text in family.examples():
        return family.examples()[text]
    known = [name for name in family._fields if not name.startswith("_")]
    fields: dict[str, Any] = {}
    for part in text.split(","):
        name, equals, value = map(str.strip, part.partition("="))
        if not equals or name not in known:
            raise MirgenError(
                f"{option} takes an example of {family._name} ({', '.join(family.examples())}) "
                f"or name=value for its fields ({', '.join(known)}), got {part!r}"
            )
        fields[name] = value
        with contextlib.suppress(ValueError):
            fields[name] = json.loads(value.lower())
    return family(**fields)
