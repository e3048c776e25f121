// Stages of shared memory that one warpgroup fills with rows of heads, and others multiply.
#pragma once
#include "mirgen/pipeline.cuh"
#include "mirgen/wgmma.cuh"

// A stage is Rows rows of Padded 16-bit elements, in swizzled panels of 64. Each thread has its own Ring, and goes
// through the stages in order.
template <int Stages, int Rows, int Dim, int Padded>
struct Ring {
    static constexpr int PANEL_BYTES = 128 * Rows, STAGE_BYTES = Padded / 64 * PANEL_BYTES, BYTES = Stages * STAGE_BYTES;
    static constexpr int BARRIERS = 2 * Stages;
    char* start;
    mirgen::Mbarrier* barriers;
    unsigned used = 0;

    __device__ __forceinline__ unsigned offset() const { return used % Stages * STAGE_BYTES; }
    __device__ __forceinline__ mirgen::Mbarrier& full() const { return barriers[used % Stages]; }
    __device__ __forceinline__ mirgen::Mbarrier& empty() const { return barriers[Stages + used % Stages]; }

    __device__ __forceinline__ void init(int reading_warps) const {
        for (int i = 0; i < BARRIERS; ++i) barriers[i].init(i < Stages ? 128 : reading_warps);
    }

    // For the block's first warpgroup. `source(i, row)` sets `row` to row `16 * i + threadIdx.x / 8`, or returns false for zeros.
    template <int Unrolled, class T, class Source>
    __device__ __forceinline__ void fill(Source source) {
        char* target = start + offset() + mirgen::swizzled<128>(16 * threadIdx.x);
        empty().wait(used / Stages % 2 ^ 1);
#pragma unroll Unrolled
        for (int i = 0; i < Rows / 16; ++i) {
            const T* row;
            const bool exists = source(i, row);
#pragma unroll
            for (int panel = 0; panel < Padded / 64; ++panel) {
                const int column = 64 * panel + threadIdx.x % 8 * 8;
                mirgen::copy_async(target + panel * PANEL_BYTES + 16 * 128 * i, row + column, exists && (Dim == Padded || column < Dim));
            }
        }
        full().arrive_after_copies();
        ++used;
    }

    __device__ __forceinline__ void wait() const { full().wait(used / Stages % 2); }

    __device__ __forceinline__ void release() {
        if (threadIdx.x % 32 == 0) empty().arrive();
        ++used;
    }

    // Where a stage has the elements from 16 * k on.
    static __device__ __forceinline__ constexpr unsigned columns(int k) { return k / 4 * PANEL_BYTES + k % 4 * 32; }
};
