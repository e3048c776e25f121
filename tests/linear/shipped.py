"""Random weights of each format, with their values worked out bit by bit from its definition."""

import ml_dtypes
import numpy as np

from mirgen.ops import Fp8, Integers, Mxfp4, Nvfp4
from mirgen.runtime.device.libraries import numpy_dtype


def stream(codes, bits):
    flat = (codes[..., None] >> np.arange(bits) & 1).reshape(*codes.shape[:-1], -1)
    return np.packbits(flat.astype(np.uint8), axis=-1, bitorder="little")


def by_column(values, group, columns):
    return np.repeat(values.astype("f4"), group, axis=-1)[..., :columns]


def groups(shape, size):
    return (*shape[:-1], -(-shape[-1] // size))


def e2m1(codes):
    return codes.astype("u1").view(ml_dtypes.float4_e2m1fn).astype("f4")


def e4m3(codes):
    return codes.astype("u1").view(ml_dtypes.float8_e4m3fn).astype("f4")


def mxfp4(put, random, shape, scales=(118, 123)):
    codes, powers = random.integers(0, 16, shape), random.integers(*scales, groups(shape, 32))
    factors = np.where(powers == 255, np.nan, 2.0 ** (powers - 127.0))
    with np.errstate(over="ignore"):
        values = e2m1(codes) * by_column(factors, 32, shape[-1])
    return Mxfp4(put(stream(codes, 4)), put(powers.astype("u1"))), values


def nvfp4(put, random, shape, divide=False):
    codes, scales = random.integers(0, 16, shape), random.integers(0, 127, groups(shape, 16))
    scales[..., 0, :] |= 128
    whole = random.uniform(1, 2, (*shape[:-2], 1)).astype("f4") * np.float32(
        4000 if divide else 2e-4
    )
    values = e2m1(codes) * by_column(e4m3(scales), 16, shape[-1])
    weight = Nvfp4(put(stream(codes, 4)), put(scales.astype("u1")), put(whole), divide=divide)
    return weight, values / whole[..., None] if divide else values * whole[..., None]


def fp8(put, random, shape, block=(128, 128), scale="f32"):
    codes = random.integers(0, 127, shape) | random.integers(0, 2, shape) << 7
    rows, columns = {"tensor": shape[-2:], "row": (1, shape[-1])}.get(block, block)
    scales = random.uniform(
        2e-4, 8e-4, (*shape[:-2], -(-shape[-2] // rows), -(-shape[-1] // columns))
    )
    scales = scales.astype(numpy_dtype(scale))
    spread = by_column(np.repeat(scales, rows, axis=-2)[..., : shape[-2], :], columns, shape[-1])
    weight = Fp8(put(codes.astype("u1")), put(scales), None if isinstance(block, str) else block)
    return weight, e4m3(codes) * spread


def integers(put, random, shape, bits=4, group=128, scale="bf16", second=None, shuffled=False):
    columns, size = shape[-1], group or shape[-1]
    codes = random.integers(0, 2**bits, shape)
    scales = random.uniform(-0.2, 0.3, groups(shape, size)) / 2**bits
    scales = scales.astype(numpy_dtype(scale))
    index = np.broadcast_to(np.arange(columns) // size, (*shape[:-2], columns))
    index = random.permuted(index, axis=-1) if shuffled else index
    options = {"group_index": put(np.ascontiguousarray(index, "i4"))} if shuffled else {}

    def each(values):
        return np.take_along_axis(values.astype("f4"), index[..., None, :], -1)

    if second == "offsets":
        offsets = random.uniform(-0.1, 0.1, scales.shape).astype(scales.dtype)
        options["offsets"], values = put(offsets), codes.astype("f4") * each(scales) + each(offsets)
    else:
        zeros = np.full(scales.shape, 2 ** (bits - 1), "i2")
        if second == "zeros":
            zeros = random.integers(0, 2**bits + 1, scales.shape, "i2")
            zeros.flat[:2] = 0, 2**bits
            options["zeros"] = put(zeros)
        values = (codes.astype("f4") - each(zeros)) * each(scales)
    weight = Integers(
        put(stream(codes, bits)),
        put(scales),
        bits=bits,
        group_size=group,
        columns=columns,
        **options,
    )
    return weight, values


def plain(put, random, shape, dtype="bf16"):
    values = (random.normal(size=shape) * 0.05).astype(numpy_dtype(dtype))
    return put(values), values.astype("f4")


FORMATS = {
    "bf16": (plain, {}),
    "f16": (plain, {"dtype": "f16"}),
    "mxfp4": (mxfp4, {}),
    "nvfp4": (nvfp4, {}),
    "fp8 blocks": (fp8, {}),
    "int4": (integers, {}),
    "awq": (integers, {"scale": "f16", "second": "zeros"}),
    "int8 zeros": (integers, {"bits": 8, "group": 32, "scale": "f32", "second": "zeros"}),
    "mlx 3 bits": (integers, {"bits": 3, "group": 64, "second": "offsets"}),
    "act-order": (integers, {"scale": "f16", "second": "zeros", "shuffled": True}),
    # The rest are variations.
    "nvfp4 divided": (nvfp4, {"divide": True}),
    "fp8 tensor": (fp8, {"block": "tensor", "scale": "bf16"}),
    "fp8 rows": (fp8, {"block": "row", "scale": "f16"}),
    "fp8 odd blocks": (fp8, {"block": (24, 40)}),
    "fp8 thin blocks": (fp8, {"block": (1, 32)}),
    "int8 rows": (integers, {"bits": 8, "group": None}),
    "int4 rows": (integers, {"group": None, "second": "zeros"}),
    "int2 by 16": (integers, {"bits": 2, "group": 16}),
    "int5 by 48": (integers, {"bits": 5, "group": 48, "scale": "f32"}),
    "int4 by 8": (integers, {"group": 8, "second": "zeros"}),
    "int4 by 256": (integers, {"group": 256}),
    "mlx 8 bits": (integers, {"bits": 8, "group": 32, "scale": "f16", "second": "offsets"}),
    "mlx f32": (integers, {"group": 32, "scale": "f32", "second": "offsets"}),
}
MAIN = list(FORMATS)[:10]


def make(name, device, random, shape):
    """Return a weight on a device, and its values."""
    maker, options = FORMATS[name]
    return maker(device.array, random, shape, **options)
