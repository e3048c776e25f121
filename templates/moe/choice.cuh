// A warp chooses one token's experts.
#pragma once
#include "mirgen/reduce.cuh"

// Another block of the same kernel may have written the logits, so they are read from L2.
template <int Experts, int Selected>
__device__ __forceinline__ void choose_experts(const float* logits, bool normalize, int* ids, float* routing) {
    constexpr int OWN = (Experts + 31) / 32;
    const unsigned lane = threadIdx.x % 32;
    // Keys are in the logits' order, with 1 for NaN and 0 for what is not to be had.
    float values[OWN];
    unsigned keys[OWN];
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
        const bool exists = 32 * i + lane < Experts;
        values[i] = exists ? __ldcg(logits + 32 * i + lane) + 0.0f : __uint_as_float(0xFF800000);
        const unsigned bits = __float_as_uint(values[i]);
        keys[i] = !exists ? 0 : values[i] != values[i] ? 1 : bits >> 31 ? ~bits : bits | 0x80000000;
    }

    unsigned own_key = 0, own_id = 0;
#pragma unroll
    for (int rank = 0; rank < Selected; ++rank) {
        unsigned best = 0, id = 0;
#pragma unroll
        for (int i = 0; i < OWN; ++i) {
            if (keys[i] > best) best = keys[i], id = 32 * i + lane;
        }
        const unsigned top = __reduce_max_sync(~0u, best);
        id = __reduce_min_sync(~0u, best == top ? id : ~0u);
#pragma unroll
        for (int i = 0; i < OWN; ++i) keys[i] = id == 32 * i + lane ? 0 : keys[i];
        if (lane == rank) own_key = top, own_id = id;
    }

    const float logit = __uint_as_float(own_key >> 31 ? own_key & 0x7FFFFFFF : ~own_key), top = __shfl_sync(~0u, logit, 0);
    const float weight = lane < Selected ? __expf(logit - top) : 0.0f;
    float total = normalize ? weight : 0.0f;
#pragma unroll
    for (int i = 0; !normalize && i < OWN; ++i) total += __expf(values[i] - top);
    total = mirgen::warp_sum(total);
    if (lane < Selected) ids[lane] = own_id, routing[lane] = weight / total;
}
