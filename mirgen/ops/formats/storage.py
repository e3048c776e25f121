"""A matrix as the tile loop takes it."""

import functools
from typing import Any, NamedTuple

from mirgen.runtime.call import scalars
from mirgen.runtime.device.libraries import short_name

FLOAT_KINDS = ("bf16", "f16", "f32")
"""The kernels know a type of weights, scales or biases by its place here."""


class Storage(NamedTuple):
    """All that the kernels must know of some matrices, but for their arrays.

    Attributes:
        columns: Those of the input. With an `order`, the kernels see others.
        fields: Those of the specs' `Stored`, by name.
        order: Stands for the order in which the columns are kept, if that is not the input's.
    """

    rows: int
    columns: int
    fields: tuple[tuple[str, Any], ...]
    order: str = ""

    @property
    def in_place(self) -> bool:
        return dict(self.fields)["weight_format"] in ("row_major", "column_major")

    @property
    def width(self) -> int:
        """The columns that the kernels see."""
        return int(dict(self.fields)["input_features"])

    def is_operand_of(self, dtype: str) -> bool:
        """Tell whether its lines are aligned, and its weights decode to a dtype."""
        fields = dict(self.fields)
        if self.in_place:
            return bool(fields["format_variant"] == (dtype == "f16"))
        return fields["weight_format"] != "packed" or dtype == "bf16"

    def goes_with(self, other: "Storage") -> bool:
        """Tell whether one launch can multiply by both."""
        return self[1:] == other[1:]


class Matrix(NamedTuple):
    """A matrix, or one for each expert.

    Attributes:
        words: The weight itself if it is read in place, and else its prepared lines.
        order: i32 [matrices, width], the input's column for each of the kernels', or -1.
    """

    storage: Storage
    words: Any
    order: Any = None
    bias: Any = None


@functools.lru_cache(1024)
def in_place(dtype: str, rows: int, columns: int, transposed: bool = False) -> Storage:
    """Describe a contiguous 16-bit matrix, or some whole rows or columns of one."""
    ragged = (rows if transposed else columns) % 8 > 0
    fields = {
        "input_features": columns,
        "weight_format": "column_major" if transposed else "row_major",
        "format_variant": FLOAT_KINDS.index(dtype) + 4 * ragged,
    }
    return Storage(rows, columns, tuple(fields.items()))


def dtype_of(array: Any) -> str:
    """Return mirgen's name of an array's dtype, or nothing for what is no array."""
    return short_name(array.dtype) if hasattr(array, "dtype") else ""


def own_dtype(array: Any, allowed: str) -> str:
    """Return an array's dtype if that is allowed, and else all that are, for `mirgen.expect`."""
    return dtype if (dtype := dtype_of(array)) in allowed.split("|") else allowed


def positive_integer(owner: str, name: str, value: object) -> int:
    return int(scalars.converter(owner, name, "dim")(value))
