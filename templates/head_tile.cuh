// How a block multiplies a tile of 16 weight rows by up to 8 tokens.
//
// The warps take turns at 128-byte pieces of the rows, so the block reads its rows whole and at
// once. Loads go straight into tensor-core operands: the order of the columns does not matter so
// long as weights and input agree, so a lane simply takes 16 neighbouring bytes. Lanes 4g to 4g + 3
// serve rows g and g + 8, and token g. The input is read through L1.
#pragma once
#include "mirgen/memory.cuh"
#include "mirgen/mma.cuh"

static_assert(TILE_ROWS == 16 && TILE_TOKENS == 8, "the shape of one mma");
constexpr int COLUMNS = input_features, WARPS = warps, TURNS = turns;

using Words = mirgen::Vec<unsigned>;

// Eight bf16 of a row from `column` on, with zeros past its end, at any alignment.
__device__ __forceinline__ Words load_ragged(const __nv_bfloat16* row, int column) {
    Words words = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        if (column + i < COLUMNS) {
            words[i / 2] |= unsigned(__bfloat16_as_ushort(row[column + i])) << (i % 2 * 16);
        }
    }
    return words;
}

// The same for a token's input. A lane with no token has a null row, and gets zeros.
template <bool Aligned>
__device__ __forceinline__ Words load_input(const __nv_bfloat16* row, int column) {
    if (!row || column >= COLUMNS) return {};
    return Aligned ? mirgen::load<Words>(row + column) : load_ragged(row, column);
}

__device__ __forceinline__ bool input_is_aligned(const __nv_bfloat16* input, long long stride) {
    return COLUMNS % 8 == 0 && mirgen::is_aligned(input) && stride % 8 == 0;
}

// Adds up the warps' sums in a fixed order, and calls `write(row, token, total)` for each row of the
// tile and each of its first `tokens` tokens. The whole block must call it.
template <class Write>
__device__ __forceinline__ void finish_tile(const float (&sum)[4], int tokens, Write write) {
    __shared__ float4 shares[WARPS * 32];
    if (threadIdx.x < WARPS * 32) shares[threadIdx.x] = {sum[0], sum[1], sum[2], sum[3]};
    __syncthreads();
    for (int i = threadIdx.x; i < tokens * 16; i += blockDim.x) {
        const int row = i % 16, token = i / 16;
        const float* share = &shares[row % 8 * 4 + token / 2].x + row / 8 * 2 + token % 2;
        float total = 0.0f;
#pragma unroll
        for (int warp = 0; warp < WARPS; ++warp) total += share[warp * 128];
        write(row, token, total);
    }
}

// The tile of this block. Blocks that share rows are neighbours, so a batch reads them through L2.
struct Tile {
    int first_row, tokens;
    long long first_token;

    __device__ __forceinline__ explicit Tile(long long count) {
        const unsigned groups = (count + TILE_TOKENS - 1) / TILE_TOKENS;
        first_row = blockIdx.x / groups * int(TILE_ROWS);
        first_token = static_cast<long long>(blockIdx.x % groups) * TILE_TOKENS;
        tokens = count - first_token < TILE_TOKENS ? count - first_token : TILE_TOKENS;
    }

    // This lane's upper (0) or lower (1) row. Past the last row, the last row stands in.
    __device__ __forceinline__ long long lane_row(int half) const {
        return min(first_row + half * 8 + int(threadIdx.x % 32 / 4), int(output_features - 1));
    }

    __device__ __forceinline__ const __nv_bfloat16* lane_input(
        const __nv_bfloat16* input, long long stride) const {
        const int token = threadIdx.x % 32 / 4;
        return token < tokens ? input + (first_token + token) * stride : nullptr;
    }

    // Calls `write(index, total)` for each logit of the tile, with its index in the output.
    template <class Write>
    __device__ __forceinline__ void finish(const float (&sum)[4], Write write) const {
        finish_tile(sum, tokens, [&](int row, int token, float total) {
            if (first_row + row < output_features) {
                write((first_token + token) * output_features + first_row + row, total);
            }
        });
    }
};
