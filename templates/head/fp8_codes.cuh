// Rounding to E4M3 and back, eight values to a lane.
#pragma once
#include <cuda_fp8.h>

#include "head_tile.cuh"

using Codes = mirgen::Vec<__nv_fp8x2_storage_t, 4>;

// The bits of the largest magnitude. They are compared as integers, so a NaN wins and reaches the scale.
__device__ __forceinline__ unsigned largest_bits(const float (&values)[8]) {
    unsigned largest = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) largest = max(largest, __float_as_uint(values[i]) & 0x7FFFFFFF);
    return largest;
}

__device__ __forceinline__ float scale_for(unsigned largest, float top) {
    return largest ? __fdiv_rn(__uint_as_float(largest), top) : 1.0f;
}

// The scale that takes a block of 128 values, held by 16 neighbouring lanes, up to `top`.
__device__ __forceinline__ float block_scale(const float (&values)[8], float top) {
    unsigned largest = largest_bits(values);
#pragma unroll
    for (int step = 8; step > 0; step /= 2) largest = max(largest, __shfl_xor_sync(~0u, largest, step));
    return scale_for(largest, top);
}

__device__ __forceinline__ Codes round_to_codes(const float (&values)[8], float scale) {
    Codes codes;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const float2 pair = {__fdiv_rn(values[2 * i], scale), __fdiv_rn(values[2 * i + 1], scale)};
        codes[i] = __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3);
    }
    return codes;
}

// Two E4M3 codes as two bf16, which hold every one of them exactly.
__device__ __forceinline__ unsigned widen(__nv_fp8x2_storage_t codes) {
    const float2 pair = __half22float2(__nv_cvt_fp8x2_to_halfraw2(codes, __NV_E4M3));
    return __byte_perm(__float_as_uint(pair.x), __float_as_uint(pair.y), 0x7632);
}

__device__ __forceinline__ Words widen(const Codes& codes) {
    return { {widen(codes[0]), widen(codes[1]), widen(codes[2]), widen(codes[3])} };
}
