"""What the ops share."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mirgen import empty, expect
from mirgen.errors import ArgumentError
from mirgen.runtime.device.libraries import library_of, short_name


@functools.lru_cache(256, typed=True)
def family_of(family: Any, **fields: Any) -> Any:
    """Return one instance for each geometry. A new one's first call takes milliseconds."""
    return family(**fields)


@contextlib.contextmanager
def refusing_as(owner: str, family: type) -> Iterator[None]:
    """Put an op's name on the refusals of a family that it builds, which its caller never saw."""
    try:
        yield
    except ArgumentError as error:
        raise ArgumentError(str(error).replace(family.__name__, owner, 1)) from None


def bits_of(array: Any, dtype: str) -> Any:
    """Return the same bytes as another dtype, for a real array or a program's."""
    library = library_of(array)
    return array.view(library.dtype(dtype) if library else dtype)


class Batch:
    """Inside a program, the arrays of a call that have a row for each token. Any may be flat.

    Attributes:
        results: The outputs as the caller gets them: with no axis of tokens for one flat token.
    """

    def __init__(self, name: str, x: Any, dtypes: str, features: Mapping[str, int]) -> None:
        self.x = expect(name, x, dtypes, {"tokens": None, **features}, strided=1)
        self.tokens: int = self.x.shape[0]
        self._flat = x.ndim == 1 and self.tokens == 1
        self.results: list[Any] = []
        self._scratch: dict[str, Any] = {}

    def rows(self, name: str, array: Any, dtypes: str, strided: int = 0, **axes: int | None) -> Any:
        """Check an array, and return it with an axis of tokens."""
        return expect(name, array, dtypes, {"tokens": self.tokens, **axes}, strided=strided)

    def optional(self, name: str, array: Any, dtypes: str, strided: int = 0, **axes: int) -> Any:
        return None if array is None else self.rows(name, array, dtypes, strided, **axes)

    def output(self, name: str, array: Any, dtypes: str, **axes: int) -> Any:
        """The same for an output, which gets the first dtype if it is omitted."""
        if array is None:
            leading = () if self._flat and axes else (self.tokens,)
            array = empty((*leading, *axes.values()), dtypes.partition("|")[0])
        self.results.append(array)
        return self.rows(name, array, dtypes, 0, **axes)

    def passes(self, most: int, *arrays: Any) -> Iterator[tuple[Any, ...]]:
        """Yield the rows of `x` and of other arrays, `most` tokens at a time."""
        if self.tokens <= most:
            yield self.x, *arrays
            return
        for first in range(0, self.tokens, most):
            yield tuple(a if a is None else a[first : first + most] for a in (self.x, *arrays))

    def scratch(self, name: str, shape: tuple[int, ...], dtype: str) -> Any:
        """Return an intermediate that all passes share, so that more need no more memory."""
        if name in self._scratch:
            return self._scratch[name][: shape[0]]
        return self._scratch.setdefault(name, empty(shape, dtype))


def on_rows(
    x: Any,
    inputs: Mapping[str, int],
    output: Any,
    outputs: Mapping[str, int],
    launch: Callable[[Any, Any], None],
) -> Any:
    """Inside a program, launch on a 16-bit `x` and its output, with their leading axes joined."""
    leading, given = getattr(x, "shape", ())[:-1], output
    if len(leading) > 1 and x.shape[-1:] == (*inputs.values(),):
        x = x.reshape(-1, *inputs.values())
        if getattr(output, "shape", None) == (*leading, *outputs.values()):
            output = output.reshape(-1, *outputs.values())
    batch = Batch("x", x, "bf16|f16", inputs)
    launch(batch.x, rows := batch.output("output", output, short_name(x.dtype), **outputs))
    if given is not None:
        return given
    return rows.reshape(*leading, -1) if len(leading) > 1 else batch.results[0]
