"""Runs the kernels that round a 16-bit weight to a format."""

from typing import Any, NamedTuple

from mirgen import empty, expect, program
from mirgen.errors import ArgumentError
from mirgen.ops.common import family_of
from mirgen_kernels._quantize import Quantize

_SCALES = {"fp8": "f32", "integers": "bf16"}


class Rounded(NamedTuple):
    """Each array has the weight's own leading axis, if it has one."""

    codes: Any
    scales: Any
    zeros: Any
    global_scales: Any


def round_weight(
    owner: str, weight: Any, block: tuple[int | None, int | None], multiple: int = 1, **fields: Any
) -> Rounded:
    """Give each block of rows by columns a scale. None is all of them.

    Args:
        multiple: What the columns must be a multiple of.
        fields: Those of `Quantize`.
    """
    kernels = family_of(Quantize, **fields)

    def steps(weight: Any) -> Rounded:
        names = ("experts", "rows", "columns")[getattr(weight, "ndim", 2) != 3 :]
        source = expect("weight", weight, "bf16|f16", dict.fromkeys(names))
        rows, columns = source.shape[-2:]
        source = source.reshape(-1, rows, columns)
        sizes = {"block_rows": block[0] or rows, "block_columns": block[1] or columns}
        if columns % multiple:
            raise ArgumentError(
                f"{owner}: the columns must be a multiple of {multiple}, got {columns}"
            )
        if sizes["block_columns"] % 8 and sizes["block_columns"] < columns:
            raise ArgumentError(
                f"{owner}: a group of columns must be a multiple of 8, got {block[1]}"
            )
        whole = None
        if kernels.weight_format == "nvfp4":
            whole = kernels.measure(source, block_rows=rows, block_columns=columns)
        reaches = kernels.measure(source, **sizes)
        scales = empty(reaches.shape[:-1], _SCALES.get(kernels.weight_format, "u8"))
        codes, *rest = kernels.encode(source, reaches, scales, whole, **sizes)
        arrays = codes, scales, *rest
        return Rounded(*(a if a is None or len(names) == 3 else a[0] for a in arrays))

    return program(steps, name=owner)(weight)
