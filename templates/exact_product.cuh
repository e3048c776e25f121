// The exact product of a tile, from bf16 weights.
#pragma once
#include "head_tile.cuh"

// Adds this warp's share of the products of two bf16 rows to `sum`, loading Batch pieces
// at a time. The result's bits depend on neither template argument.
template <bool Aligned, int Batch = batch>
__device__ __forceinline__ void multiply_bf16(
    float (&sum)[4], const __nv_bfloat16* upper, const __nv_bfloat16* lower, const __nv_bfloat16* x) {
    constexpr int STEP = Aligned ? Batch : 1;
    const int lane_column = threadIdx.x / 32 * 64 + threadIdx.x % 4 * 8;
    const auto load_weights = [](const __nv_bfloat16* row, int column) -> Words {
        if constexpr (input_features % 8 == 0) {
            return column < COLUMNS ? mirgen::load_once<Words, true>(row + column) : Words{};
        } else {
            return load_ragged(row, column);
        }
    };
#pragma unroll 1
    for (int turn = 0; turn < TURNS; turn += STEP) {
        const auto column = [&](int i) { return lane_column + (turn + i / 2) * WARPS * 64 + i % 2 * 32; };
        Words u[2 * STEP], l[2 * STEP];
#pragma unroll
        for (int i = 0; i < 2 * STEP; ++i) {
            u[i] = load_weights(upper, column(i));
            l[i] = load_weights(lower, column(i));
        }
#pragma unroll
        for (int i = 0; i < 2 * STEP; ++i) {
            const Words v = load_input<Aligned>(x, column(i));
            mirgen::mma_bf16(sum, u[i][0], l[i][0], u[i][1], l[i][1], v[0], v[1]);
            mirgen::mma_bf16(sum, u[i][2], l[i][2], u[i][3], l[i][3], v[2], v[3]);
        }
    }
}
