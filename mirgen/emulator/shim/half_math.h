// The fp16 and bf16 functions that NVIDIA's headers define for the device only.
#pragma once

#define MIRGEN_HALF_FUNCTION(One, Two, name, value)                                  \
    inline One h##name(One half) { const float x = half; return One(value); }        \
    inline Two h2##name(Two pair) { return Two(h##name(pair.x), h##name(pair.y)); }

template <class One>
inline One mirgen_half_fma(One a, One b, One c, int mode) {
    using mirgen::emulator::same_bits;
    const auto bits = [](One half) { return same_bits<unsigned short>(half); };
    const MirgenType type = std::is_same_v<One, __half> ? MIRGEN_F16 : MIRGEN_BF16;
    return same_bits<One>(static_cast<unsigned short>(mirgen_float(MIRGEN_FMA, type, mode, bits(a), bits(b), bits(c))));
}

#define MIRGEN_HALF_MATH(One, Two)                                                                 \
    inline One __hfma(One a, One b, One c) { return mirgen_half_fma(a, b, c, 0); }                 \
    inline One __hfma_relu(One a, One b, One c) { return mirgen_half_fma(a, b, c, MIRGEN_RELU); }  \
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
