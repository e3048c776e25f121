"""The `--shape` of a head."""

import re

from mirgen.errors import MirgenError

GPT_OSS = "2880x201088"


def parse_shape(text: str, name: str = "--shape") -> tuple[int, int]:
    """Return the hidden size and the vocabulary's."""
    match = re.fullmatch(r"([1-9][0-9]{0,17})[xX]([1-9][0-9]{0,17})", text)
    if not match:
        raise MirgenError(
            f"{name} must be like {GPT_OSS}, hidden size by vocabulary size, got {text!r}"
        )
    return int(match[1]), int(match[2])
