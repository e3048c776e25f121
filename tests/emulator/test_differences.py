"""Where the host's C++ and the card differ, the emulator gives the card's result."""

import ctypes
import platform

import numpy as np
import pytest

from mirgen.emulator.order import depends_on_order
from mirgen.testing import Device
from tests.emulator.cases import Cases, assert_rows

LOW, HIGH = -(2**31), 2**31 - 1
TOP = """\
#include <cuda_bf16.h>
#define F(i) __int_as_float(x[i])
__device__ int launches;
__device__ int no_result(int* y) { y[0] = 7; }
"""


def f(value):
    return int(np.float32(value).view(np.int32))


# A body, its x, and its y afterwards.
DEFINED = {
    "left shift": ("y[0] = unsigned(x[0]) << x[1];", [1, 32], [0]),
    "right shift": ("y[0] = x[0] >> x[1]; y[1] = unsigned(x[0]) >> x[1];", [-8, 33], [-1, 0]),
    "long shift": ("y[0] = (unsigned long long)x[1] << x[0] >> x[2];", [64, 1, 0], [0]),
    "negative shift": ("y[0] = 1 << x[0];", [-1], [0]),
    "large cast": ("y[0] = F(0); y[1] = -F(0);", [f(1e20)], [HIGH, LOW]),
    "unsigned cast": ("y[0] = unsigned(F(0)); y[1] = unsigned(F(1));", [f(-5), f(5e9)], [0, -1]),
    "nan cast": ("y[0] = F(0);", [f(np.nan)], [0]),
    "double cast": ("y[0] = 3.0 * x[0];", [HIGH], [HIGH]),
    "undone": ("y[0] += 1; atomicAdd(y + 1, 2); y[2] += 1 << x[0];", [40], [1, 2, 0]),
    "rounding cast": (
        "y[0] = llrintf(F(0)) >> 32; y[1] = lroundf(F(0)) >> 32;",
        [f(1e30)],
        [HIGH] * 2,
    ),
    "nan to long": ("y[0] = __float2ll_rn(F(0)) >> 32;", [f(np.nan)], [LOW]),
    "zeros": (
        "y[0] = __float_as_int(fminf(F(0), F(1))); y[1] = __float_as_int(fminf(F(1), F(0)));"
        "y[2] = __float_as_int(fmaxf(F(0), F(1))); y[3] = __float_as_int(max(F(0), F(1)));",
        [0, LOW],
        [LOW, LOW, 0, 0],
    ),
    "signalling nan": ("y[0] = fmaxf(F(0), F(1));", [0x7F800001, f(3)], [3]),
    "fast power": ("y[0] = isnan(__powf(F(0), F(1)));", [f(-2), f(2)], [1]),
    "fast division": ("y[0] = __fdividef(F(0), F(0));", [f(2.0**127)], [0]),
    "subnormal atomic": ("atomicAdd((float*)y, F(0));", [5], [0]),
    "fused bf16": (
        "y[0] = float(__hfma(__nv_bfloat16(F(0)), __nv_bfloat16(F(1)), __nv_bfloat16(F(2))));",
        [f(7), f(37), f(-1e-30)],
        [258],
    ),
    "local alignment": (
        "struct { float pad, v[4]; } s = {0, {F(0), 0, 0, F(1)} }; y[0] = ((float4*)s.v)->w;",
        [f(1), f(2)],
        [2],
    ),
}
# The card does not define these, but it goes on.
SURVIVED = {
    "quotient": ("y[0] = x[0] / x[1];", [LOW, -1], [LOW]),
    "remainder": ("y[0] = 1 + x[0] % x[1];", [LOW, -1], [1]),
    "long quotient": ("y[0] = ((long long)x[0] << 32) / x[1] >> 32;", [LOW, -1], [LOW]),
    "long remainder": ("y[0] = 1 + ((long long)x[0] << 32) % x[1];", [LOW, -1], [1]),
    "no result": ("no_result(y);", [0], [7]),
}
COUNTING = {"count": "y[0] = ++launches << x[0];"}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    bodies = {name: body for name, (body, _, _) in (DEFINED | SURVIVED).items()}
    return Cases(tmp_path_factory.mktemp("differences"), bodies | COUNTING, TOP)


def check(cases, device, table):
    results = [cases.run(device, name, x, [0] * len(y)) for name, (_, x, y) in table.items()]
    assert_rows(table, results, [y for _, _, y in table.values()])


def test_what_the_card_defines(cases, device):
    check(cases, device, DEFINED)


def test_what_would_stop_the_host(cases):
    with Device("emulator") as device:
        check(cases, device, SURVIVED)


def test_a_kernel_with_a_state_is_reported_and_not_run_afresh(cases):
    with Device("emulator") as device:
        assert [cases.run(device, "count")[0] for _ in range(2)] == [1, 2]
    report = cases.report("count", [32])
    assert "a shift by a negative count, or by all the bits of its type or more" in report
    assert cases.place("count") in report


@pytest.mark.parametrize(
    ("top", "body", "options", "y"),
    [
        ("", "y[0] = __float_as_int(__int_as_float(x[0]) * 2);", ["--use_fast_math"], 0),
        ("#ifdef __CUDACC__\n#define V 1\n#else\n#define V 2\n#endif", "y[0] = V;", [], 1),
        ("", "int i = x[0]; y[0] = make_int2(i++, i++).x;", [], 5),
        (
            "__device__ int next(int& s) { return s++; }",
            "int i = x[0]; y[0] = make_int2(next(i), next(i)).x;",
            [],
            5,
        ),
    ],
    ids=["flushing", "compiler's macros", "order of arguments", "order of calls"],
)
def test_text_that_means_something_else_to_nvrtc(tmp_path, device, top, body, options, y):
    assert Cases(tmp_path, {"": body}, top, options=options).run(device, "", [5])[0] == y


GENERATOR = """\
struct G {
    int s;
    int step() { return s = 3 * s; }
    float uniform() { return step() / 9.f; }
    int state() { return s; }
};
int peek(const int& s) { int copy = s; return ++copy; }
"""


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("f(g.step(), g.step());", True),
        ("f(1, h(2 * g.uniform()), g.uniform() + 1);", True),
        ("f(atomicAdd(p, 1), atomicAdd(p, 1));", True),
        ("struct R { int operator()() { return ++s; } }; f(random(), random());", True),
        ("f(g.state(), g.state(), peek(i), peek(i));", False),
        ("int both[] = {g.step(), g.step()}; f(g.step()); // f(g.step(), g.step())", False),
    ],
)
def test_only_a_repeated_call_with_effects_needs_the_card_s_order(text, verdict):
    assert depends_on_order(GENERATOR + text) == verdict


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets x86's rounding")
def test_the_process_s_own_rounding_does_not_count(tmp_path):
    cases, libm = Cases(tmp_path, {"": "y[0] = float(x[0]);"}), ctypes.CDLL("libm.so.6")
    with Device("emulator") as device:
        cases.run(device, "")
        libm.fesetround(0x800)
        try:
            result, kept = cases.run(device, "", [2**24 + 1]), libm.fegetround()
        finally:
            libm.fesetround(0)
    assert (result[0], kept) == (2**24, 0x800)
