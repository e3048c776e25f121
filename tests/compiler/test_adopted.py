"""Hand-written CUDA, with a spec and no template."""

import numpy as np
import pytest

import mirgen
from mirgen.runtime.call.kernel import kernels_of
from mirgen.runtime.jit import nvrtc
from mirgen.testing import assert_close, assert_same_bits
from tests.projects import PRELUDE

pytest.importorskip("tree_sitter_cpp")

SOURCE = """\
#include <assert.h>
#include <cfloat>
#include <cstdint>
#include <cuda_runtime.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <cuda_fp16.h>
#include "common.h"

// {{ jinja2 never reads this }}
extern "C" __global__ void __launch_bounds__(BLOCK) axpy(
    int n, float a, const float* __restrict__ x, int64_t step, float* y) {
    __shared__ float staged[8192];
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    staged[threadIdx.x] = i < n ? a * x[i * step] : 0;
    __syncthreads();
    if (i < n) y[i] += staged[threadIdx.x];
}

namespace mine {
template <class T, int Width>
__global__ void fill(T* out, uint8_t value) {
    __shared__ float staged[6000];
    staged[threadIdx.x] = value;
    __syncthreads();
    out[threadIdx.x] = T(staged[Width - 1 - threadIdx.x]);
}
}

#ifndef __CUDACC_RTC__
void launch(float* y) { axpy<<<1, 1>>>(1, 1, y, 1, y); }
#endif
"""
SPEC = """\
@family(source="legacy/blas.cu")
@attrs.frozen(kw_only=True)
class Blas:
    width: Dim = 3

    @kernel
    def axpy(self, n: Dim, a: float) -> Kernel:
        return Kernel(
            n=Scalar(i32, n),
            a=Scalar(f32, a),
            x=In(f32, n, strided=1),
            step=Stride(i64, "x"),
            y=InOut(f32, n),
            launch=Launch.for_elements(n, block=64),
        )

    @kernel(function="mine::fill<out_type, width>")
    def fill(self, half: U8) -> Kernel:
        return Kernel(
            out=Out(f32 | f16, self.width),
            value=Scalar(u8, 2 * half),
            launch=Launch(grid=1, block=self.width),
        )
"""


def project(sandbox, spec=SPEC, source=SOURCE):
    sandbox.write("legacy/common.h", "#define BLOCK 64\n").write("legacy/blas.cu", source)
    (sandbox.root / "templates").rmdir()
    return sandbox.write("specs/blas.py", PRELUDE + spec)


def test_it_runs_with_its_own_order_of_arguments(sandbox, device):
    blas, x = project(sandbox).load().Blas(), np.arange(200, dtype=np.float32)
    y = device.array(np.ones(100), "f32")
    blas.axpy(device.array(x)[::2], y, a=2)
    blas.axpy.bind(device.array(x[:100]), y, a=-1)()
    assert_close(y, 1 + 3 * x[:100])
    for dtype in ("f32", "f16"):
        assert_close(blas.fill(device.poisoned(3, dtype), half=100), [200] * 3)


def test_the_report_is_of_the_one_function(sandbox):
    blas = project(sandbox).load().Blas()
    cubins = [nvrtc.compile_unit(next(kernel._units()), "sm_90") for kernel in kernels_of(blas)]
    assert [cubin.static_shared_bytes for cubin in cubins] == [4 * 8192, 4 * 6000]


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("float* y) {\n ", "float* y, int more) {\n ", 8, "must have the 5 parameters"),
        (
            "int n,",
            "unsigned n,",
            10,
            "parameter 1 of axpy must be int, for n, but is declared as unsigned n",
        ),
        ("float a,", "double a,", 11, "parameter 2 of axpy must be float, for a"),
        (
            "float* y) {\n ",
            "const float* y) {\n ",
            14,
            r"parameter 5 of axpy must be float\*, for y",
        ),
        ("const float* __r", "const int* __r", 12, "parameter 3 of axpy must be const float"),
        ("int64_t step", "int step", 13, "parameter 4 of axpy must be long long, for step"),
    ],
)
def test_a_signature_that_differs_fails_to_compile(sandbox, emulator, old, new, line, message):
    axpy = project(sandbox, source=SOURCE.replace(old, new)).load().Blas().axpy
    expected = rf"specs/blas\.py:{line}:.*{message}"
    with pytest.raises(mirgen.CompileError, match=expected):
        nvrtc.compile_unit(next(axpy._units()), "sm_90")
    if line == 12:
        with pytest.raises(mirgen.CompileError, match=expected):
            axpy(np.ones(1, "f4"), np.ones(1, "f4"), a=1)


def test_includes_and_macros_mean_what_they_do_to_a_compiler(sandbox, device):
    sandbox.write("legacy/step.inl", "y[0] += STEP;").write(
        "legacy/once.h", "#pragma once\n#define STEP 1"
    )
    source = """
        /* Use it so:
        #include "once.h"
        */
        #include "once.h"
        #include <assert.h>
        #include <math.h>
        #define DEFINE(name) __global__ void name##_f32(float* y)
        DEFINE(add) {
            assert(y[0] < M_PI);
            #include "step.inl"
            #include "step.inl"
        }
    """
    spec = SPEC[: SPEC.index("    @kernel")] + (
        "    @kernel\n    def add_f32(self) -> Kernel:\n"
        "        return Kernel(y=InOut(f32, 1), launch=Launch(grid=1, block=1))"
    )
    add = project(sandbox, spec, source).load().Blas().add_f32
    assert nvrtc.compile_unit(next(add._units()), "sm_90").image
    add(y := device.array([3], "f32"))
    assert_close(y, [5])
    if device.name == "emulator":
        with pytest.raises(mirgen.EmulationError, match="an assertion failed"):
            add(y)


def test_a_file_with_no_host_code_keeps_the_digest_that_profiles_hold(sandbox):
    assert project(sandbox).load().Blas._source.digest == "deb0c32fc81b0ac0"


SWAPPED = "x=In(f32, n, strided=1),", "y=InOut(f32, n),"


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([("blas.cu", "blass.cu")], "Did you mean `legacy/blas.cu`?"),
        ([("def axpy", "def saxpy")], "has no function `saxpy`. Did you mean `axpy`?"),
        ([('step=Stride(i64, "x")', "step=Scalar(i64, 1)")], 'list Stride(i64, "x", 0)'),
        ([("block=self.width", "block=4, resident=2")], "has its own launch bounds"),
        ([("source=", 'template="a", source=')], "needs either template="),
        ([("source=", 'options=["--define-macro"], source=')], "needs a value"),
        ([("fill<", 'fill\\"<')], "function must be like"),
        (
            [(SWAPPED[0], "?"), SWAPPED[::-1], ("?", SWAPPED[1])],
            "`y` is parameter 3 here, but 5 of `axpy`: list them as n, a, x, step, y",
        ),
    ],
)
def test_a_mistake_in_the_spec(sandbox, edits, message):
    spec = SPEC
    for edit in edits:
        spec = spec.replace(*edit)
    with pytest.raises(mirgen.SpecError) as error:
        project(sandbox, spec).build()
    assert message in str(error.value)


def test_an_output_that_comes_first_follows_a_later_input(sandbox, device):
    source = "template <class T> __global__ void copy(T* out, const T* x) { out[0] = x[0]; }"
    spec = """\
@family(source="legacy/blas.cu")
@attrs.frozen(kw_only=True)
class Blas:
    @kernel(function="copy<x_type>")
    def copy(self) -> Kernel:
        launch = Launch(grid=1, block=1)
        return Kernel(out=Out(SameAs("x"), 1), x=In(f32 | i32, 1), launch=launch)
"""
    copy = project(sandbox, spec, source).load().Blas().copy
    single, whole, double = (device.array([7], dtype) for dtype in ("f32", "i32", "f64"))
    for x in (single, whole):
        assert_same_bits(copy(x), x)
    with pytest.raises(mirgen.ArgumentError, match=r"out must be i32.*its dtype follows x"):
        copy(whole, single)
    with pytest.raises(mirgen.ArgumentError, match=r"x must be f32\|i32\[.*got f64"):
        copy(double, whole)
