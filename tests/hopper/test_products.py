"""wgmma and the barriers around it, against NumPy. Small whole numbers make every sum exact."""

import re

import ml_dtypes
import numpy as np
import pytest

from mirgen.runtime.call.kernel import kernels_of
from mirgen.runtime.jit import nvrtc
from tests.emulator.cases import assert_rows

TYPES = {"bf16": ml_dtypes.bfloat16, "f16": np.float16}
BOTH_BUILDS = pytest.mark.parametrize(
    "from_ptx", [False, pytest.param(True, marks=pytest.mark.slow)]
)


def bits(card, values, dtype="bf16"):
    return card.array(values.astype(TYPES[dtype]).view(np.uint16))


@BOTH_BUILDS
def test_every_layout(hopper, card, random, from_ptx):
    products = hopper.Products(from_ptx=from_ptx)
    ways = re.findall(r"which == (\d+)\) product<((\w+), (\d+).*)>", products._source.text)
    assert len(ways) == 11
    results, expected = [], []
    for which, _, dtype, n in ways:
        a, b = random.integers(-9, 10, (64, 64)), random.integers(-9, 10, (int(n), 64))
        c = products.layouts(bits(card, a, dtype), bits(card, b, dtype), which=int(which))
        results.append(card.numpy(c))
        expected.append(a @ b.T)
    assert_rows([way[1] for way in ways], results, expected)


@BOTH_BUILDS
def test_a_producer_feeds_two_consumers(hopper, card, random, from_ptx):
    a, b = random.integers(-9, 10, (7, 128, 16)), random.integers(-9, 10, (7, 2, 32, 8))
    c = card.numpy(hopper.Products(from_ptx=from_ptx).pipeline(bits(card, a), bits(card, b)))
    expected = np.einsum("smpk,spnk->mn", a.reshape(7, 128, 2, 8), b)
    assert_rows(["bulk copies", "copy_async"], c.reshape(2, -1), expected.reshape(2, -1))


@pytest.mark.slow
def test_the_assembler_keeps_products_asynchronous(hopper):
    for kernel in kernels_of(hopper.Products()):
        log = nvrtc.compile_unit(next(kernel._units()), "sm_90").log
        assert "sm_90a" in log
        assert not re.search("serialized|ignored|injected", log), log
