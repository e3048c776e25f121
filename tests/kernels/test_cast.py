import numpy as np
import pytest

from mirgen.testing import assert_same_bits
from mirgen_kernels import DenseCast
from tests.kernels.checks import CHECKS
from tests.kernels.data import BF16

CAST = DenseCast()


def test_rounds_to_nearest_even_and_keeps_nan(device):
    bits = np.array([0x3E89CCD5, 0x3F808000, 0x7F800001], np.uint32)
    output = device.numpy(CAST.f32_to_bf16(device.array(bits.view(np.float32))))
    assert output[:2].view(np.uint16).tolist() == [0x3E8A, 0x3F80]
    assert np.isnan(output[2])


@pytest.mark.filterwarnings("ignore:invalid value")
def test_every_f16(device):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    assert_same_bits(CAST.f16_to_bf16(device.array(values)), values.astype(BF16))


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:overflow")
def test_f32_around_every_rounding_boundary(device):
    low = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    values = (np.arange(2**16, dtype=np.uint32)[:, None] << 16 | low).view(np.float32)
    assert_same_bits(CAST.f32_to_bf16(device.array(values)), values.astype(BF16))


@pytest.mark.parametrize("shape", [(), (1,), (7,), (2048,), (2049,), (2, 3, 4, 5)])
@pytest.mark.parametrize("name", ["f32_to_bf16", "f16_to_bf16"])
def test_any_shape(device, random, name, shape):
    CHECKS[f"DenseCast.{name}"](device, CAST, random, shape=shape or (1, 1))
    values = device.array(np.ones(shape), name[:3])
    assert getattr(CAST, name)(values).shape == shape


@pytest.mark.parametrize(("source", "target"), [(1, 0), (0, 1), (4, 4), (3, 5)])
def test_input_and_output_are_misaligned_independently(device, random, source, target):
    values = random.standard_normal(5000, np.float32)
    output = device.poisoned(5000, "bf16", offset=target)
    CAST.f32_to_bf16(device.array(values, offset=source), output)
    assert_same_bits(output, values.astype(BF16))
