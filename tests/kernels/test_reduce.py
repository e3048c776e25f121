"""The reductions of mirgen/reduce.cuh."""

import math

import numpy as np
import pytest

from tests.projects import Sandbox

SPEC = """\
@family(template="scale.cu.j2")
@attrs.frozen(kw_only=True)
class Scale:
    @kernel
    def run(self, deep: Dim, high: Dim, wide: Dim) -> Kernel:
        return Kernel(
            x=In(i32, deep, high, wide),
            y=Out(f64, deep * high * wide, 3),
            launch=Launch(grid=1, block=(wide, high, deep)),
        )
"""
TEMPLATE = """\
#include "mirgen/reduce.cuh"
struct Range { short low, high, unused; };
{% kernel run %}
    const int t = threadIdx.x + wide * (threadIdx.y + high * threadIdx.z);
    const Range range = mirgen::block_reduce(Range{short(x[t]), short(x[t])}, [](Range a, Range b) {
        return Range{short(min(a.low, b.low)), short(max(a.high, b.high))};
    });
    y[3 * t] = mirgen::block_sum(double(x[t]));
    y[3 * t + 1] = range.low;
    y[3 * t + 2] = range.high;
{% endkernel %}
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    return Sandbox(tmp_path_factory.mktemp("reduce")).scale(SPEC, TEMPLATE).load().Scale().run


@pytest.mark.parametrize(
    "shape", [*((1, 1, n) for n in (1, 16, 31, 32, 33, 100, 1023, 1024)), (1, 4, 32), (3, 5, 7)]
)
def test_every_thread_of_any_block_gets_the_result(device, random, kernel, shape):
    x = random.integers(-30_000, 30_000, shape, np.int32)
    expected = [[x.sum(), x.min(), x.max()]] * math.prod(shape)
    assert device.numpy(kernel(device.array(x))).tolist() == expected
