"""The half, bf16 and FP8 intrinsics, and the rarer ones of floats and integers.

Those with a stand-in in the shim are also run from PTX, so the two must agree with each other, and
both with the GPU.
"""
# ruff: noqa: E501

import ml_dtypes
import numpy as np
import pytest

from mirgen.testing import Device
from tests.emulator.cases import FROM_PTX, Cases, assert_rows
from tests.emulator.floats import samples

COUNT = 128
TOP = """\
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
using Bf = __nv_bfloat16;
template <class T> __device__ T as(unsigned bits) { T v; memcpy(&v, &bits, sizeof v); return v; }
template <class T> __device__ unsigned bits(T v) { unsigned b = 0; memcpy(&b, &v, sizeof v); return b; }
__device__ unsigned bits(float v) { return v != v ? ~0u : __float_as_uint(v); }
__device__ unsigned bits(__half v) { return bits(float(v)); }
__device__ unsigned bits(Bf v) { return bits(float(v)); }
__device__ unsigned bits(long long v) { return v ^ v >> 31; }
__device__ unsigned bits(float2 v) { return bits(v.x) + 3 * bits(v.y); }
__device__ unsigned bits(__half2 v) { return bits(__half22float2(v)); }
__device__ unsigned bits(__nv_bfloat162 v) { return bits(__bfloat1622float2(v)); }
#define I(i) x[128 * (i) + t]
#define F(i) as<float>(I(3 + i))
#define H(i) as<__half>(I(6 + i))
#define H2(i) as<__half2>(I(6 + i))
#define B(i) as<Bf>(I(9 + i))
#define B2(i) as<__nv_bfloat162>(I(9 + i))"""
ROUNDINGS = ("rn", "rz", "rd", "ru")


def calls(names, *kinds):
    """Each function on each list of arguments, such as `HH`."""
    return [
        f"{name}({', '.join(f'{kind[0]}{kind[1:]}({i})' for i, kind in enumerate(arguments.split()))})"
        for name in names.split()
        for arguments in kinds
    ]


def rounded(names):
    return " ".join(f"{name}_{rounding}" for name in names.split() for rounding in ROUNDINGS)


PLAIN = [
    *calls("__hadd __hsub __hmul __hmax __hmin __hmax_nan __hadd_sat __hlt __hneu", "H H", "B B"),
    *calls("__hadd2 __hmul2 __hmax2 __hsub2_sat __hle2 __hgtu2_mask __hbeq2", "H2 H2", "B2 B2"),
    *calls("__hfma __hfma_relu", "H H H", "B B B"),
    *calls("__hfma2", "H2 H2 H2", "B2 B2 B2"),
    *calls("__habs __hneg __hisnan __hisinf hceil hfloor hrint htrunc", "H", "B"),
    *calls(rounded("__float2half __float2bfloat16 __float2int __float2uint __float2ll"), "F"),
    *calls("__half2int_rz __half2short_rz __half2ll_rz", "H"),
    *calls("__bfloat162int_rz __bfloat162uint_rz", "B"),
    *calls("__int2half_rn __int2bfloat16_rn __uint2float_rn __popc __brev __ffs", "I"),
    *calls("__floats2half2_rn __floats2bfloat162_rn fminf fmaxf __fdiv_rn __fmul_rn", "F F"),
    *calls("__saturatef __frcp_rn __fsqrt_rn llrintf roundf __nv_fp8_e4m3 __nv_fp8_e5m2", "F"),
    *calls("__nv_fp8_e4m3 __nv_fp8_e5m2", "H", "B"),
    *calls("__nv_fp8x2_e4m3 __nv_fp8x2_e5m2", "H2"),
    *calls("__byte_perm __funnelshift_lc __funnelshift_rc __usad __sad", "I I I"),
    *calls("__mul24 __umul24 __mulhi", "I I"),
    "float(as<__nv_fp8_e4m3>(I(0)))",
    "__half2(as<__nv_fp8x2_e5m2>(I(0)))",
    "__nv_cvt_float_to_fp8(F(0) == F(0) ? F(0) : 0, __NV_NOSAT, __NV_E5M2)",
]
# The shim has none of these.
RARE = [
    *calls(rounded("__fadd __fmul __fdiv"), "F F"),
    *calls(rounded("__fmaf"), "F F F"),
    *calls(rounded("__int2float __int2half __uint2bfloat16"), "I"),
    *calls(rounded("__half2int __half2ull"), "H"),
    *calls(rounded("__bfloat162short"), "B"),
    *calls("__hfma_sat", "H H H", "B B B"),
    *calls("__hcmadd", "H2 H2 H2"),
    *calls("__vadd4 __vsubss4 __vcmpeq4 __vmaxs2 __vabsdiffu4 __vsadu2 __vavgs4 __urhadd", "I I"),
    *calls("__dp2a_lo __vimax3_u32 __viaddmin_s16x2_relu", "I I I"),
]
random = np.random.default_rng(0)
X = np.array(
    [
        np.array(samples(kind, random, COUNT)) | np.array(samples(kind, random, COUNT)) << 16
        if "16" in kind
        else samples(kind, random, COUNT)
        for kind in ("u32", "f32", "f16", "bf16")
        for _ in range(3)
    ]
)


def build(folder, expressions, top):
    body = " ".join(f"y[{i * COUNT} + t] = bits({each});" for i, each in enumerate(expressions))
    return Cases(folder, {"": body}, top, dtype="u32")


@pytest.fixture(scope="module")
def translated(tmp_path_factory):
    return build(tmp_path_factory.mktemp("ptx"), PLAIN + RARE, TOP + FROM_PTX)


def results(cases, name, count):
    with Device(name) as device:
        return cases.run(device, "", X, np.zeros((len(PLAIN + RARE), COUNT)), threads=COUNT)[:count]


def compare(names, one, other):
    def inputs(row, i):
        first = {"I": 0, "F": 3, "H": 6, "B": 9}[
            next(c for c in names[row].partition("(")[2] if c in "IFHB")
        ]
        return X[first : first + 3, i].tolist()

    assert_rows(names, one, other, inputs)


@pytest.mark.slow
def test_the_stand_ins_agree_with_the_ptx(translated, tmp_path):
    plain = build(tmp_path, PLAIN, TOP)
    compare(PLAIN, *(results(cases, "emulator", len(PLAIN)) for cases in (plain, translated)))
    assert not any(function.library.translated for function in plain.kernel._functions.values())


@pytest.mark.gpu
def test_the_emulator_agrees_with_the_gpu(translated):
    compare(PLAIN + RARE, *(results(translated, name, None) for name in ("emulator", "gpu")))


def test_some_against_numpy(translated):
    y = dict(zip(PLAIN + RARE, results(translated, "emulator", None), strict=True))
    a, b = (X[i].astype(np.uint32).view(np.int8).astype(int) for i in (0, 1))
    floats, halves = X[3].astype(np.uint32).view(np.float32), X[6:8].astype(np.uint16).view("f2")
    with np.errstate(all="ignore"):
        product = (halves[0] * halves[1]).astype(np.float32)
        small = floats.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn).view(np.uint8)
    expected = {
        "__vsubss4(I(0), I(1))": (a - b).clip(-128, 127).astype(np.int8).view(np.uint32),
        "__vcmpeq4(I(0), I(1))": (255 * (a == b)).astype(np.uint8).view(np.uint32),
        "__hmul(H(0), H(1))": np.where(np.isnan(product), 2**32 - 1, product.view(np.uint32)),
        "__nv_fp8_e4m3(F(0))": np.where(np.isnan(floats), 0x7F, small),
    }
    assert_rows(expected, [y[name] for name in expected], expected.values())


def test_what_nvrtc_spells_out_in_many_instructions(tmp_path, device):
    """A long division, and functions that start from the card's approximations."""
    functions = {
        "exp": np.exp,
        "log1p": np.log1p,
        "sin": np.sin,
        "cbrt": np.cbrt,
        "atan": np.arctan,
        "tanh": np.tanh,
    }
    body = "y[t] = ((unsigned __int128)x[t] << 50) / ((unsigned __int128)x[63 - t] << 20 | 1);"
    for row, name in enumerate(functions):
        body += f"((double*)y)[{128 * row + 64} + t] = {name}(0.37 * t);"
        body += f"((double*)y)[{128 * row + 128} + t] = {name}f(0.375f * t);"
    cases = Cases(tmp_path, {"": body}, FROM_PTX, dtype="u64", options=["--device-int128"])
    x = np.random.default_rng(0).integers(2**40, 2**63, 64).tolist()
    y = cases.run(device, "", x, np.zeros((1 + 2 * len(functions), 64)), threads=64)
    assert y[0].tolist() == [(a << 50) // (b << 20 | 1) for a, b in zip(x, x[::-1], strict=True)]
    for row, function in enumerate(functions.values()):
        doubles, floats = y[1 + 2 * row : 3 + 2 * row].view(float)
        np.testing.assert_allclose(doubles, function(0.37 * np.arange(64)), rtol=1e-14)
        np.testing.assert_allclose(floats, function(0.375 * np.arange(64)), rtol=4e-7)
