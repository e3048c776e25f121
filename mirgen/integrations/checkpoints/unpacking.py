"""Transposes and decodes weights on the device."""

import math
from typing import Any, NamedTuple

from mirgen import dtypes
from mirgen.ops import Fp8, Integers, Nvfp4
from mirgen.ops.formats.quantized import Quantized
from mirgen.runtime.device import libraries
from mirgen_kernels._shipped_weights import ShippedWeights

_KERNELS = ShippedWeights()


def transpose(streams: Any, values: int, bits: int, dtype: str, **options: Any) -> Any:
    """Swap the last two axes of lines that each hold `values` of `bits` bits.

    Each value becomes an element of `dtype`, but half of one if that is a byte.
    """
    library = libraries.require_library("Checkpoint", "a tensor", streams)
    *experts, lines, _ = streams.shape
    words = streams.view(library.dtype("u16")).reshape(math.prod(experts), lines, -1)
    width = 4 if dtype == "u8" else 8 * dtypes.BY_NAME[dtype].itemsize
    result = _KERNELS.transpose(words, values=values, bits=bits, new_bits=width, **options)
    return result.view(library.dtype(dtype)).reshape(*experts, values, -1)


class Table(NamedTuple):
    """The arrays of a quantized weight as it ships, each with an axis of matrices."""

    codes: Any
    scales: Any
    offsets: Any = None
    zeros: Any = None
    group_index: Any = None
    global_scales: Any = None


class Coding(NamedTuple):
    """How a `Table` is decoded."""

    columns: int
    bits: int
    group_size: int
    rows_per_scale: int = 1
    float_codes: bool = True
    divide: bool = False

    def decode(self, table: Table, output: Any = None, ids: Any = None, scale: float = 1.0) -> Any:
        """Return all rows as [rows, columns], or those of some i64 ids. It works in a program."""
        tokens = None if ids is None else len(ids)
        options: dict[str, Any] = self._asdict() | {"tokens": tokens, "output_scale": scale}
        return _KERNELS.decode(*table, ids, output, **options)


def table_of(weight: Quantized) -> tuple[Coding, Table]:
    """Take a weight apart. Its arrays are not copied."""
    *experts, _, columns = weight.shape

    def stacked(array: Any) -> Any:
        return array if array is None or experts else array[None]

    table = Table(stacked(weight.codes), stacked(weight.scales))
    if isinstance(weight, Integers):
        others = map(stacked, (weight.offsets, weight.zeros, weight.group_index))
        coding = Coding(columns, weight.bits, weight.group_size, float_codes=False)
        return coding, Table(*table[:2], *others)
    if isinstance(weight, Fp8):
        return Coding(columns, 8, weight.block[1], weight.block[0]), table
    if isinstance(weight, Nvfp4):
        table = table._replace(global_scales=weight.global_scale.reshape(-1))
        return Coding(columns, 4, 16, divide=weight.divide), table
    return Coding(columns, 4, 32), table


def decode(weight: Quantized, dtype: str = "bf16") -> Any:
    """Return a weight's values as bf16 or f16, where it is."""
    coding, table = table_of(weight)
    library, view = libraries.inspect("Checkpoint", "a weight", weight.codes)
    output = library.empty(weight.shape, dtype, view.device, library.stream_finder(view.device)())
    coding.decode(table, output.reshape(-1, coding.columns))
    return output
