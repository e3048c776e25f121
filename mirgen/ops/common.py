"""What the ops share."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from mirgen.errors import ArgumentError


@contextlib.contextmanager
def refusing_as(owner: str, family: type) -> Iterator[None]:
    """Put an op's name on the refusals of a family that it builds, which its caller never saw."""
    try:
        yield
    except ArgumentError as error:
        raise ArgumentError(str(error).replace(family.__name__, owner, 1)) from None


def token_rows(arrays: Sequence[Any], tokens: int, first: int, count: int) -> Sequence[Any]:
    """View `count` tokens, from `first` on, of arrays that hold `tokens` each and may be flat."""
    if count == tokens:
        return arrays

    def rows(array: Any) -> Any:
        each = len(array) // tokens
        return array[first * each : (first + count) * each]

    return [None if array is None else rows(array) for array in arrays]
