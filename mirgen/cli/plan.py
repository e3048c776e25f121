"""`mirgen plan`."""

import re
from typing import Annotated, Any

import typer

from mirgen.cli.shapes import parse_shape
from mirgen.errors import MirgenError


def plan(
    shape: Annotated[str, typer.Argument(help="The head's shape.", metavar="HIDDENxVOCAB")],
    arch: Annotated[
        str | None,
        typer.Option(help="The card's architecture, such as sm_90. Default: this GPU's."),
    ] = None,
    card: Annotated[
        str | None,
        typer.Option(help="The card's name, for tuning profiles. Default: this GPU's, or none."),
    ] = None,
    numerical: Annotated[str, typer.Option(help="validated or throughput.")] = "validated",
    admission: Annotated[str, typer.Option(help="stable or experimental.")] = "stable",
    output_head: Annotated[str, typer.Option(help="auto, or an execution.")] = "auto",
) -> None:
    """Show which execution an output head would get, and why. No GPU is needed."""
    from mirgen.ops import Hardware, Planner, Policy
    from mirgen.runtime import cuda

    settings: Any = numerical, admission, output_head
    size, policy = parse_shape(shape, "the shape"), Policy(*settings)
    if arch is not None:
        if not (match := re.fullmatch(r"sm_([0-9]{1,2})([0-9])[af]?", arch)):
            raise MirgenError(f"--arch must be like sm_90 or sm_120, got {arch!r}")
        hardware = Hardware((int(match[1]), int(match[2])), card or "")
    elif cuda.device_count():
        hardware = Hardware(cuda.device_info().compute_capability, card or cuda.device_info().name)
    else:
        raise MirgenError("there is no GPU here, so name an architecture, as in --arch sm_90")
    chosen = Planner(hardware, policy).plan_output_head(*size)
    print(f"execution: {chosen.execution}\nsource:    {chosen.source}\nreason:    {chosen.reason}")
