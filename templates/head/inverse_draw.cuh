// A draw from a short list: one random number, and the running sum of the weights.
#pragma once

using Wide = unsigned long long;

// The first word of Philox4x64-10 (Salmon et al., 2011), for the key (seed, 0) and the counter (counter, 0, 0, 0).
__device__ __forceinline__ Wide philox(Wide seed, Wide counter) {
    constexpr Wide FIRST = 0xD2E7470EE14C6C93, SECOND = 0xCA5A826395121157;
    Wide a = counter, b = 0, c = 0, d = 0, other_key = 0;
    for (int round = 0; round < 10; ++round) {
        const Wide next_a = __umul64hi(SECOND, c) ^ b ^ seed, next_c = __umul64hi(FIRST, a) ^ d ^ other_key;
        b = SECOND * c;
        d = FIRST * a;
        a = next_a;
        c = next_c;
        seed += 0x9E3779B97F4A7C15;
        other_key += 0xBB67AE8584CAA73B;
    }
    return a;
}

struct Stop {
    int index;
    Wide mass;
};

// For one warp: the first index at which the running sum of the weights passes `target`, and that sum.
// Weights are integers, so sums are exact and an index of weight 0 is never the first.
template <class Weight>
__device__ __forceinline__ Stop first_past(Wide target, int count, Weight weight) {
    const int lane = threadIdx.x % 32;
    Wide before = 0;
    for (int first = 0; first < count; first += 32) {
        Wide running = first + lane < count ? weight(first + lane) : 0;
#pragma unroll
        for (int step = 1; step < 32; step *= 2) {
            const Wide earlier = __shfl_up_sync(~0u, running, step);
            if (lane >= step) running += earlier;
        }
        const unsigned past = __ballot_sync(~0u, before + running > target);
        before += __shfl_sync(~0u, running, past ? __ffs(past) - 1 : 31);
        if (past) return {first + __ffs(past) - 1, before};
    }
    return {0, before};
}
