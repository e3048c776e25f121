"""Random matrices for a kernel's geometry, and what they stand for."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

import mirgen
from mirgen.arithmetic import ceil_div
from mirgen.ops.formats.floats import Fp8, Mxfp4, Nvfp4
from mirgen.ops.formats.integers import Integers
from mirgen.ops.formats.packed import Packed
from mirgen.ops.formats.quantized import Encoded
from mirgen.ops.formats.storage import FLOAT_KINDS
from mirgen.ops.references import Array
from mirgen.runtime.cuda import cupy
from mirgen.runtime.device.backend import EMULATOR
from mirgen.runtime.device.libraries import numpy_dtype
from mirgen.runtime.device.place import to_host

# A matrix's rows repeat after a prime number of lines, which keeps its reference cheap.
PERIOD = 16 * 31


def sample(family: Any, rows: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Return a matrix as the family's kernels take it, and the f32 values of its first period."""
    shape = min(rows, PERIOD), family.input_features
    if family.weight_format in ("row_major", "column_major"):
        dtype = numpy_dtype(FLOAT_KINDS[family.format_variant % 4])
        values = (random.standard_normal(shape, np.float32) * shape[1] ** -0.5).astype(dtype)
        words = values.view(np.uint16)[np.arange(rows) % PERIOD]
        by_rows = family.weight_format == "row_major"
        return words if by_rows else np.ascontiguousarray(words.T), values.astype(np.float32)
    on_gpu = not EMULATOR.get() and mirgen.device_count()
    with contextlib.nullcontext() if on_gpu else mirgen.emulate():
        weight = _quantized(family, shape, random, cupy().asarray if on_gpu else np.asarray)
        lines = to_host(weight._prepare("a trial")[0].words)
    return lines[np.arange(ceil_div(rows, 16)) % len(lines)], weight.decode()


def _quantized(
    family: Any, shape: tuple[int, int], random: np.random.Generator, put: Callable[[Array], Any]
) -> Encoded:
    (rows, columns), variant, group = shape, family.format_variant, family.record_columns
    codes = random.integers(0, 256, (rows, ceil_div(columns * family.weight_bits, 8)), np.uint8)

    def each(size: int, low: float, high: float, dtype: str, sharing: int = 1) -> Any:
        values = random.uniform(low, high, (ceil_div(rows, sharing), ceil_div(columns, size)))
        return put(values.astype(numpy_dtype(dtype)))

    unit = columns**-0.5
    if family.weight_format == "packed":
        values = random.uniform(0.01, 2, shape) * random.choice([-unit, unit], shape)
        values[::8, random.integers(columns)] = 0
        return Packed(put(values.astype(numpy_dtype("bf16"))))
    if family.weight_format == "mxfp4":
        return Mxfp4(put(codes), each(32, 118, 122, "u8"))
    if family.weight_format == "nvfp4":
        return Nvfp4(put(codes), each(16, 48, 64, "u8"), unit / 4)
    if family.weight_format == "fp8":
        block = (16 if variant == 1 else 1, group if variant else columns)
        return Fp8(put(codes & 0xBF), each(block[1], unit, 2 * unit, "f32", block[0]), block)
    kind, top = FLOAT_KINDS[variant % 4], 2**family.weight_bits
    return Integers(
        put(codes),
        each(group, unit / top, 4 * unit / top, kind),
        bits=family.weight_bits,
        group_size=group,
        zeros=each(group, 0, top, "i16") if variant // 4 == 1 else None,
        offsets=each(group, -2 * unit, 0, kind) if variant // 4 == 2 else None,
        columns=columns,
    )
