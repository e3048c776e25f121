"""Whole language models on mirgen's kernels."""

import os

from mirgen.models.loading import load_parts
from mirgen.models.model import Model, Token
from mirgen.models.parts import Progress

__all__ = ["Model", "Token", "load"]


def load(
    name_or_folder: str | os.PathLike[str],
    *,
    revision: str | None = None,
    context: int | None = None,
    head: str | None = None,
    pack: bool | None = None,
    progress: Progress | None = None,
) -> Model:
    """Read a model to the current GPU, or inside `mirgen.emulate()` to the emulator.

    Args:
        name_or_folder: A folder, or a name on the Hugging Face hub.
        revision: A branch, tag or commit there.
        context: The most tokens of a sequence, if that is to be less than the model's limit.
        head: An execution of `OutputHead`. The default is the fastest that is exact.
        pack: Keep bf16 matrices in 12 bits, with no loss. By default, where decoding is faster.
        progress: Called with a stage such as "loading", the bytes that are done, and their total.
    """
    return Model(
        load_parts(
            name_or_folder,
            revision=revision,
            context=context,
            head=head,
            pack=pack,
            progress=progress,
        )
    )
