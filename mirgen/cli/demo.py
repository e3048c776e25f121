"""`mirgen demo`."""

from typing import Annotated

import typer


def demo(
    model: Annotated[
        str | None,
        typer.Option(
            help="Take the embedding and head of a checkpoint, in place of random ones.",
            metavar="NAME_OR_FOLDER",
        ),
    ] = None,
) -> None:
    """Run an embedding and each output head, beside NumPy.

    With no GPU, the kernels run on the CPU emulator.
    """
    from mirgen.demo import run

    run(model)
