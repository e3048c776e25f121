"""The kernels that transpose and decode weights as they ship."""

import numpy as np

from mirgen.runtime.device.libraries import numpy_dtype
from mirgen.testing import assert_same_bits
from tests.kernels.data import normal
from tests.linear.shipped import by_column, e2m1, e4m3, stream


def words(values, bits):
    packed = stream(values, bits)
    return np.pad(packed, ((0, 0), (0, 0), (0, packed.shape[-1] % 2))).view("u2")


def transpose(device, family, random, offset=0):
    for bits, new_bits, added, interleaved in (4, 4, 0, 1), (3, 16, 1, 0), (32, 32, 0, 0):
        values = random.integers(0, 2**bits, (2, 131, 24))
        order = np.arange(24).reshape(3, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel()
        source = words(values[..., order] if interleaved else values, bits)
        expected = words(values.swapaxes(1, 2) + added, new_bits)
        output = device.poisoned(expected.shape, "u16", offset=offset)
        options = {"bits": bits, "new_bits": new_bits, "added": added}
        source = device.array(source, offset=offset)
        family.transpose(source, output, values=24, interleaved=bool(interleaved), **options)
        assert_same_bits(output, expected)


def decode(device, family, random, scales="bf16", output="bf16", offset=0):
    """Some rows, of more columns than a warp takes. tests/integrations has every format."""
    shape, ids = (2, 3, 1100), np.array([5, 0, -1, 6, 3])
    if scales == "u8":
        bits, codes = 4, random.integers(0, 16, shape)
        factors, wholes = random.integers(0, 127, (2, 3, 69), "u1"), np.array([3, 7], "f4")
        values = e2m1(codes) * by_column(e4m3(factors), 16, 1100) / wholes[:, None, None]
        options = {"global_scales": device.array(wholes), "divide": True, "float_codes": True}
    else:
        bits, codes = 5, random.integers(0, 32, shape)
        factors, offsets = normal(random, (2, 2, 3, 69), scales)
        values = codes.astype("f4") * by_column(factors, 16, 1100) + by_column(offsets, 16, 1100)
        options = {"offsets": device.array(offsets)}
    expected = values.reshape(6, -1)[ids % 6] * np.float32(0.3)
    expected[2:4] = 0
    result = device.poisoned(expected.shape, output, offset=offset)
    options |= {"columns": 1100, "bits": bits, "group_size": 16, "output_scale": 0.3}
    arrays = map(device.array, (stream(codes, bits), factors))
    family.decode(*arrays, ids=device.array(ids), tokens=5, output=result, **options)
    assert_same_bits(result, expected.astype(numpy_dtype(output)))
