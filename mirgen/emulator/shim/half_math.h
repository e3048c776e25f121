// The fp16 and bf16 functions that NVIDIA's headers define for the device only.
#pragma once

#define MIRGEN_HALF_FUNCTION(One, Two, name, value)                                  \
    inline One h##name(One half) { const float x = half; return One(value); }        \
    inline Two h2##name(Two pair) { return Two(h##name(pair.x), h##name(pair.y)); }

// A double holds the product exactly, and the sum closely enough to round as a fused one does.
#define MIRGEN_HALF_MATH(One, Two)                                                                 \
    inline One __hfma(One a, One b, One c) { return One(fma(double(float(a)), double(float(b)), double(float(c)))); } \
    inline One __hfma_relu(One a, One b, One c) { return __hmax_nan(__hfma(a, b, c), One(0.0f)); } \
    inline Two __hfma2(Two a, Two b, Two c) { return Two(__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)); } \
    inline Two __hfma2_relu(Two a, Two b, Two c) {                                                 \
        return Two(__hfma_relu(a.x, b.x, c.x), __hfma_relu(a.y, b.y, c.y));                        \
    }                                                                                              \
    MIRGEN_HALF_FUNCTION(One, Two, ceil, ceilf(x))                                                 \
    MIRGEN_HALF_FUNCTION(One, Two, cos, cosf(x))                                                   \
    MIRGEN_HALF_FUNCTION(One, Two, exp, expf(x))                                                   \
    MIRGEN_HALF_FUNCTION(One, Two, exp2, exp2f(x))                                                 \
    MIRGEN_HALF_FUNCTION(One, Two, exp10, exp10f(x))                                               \
    MIRGEN_HALF_FUNCTION(One, Two, floor, floorf(x))                                               \
    MIRGEN_HALF_FUNCTION(One, Two, log, logf(x))                                                   \
    MIRGEN_HALF_FUNCTION(One, Two, log2, log2f(x))                                                 \
    MIRGEN_HALF_FUNCTION(One, Two, log10, log10f(x))                                               \
    MIRGEN_HALF_FUNCTION(One, Two, rcp, 1.0f / x)                                                  \
    MIRGEN_HALF_FUNCTION(One, Two, rint, rintf(x))                                                 \
    MIRGEN_HALF_FUNCTION(One, Two, rsqrt, __frsqrt_rn(x))                                          \
    MIRGEN_HALF_FUNCTION(One, Two, sin, sinf(x))                                                   \
    MIRGEN_HALF_FUNCTION(One, Two, sqrt, sqrtf(x))                                                 \
    MIRGEN_HALF_FUNCTION(One, Two, tanh, tanhf(x))                                                 \
    MIRGEN_HALF_FUNCTION(One, Two, trunc, truncf(x))

MIRGEN_HALF_MATH(__half, __half2)
MIRGEN_HALF_MATH(__nv_bfloat16, __nv_bfloat162)
#undef MIRGEN_HALF_MATH
#undef MIRGEN_HALF_FUNCTION
