"""The numbers that a kernel gets beside its parameters."""

import attrs

from mirgen.dtypes import DType


@attrs.frozen
class Scalar:
    """A number that is worked out at the call, and passed as `dtype` if it fits."""

    dtype: DType
    value: float


@attrs.frozen
class Stride:
    """The stride, in elements, of one axis of a buffer."""

    dtype: DType
    buffer: str
    axis: int = 0
