// The exact product of a tile, from bf16 weights. No template argument changes the result's bits.
#pragma once
#include "head_tile.cuh"

// Adds this warp's share of the products to `sums`, loading Batch pieces at a time, for Groups
// times 8 tokens. With Gaps, a null row stands for zeros. Only overlapping launches have gaps, and a
// kernel ahead of those may still be writing the weight, so they keep off the read-only path.
template <class Head, int Rows, int Batch, int Groups, bool Aligned, bool Gaps>
__device__ __forceinline__ void multiply_pieces(
    Sums<Rows>& sums, const __nv_bfloat16* const (&rows)[Rows / 8], const LaneInputs<Head::COLUMNS>& x) {
    constexpr int COLUMNS = Head::COLUMNS;
    const int lane_column = threadIdx.x / 32 * 64 + threadIdx.x % 4 * 8;
    const auto load_weights = [](const __nv_bfloat16* row, int column) -> Words {
        if (Gaps && !row) return {};
        if (COLUMNS % 8) return load_ragged<COLUMNS>(row, column);
        if (column >= COLUMNS) return {};
        return Gaps ? mirgen::load_streaming<Words, true>(row + column) : mirgen::load_once<Words, true>(row + column);
    };
#pragma unroll 1
    for (int turn = 0; turn < Head::TURNS; turn += Batch) {
        const auto column = [&](int i) { return lane_column + (turn + i / 2) * Head::WARPS * 64 + i % 2 * 32; };
        Words weights[2 * Batch][Rows / 8];
#pragma unroll
        for (int i = 0; i < 2 * Batch; ++i) {
#pragma unroll
            for (int r = 0; r < Rows / 8; ++r) weights[i][r] = load_weights(rows[r], column(i));
        }
#pragma unroll
        for (int i = 0; i < 2 * Batch; ++i) {
#pragma unroll
            for (int group = 0; group < Groups; ++group) {
                const Words v = load_input<COLUMNS, Aligned>(x.token[group], column(i));
#pragma unroll
                for (int r = 0; r < Rows / 16; ++r) {
                    const Words &u = weights[i][2 * r], &l = weights[i][2 * r + 1];
                    mirgen::mma_bf16(sums[r][group], u[0], l[0], u[1], l[1], v[0], v[1]);
                    mirgen::mma_bf16(sums[r][group], u[2], l[2], u[3], l[3], v[2], v[3]);
                }
            }
        }
    }
}

template <class Head, int Rows, int Batch, bool Gaps = false>
__device__ __forceinline__ void multiply_bf16(
    Sums<Rows>& sums, const __nv_bfloat16* const (&rows)[Rows / 8], const LaneInputs<Head::COLUMNS>& x) {
    if (!x.aligned) {
        multiply_pieces<Head, Rows, 1, 2, false, Gaps>(sums, rows, x);
    } else if (x.narrow) {
        multiply_pieces<Head, Rows, Batch, 1, true, Gaps>(sums, rows, x);
    } else {
        multiply_pieces<Head, Rows, Batch, 2, true, Gaps>(sums, rows, x);
    }
}

// Calls `write(slot, token, logit)` with the logit that DenseVector gives, for each of 16 slots that
// has a row and each token up to the last in the bit set `tokens`. `row_of(slot)` is negative for none.
// The whole block must call it, and pass a barrier before it does so again.
template <class Head, class RowOf, class Write>
__device__ __forceinline__ void recompute(
    const __nv_bfloat16* weight, const __nv_bfloat16* bias, const __nv_bfloat16* input, long long stride,
    unsigned tokens, RowOf row_of, Write write) {
    Sums<16> sums = {};
    if (threadIdx.x < Head::WARPS * 32) {
        const int upper = row_of(threadIdx.x % 32 / 4), lower = row_of(threadIdx.x % 32 / 4 + 8);
        const __nv_bfloat16* const rows[2] = {upper < 0 ? nullptr : weight + 1ll * upper * Head::COLUMNS,
                                              lower < 0 ? nullptr : weight + 1ll * lower * Head::COLUMNS};
        // Few blocks run, so a warp must load as much at once as its registers hold.
        multiply_bf16<Head, 16, (Head::TURNS <= 6 ? Head::TURNS : 4), true>(sums, rows, {input, stride, tokens});
    }
    finish_tile<16, Head::WARPS>(sums, 32 - __clz(tokens), [&](int slot, int token, float total) {
        if (const int row = row_of(slot); row >= 0) write(slot, token, with_bias(total, bias, row));
    });
}
