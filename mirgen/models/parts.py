"""All that loading gives, and that generating needs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import attrs

from mirgen.models.network import Network
from mirgen.models.packing import Packing
from mirgen.ops import Linear, OutputHead

Progress: TypeAlias = Callable[[str, int, int], None]
"""It is told a stage, the bytes that are done, and their total. The hub shows its own downloads."""


def _nothing() -> None:
    pass


@attrs.frozen(kw_only=True, eq=False)
class Parts:
    """A model whose weights are on the device.

    Its logits are `softcap * tanh(logit_scale * head(x) / softcap)`, for the decoder's result `x`.

    Attributes:
        head: An `OutputHead` for a bf16 weight, whose `sample` knows the scale and the softcap. A
            `Linear` for one that is f16 or quantized.
        context: The most tokens that the model takes.
        end_tokens: Those of `config.json`.
        folder: Holds `generation_config.json` if the model has one. None if it has no files.
        fetch_tokenizer: Brings the tokenizer's files into `folder`, if they are not there yet.
    """

    network: Network
    head: OutputHead[Any] | Linear[Any]
    logit_scale: float = 1.0
    softcap: float | None = None
    vocabulary: int
    context: int
    end_tokens: tuple[int, ...] = ()
    name: str
    packing: Packing = attrs.Factory(Packing)
    folder: Path | None = None
    fetch_tokenizer: Callable[[], None] = _nothing
