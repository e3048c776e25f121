"""Common slips that must be caught, and common idioms that must not be mistaken for them."""

from statistics import NormalDist

import numpy as np
import pytest

import mirgen
from mirgen.testing import assert_close
from tests.projects import SCALE_SPEC, Sandbox

X = np.arange(64, dtype=np.float32)
ANGLES = np.pi * (X / 6 - 5).astype(float)
SPEC = "MAX_INPUT = 1\n" + SCALE_SPEC.replace("= 4", "= 64\n    index: int = 1").replace(
    "rows: Dim", "rows: Dim, which: U32"
)
TOP = """\
#include "mirgen/pipeline.cuh"
__device__ void fill(volatile float* r, int n) { for (int i = 0; i < n; ++i) r[i] = i; }
"""

SLIPS = [
    (
        "float4 r[2]; for (int i = 0; i < 16; ++i) (r + 0 * t)[i] = ((const float4*)x)[i]; y[t] = r[t % 2].x;",  # noqa: E501
        "an? .*(local array|through a pointer|outside an array)",
    ),
    (
        "float r[8]; float* volatile p = r; fill(p, 300); y[t] = r[t % 8];",
        "local array",
    ),
    ("if (t == 0) memset(y + 62, 0, 16);", "a write of 16 bytes past the end of y"),
    ("float r[3]; memcpy(r, x + t, 12); y[t] = r[2];", "a read of 12 bytes past the end of x"),
    (
        "if (t < 4) cells[t] = 0; atomicAdd(&cells[t % 4], 1);",
        "missing barrier: an atomic update of shared memory that another thread wrote",
    ),
    (
        "cells[t] = 0; __syncthreads(); atomicAdd(&cells[0], 1); y[t] = cells[0];",
        "missing barrier: an atomic update of shared memory that another thread read",
    ),
    (
        "if (t < 16) mirgen::copy_async(s + 4 * t, x + 4 * t); mirgen::commit_copies(); "
        "__syncthreads(); mirgen::wait_for_copies(); y[t] = s[t];",
        "missing barrier: a read of shared memory that another thread wrote",
    ),
    ("y[t + (1LL << 40)] = 0;", "a write of 4 bytes far outside every buffer"),
    ("mirgen::copy_async(s, x + 1);", "copy_async needs multiples of 16 bytes"),
    ("if (t == 0) mirgen::copy_async(s, x + 64);", "a read of 16 bytes past the end of x"),
]
IDIOMS = [
    (
        "if (t == 0) cells[0] = 0; __syncthreads(); int old = cells[0], seen; "
        "do { seen = old; old = atomicCAS(&cells[0], seen, max(seen, t)); } while (old != seen); "
        "__syncthreads(); y[t] = cells[0];",
        np.full(64, 63),
    ),
    (
        "if (t < 16) mirgen::copy_async(s + 4 * t, x + 4 * t, t < 8); mirgen::commit_copies(); "
        "mirgen::wait_for_copies(); __syncthreads(); y[t] = s[t];",
        X * (X < 32),
    ),
    (
        "float a, b; sincospif(x[t] / 6 - 5, &a, &b); y[t] = 4 + a + 2 * b + normcdff(x[t] / 8 - 4);",  # noqa: E501
        4 + np.sin(ANGLES) + 2 * np.cos(ANGLES) + [NormalDist().cdf(v) for v in X / 8 - 4],
    ),
    ("y[t] = x[t] * index + MAX_INPUT;", X + 1),
]
UNWAITED = (
    "if (t < 16) mirgen::copy_async(s + 4 * t, x + 4 * t); mirgen::commit_copies(); "
    "mirgen::wait_for_copies<1>(); __syncthreads(); y[t] = s[t];"
)
BODIES = [body for body, _ in SLIPS + IDIOMS] + [UNWAITED]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    cases = "".join(f"    if (which == {i}) {{ {body} }}\n" for i, body in enumerate(BODIES))
    template = (
        f"{TOP}{{% kernel run %}}\n    const int t = threadIdx.x;\n"
        "    __shared__ alignas(16) float s[64];\n    __shared__ int cells[64];\n"
        f"{cases}{{% endkernel %}}\n"
    )
    kernel = Sandbox(tmp_path_factory.mktemp("idioms")).scale(SPEC, template).load().Scale().run
    return lambda body, x: kernel(x, which=BODIES.index(body))


@pytest.mark.parametrize(("body", "report"), SLIPS, ids=range(len(SLIPS)))
def test_a_slip_is_reported(run, emulator, body, report):
    with pytest.raises(mirgen.EmulationError, match=report):
        run(body, X)


@pytest.mark.parametrize(("body", "expected"), IDIOMS, ids=range(len(IDIOMS)))
def test_an_idiom_passes(run, device, body, expected):
    assert_close(run(body, device.array(X)), expected)


def test_a_copy_that_is_not_waited_for_is_nan(run, emulator):
    assert np.isnan(run(UNWAITED, X)).all()
