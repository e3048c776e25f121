"""RMSNorm and a residual stream, as steps of a program."""

import functools
from typing import Any, NamedTuple

from mirgen import empty
from mirgen.ops.common import bits_of
from mirgen.ops.formats.storage import FLOAT_KINDS, dtype_of
from mirgen_kernels._row_norm import RowNorm


class Norm(NamedTuple):
    """`x / sqrt(mean(x * x) + eps) * (weight + offset)`."""

    weight: Any
    eps: float
    offset: float

    @property
    def words(self) -> Any:
        return bits_of(self.weight, "u16")

    def scalars(self, prefix: str = "") -> dict[str, Any]:
        """Return the keywords by which a kernel takes all but the weight."""
        own = {"kind": kind_of(self.weight), "eps": self.eps, "offset": self.offset}
        return {prefix + name: value for name, value in own.items()}


NO_NORM: dict[str, Any] = {"kind": 0, "eps": 0.0, "offset": 0.0}


def kind_of(numbers: Any) -> int:
    """Return how the kernels know the dtype of an array that they take as words, if it is given."""
    return 0 if numbers is None else FLOAT_KINDS.index(dtype_of(numbers))


@functools.lru_cache(256)
def _kernels(hidden: int, terms_each: int = 1) -> RowNorm:
    return RowNorm(hidden=hidden, terms_each=terms_each)


def normalize(x: Any, norm: Norm, output: Any) -> None:
    _kernels(x.shape[1]).normalize(x, norm.words, output, **norm.scalars())


def embed(
    ids: Any, table: Any, scale: float, norm: Norm, dtype: str, lengths: Any = None
) -> tuple[Any, Any]:
    """Return a new residual stream and its norm. Each of `lengths` that is not negative grows."""
    hidden = table.shape[1]
    both: tuple[Any, Any] = _kernels(hidden).embed(
        ids,
        bits_of(table, "u16"),
        norm.words,
        output=empty((ids.shape[0], hidden), dtype),
        lengths=lengths,
        table_kind=kind_of(table),
        scale=scale,
        **norm.scalars(),
    )
    return both


def add(
    residual: Any, terms: Any, norm: Norm, inner: Norm | None = None, routing: Any = None
) -> Any:
    """Add a branch to the stream, normalized by `inner`, and return the stream's norm."""
    return _kernels(residual.shape[1], 1 if routing is None else routing.shape[1]).add(
        residual,
        terms,
        norm.words,
        routing=routing,
        inner=inner and inner.words,
        **norm.scalars(),
        **(inner.scalars("inner_") if inner else {}),
    )
