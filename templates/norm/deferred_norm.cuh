// An RMSNorm with no launch of its own. The kernel that adds to the residual stream writes the stream times
// the norm's weight, and its sums of squares. The next product multiplies its sums by the missing factor.
#pragma once
#include "mirgen/memory.cuh"
#include "mirgen/reduce.cuh"

// The prologue of that product, for a stream of Features, which is a multiple of four spans. With none, it does nothing.
template <int Features>
struct DeferredNorm {
    static constexpr bool SCALES = Features > 0;
    const float* squares;
    float eps;

    template <class Tile, class Batch>
    __device__ __forceinline__ void operator()(Tile, const Batch& batch, float* factors) const {
        constexpr int FOURS = Features / SQUARES_SPAN / 4, MOST = Tile::THREADS / Tile::SLOTS, LANES = MOST > 32 ? 32 : MOST > 0 ? MOST : 1;
        static_assert(!SCALES || MOST > 0, "a slot has a thread");
        if (!SCALES) return;
        const int slot = threadIdx.x / LANES, lane = threadIdx.x % LANES;
        const float* own = squares + batch.input_row(slot < batch.count ? slot : 0) * (4 * FOURS);
        float sum = 0.0f;
#pragma unroll
        for (int first = 0; first < FOURS; first += LANES) {
            const float4 four = first + lane < FOURS && slot < batch.count ? mirgen::load<float4>(own + 4 * (first + lane)) : float4{};
            sum += (four.x + four.y) + (four.z + four.w);
        }
        sum = mirgen::warp_sum<LANES>(sum);
        if (lane == 0 && slot < batch.count) factors[slot] = rsqrtf(sum / Features + eps);
    }
};
