// How a block multiplies a tile of weight rows by up to 16 tokens, with one read of the rows.
//
// The warps take turns at 128-byte pieces of the rows, so the block reads its rows whole and at
// once. Loads go straight into tensor-core operands: the order of the columns does not matter so
// long as weights and input agree, so a lane simply takes 16 neighbouring bytes. Lanes 4g to 4g + 3
// serve rows g, g + 8, ... and tokens g and g + 8. The input is read through L1.
#pragma once
#include "mirgen/memory.cuh"
#include "mirgen/mma.cuh"
#include "mirgen/pipeline.cuh"

// A weight of Rows by Columns, each of whose tiles Warps warps take in Turns turns.
template <int Rows, int Columns, int Warps, int Turns>
struct HeadShape {
    static constexpr int ROWS = Rows, COLUMNS = Columns, WARPS = Warps, TURNS = Turns;
};

using Words = mirgen::Vec<unsigned>;

// A lane's sums: for each 16 rows and each 8 tokens, those of one mma.
template <int Rows, class T = float>
using Sums = T[Rows / 16][2][4];

// Eight bf16 of a row from `column` on, with zeros past its end, at any alignment.
template <int Columns>
__device__ __forceinline__ Words load_ragged(const __nv_bfloat16* row, int column) {
    Words words = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        if (column + i < Columns) {
            words[i / 2] |= unsigned(__bfloat16_as_ushort(row[column + i])) << (i % 2 * 16);
        }
    }
    return words;
}

// The same for a token's input. A lane with no token has a null row, and gets zeros.
template <int Columns, bool Aligned>
__device__ __forceinline__ Words load_input(const __nv_bfloat16* row, int column) {
    if (!row || column >= Columns) return {};
    return Aligned ? mirgen::load<Words>(row + column) : load_ragged<Columns>(row, column);
}

__device__ __forceinline__ void unpack(const Words& words, float (&values)[8]) {
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = __uint_as_float(i % 2 ? words[i / 2] & 0xFFFF0000 : words[i / 2] << 16);
}

// The inputs of a lane's two tokens. Bit t of `tokens` says whether the tile has token t.
template <int Columns>
struct LaneInputs {
    const __nv_bfloat16* token[2];
    bool aligned, narrow;

    __device__ __forceinline__ LaneInputs(const __nv_bfloat16* input, long long stride, unsigned tokens)
        : aligned(Columns % 8 == 0 && mirgen::is_aligned(input) && stride % 8 == 0), narrow(tokens < 256) {
#pragma unroll
        for (int group = 0; group < 2; ++group) {
            const int own = 8 * group + threadIdx.x % 32 / 4;
            token[group] = tokens >> own & 1 ? input + own * stride : nullptr;
        }
    }
};

// Adds up the warps' sums in a fixed order, and calls `write(row, token, total)` for each row of the
// tile and each of its first `tokens` tokens. The whole block must call it.
template <int Rows, int Warps, class Write>
__device__ __forceinline__ void finish_tile(const Sums<Rows>& sums, int tokens, Write write) {
    __shared__ float4 shares[Rows / 16][2][Warps * 32];
#pragma unroll
    for (int i = 0; i < Rows / 8; ++i) {
        const float (&sum)[4] = sums[i / 2][i % 2];
        if (threadIdx.x < Warps * 32 && i % 2 * 8 < tokens) shares[i / 2][i % 2][threadIdx.x] = {sum[0], sum[1], sum[2], sum[3]};
    }
    __syncthreads();
    for (int i = threadIdx.x; i < tokens * Rows; i += blockDim.x) {
        const int row = i % Rows, token = i / Rows;
        const float* share = &shares[row / 16][token / 8][row % 8 * 4 + token % 8 / 2].x + row % 16 / 8 * 2 + token % 2;
        float total = 0.0f;
#pragma unroll
        for (int warp = 0; warp < Warps; ++warp) total += share[warp * 128];
        write(row, token, total);
    }
}

__device__ __forceinline__ float with_bias(float total, const __nv_bfloat16* bias, int row) {
    return bias ? __fadd_rn(total, bias[row]) : total;
}

// The tile of this block. Blocks that share rows are neighbours, so a long batch reads them through L2.
template <class Head, int Rows, int Tokens>
struct Tile {
    static_assert(Tokens == 16, "two mma wide");
    using Shape = Head;
    using Inputs = LaneInputs<Head::COLUMNS>;
    static constexpr int ROWS = Rows;

    int first_row, tokens;
    long long first_token;

    __device__ __forceinline__ explicit Tile(long long count) {
        const unsigned groups = (count + Tokens - 1) / Tokens;
        first_row = blockIdx.x / groups * Rows;
        first_token = static_cast<long long>(blockIdx.x % groups) * Tokens;
        tokens = count - first_token < Tokens ? count - first_token : Tokens;
    }

    // This lane's row among rows 8i to 8i + 7. Past the last row, the last row stands in.
    __device__ __forceinline__ long long lane_row(int i) const {
        return min(first_row + i * 8 + int(threadIdx.x % 32 / 4), Head::ROWS - 1);
    }

    __device__ __forceinline__ Inputs lane_inputs(const __nv_bfloat16* input, long long stride) const {
        return {input + first_token * stride, stride, (1u << tokens) - 1};
    }

    // Calls `write(index, row, total)` for each logit of the tile, with its index in the output.
    template <class Write>
    __device__ __forceinline__ void finish(const Sums<Rows>& sums, Write write) const {
        finish_tile<Rows, Head::WARPS>(sums, tokens, [&](int row, int token, float total) {
            if (first_row + row < Head::ROWS) {
                write((first_token + token) * Head::ROWS + first_row + row, first_row + row, total);
            }
        });
    }
};
