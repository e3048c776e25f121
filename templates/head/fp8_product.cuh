// The product of a tile, from E4M3 weights. A piece of a row is one block of 128 columns.
#pragma once
#include "fp8_codes.cuh"

// One scale for each block of a row if BlockScales, else for each row.
template <class Tile, int Batch, bool BlockScales, bool Residual, bool InputScales>
struct Fp8Product {
    using Head = typename Tile::Shape;
    using Inputs = typename Tile::Inputs;
    static constexpr int ROWS = Tile::ROWS, COLUMNS = Head::COLUMNS, BLOCKS = (COLUMNS + 127) / 128;
    using Nibbles = mirgen::Vec<unsigned, 2>;

    const unsigned char* weight;
    const float* scales;
    const unsigned char* residual;
    const float *residual_scales, *input_scales;

    // A lane's share of one block of one row: 16 columns of each half.
    struct Piece {
        Words codes[2];
        Nibbles nibbles[2];
        float scale, residual_scale;
    };

    static __device__ __forceinline__ int column(int block, int half) {
        return block * 128 + half * 64 + threadIdx.x % 4 * 16;
    }

    // The two signed nibbles of one byte of a word, as two bf16. 0x4300 is 128, whose last place is 1.
    static __device__ __forceinline__ unsigned widen_nibbles(unsigned word, int byte) {
        const unsigned biased = (__byte_perm(word, word >> 4, byte * 0x101 + 0x400) & 0x000F000F) ^ 0x43084308;
        return mirgen::bit_cast<unsigned>(
            __hsub2(mirgen::bit_cast<__nv_bfloat162>(biased), mirgen::bit_cast<__nv_bfloat162>(0x43084308u)));
    }

    __device__ __forceinline__ Piece load(long long row, int block) const {
        Piece piece = {};
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const long long offset = row * COLUMNS + column(block, half);
            if (column(block, half) < COLUMNS) {
                piece.codes[half] = mirgen::load_once<Words>(weight + offset);
                if (Residual) piece.nibbles[half] = mirgen::load_once<Nibbles>(residual + offset / 2);
            }
        }
        if (block < BLOCKS) {
            piece.scale = scales[BlockScales ? row * BLOCKS + block : row];
            if (Residual) piece.residual_scale = residual_scales[row * BLOCKS + block];
        }
        return piece;
    }

    // Adds the products of one block to `sums`.
    template <int Groups, bool Aligned>
    __device__ __forceinline__ void add(
        Sums<ROWS>& sums, const Piece (&pieces)[ROWS / 8], int block, const Tile& tile, const Inputs& x) const {
        Sums<ROWS> coarse = {}, fine = {};
#pragma unroll
        for (int eighth = 0; eighth < 4; ++eighth) {
            const int half = eighth / 2, part = eighth % 2;
            Words v[Groups];
#pragma unroll
            for (int g = 0; g < Groups; ++g) v[g] = load_input<COLUMNS, Aligned>(x.token[g], column(block, half) + 8 * part);
#pragma unroll
            for (int i = 0; i < ROWS / 8; ++i) {
                const int r = i / 2, j = i % 2;
                const Piece &upper = pieces[2 * r], &lower = pieces[2 * r + 1];
                const unsigned u = upper.codes[half][2 * part + j], l = lower.codes[half][2 * part + j];
                const unsigned un = upper.nibbles[half][part], ln = lower.nibbles[half][part];
#pragma unroll
                for (int g = 0; g < Groups; ++g) {
                    mirgen::mma_bf16(coarse[r][g], widen(u), widen(l), widen(u >> 16), widen(l >> 16),
                                     v[g][2 * j], v[g][2 * j + 1]);
                    if (Residual) {
                        mirgen::mma_bf16(fine[r][g], widen_nibbles(un, 2 * j), widen_nibbles(ln, 2 * j),
                                         widen_nibbles(un, 2 * j + 1), widen_nibbles(ln, 2 * j + 1),
                                         v[g][2 * j], v[g][2 * j + 1]);
                    }
                }
            }
        }
#pragma unroll
        for (int i = 0; i < 4 * Groups; ++i) {
            const int g = i / 4, j = i % 4, token = 8 * g + threadIdx.x % 4 * 2 + j % 2;
            const bool scaled = InputScales && token < tile.tokens && block < BLOCKS;
            const float input_scale = scaled ? input_scales[(tile.first_token + token) * BLOCKS + block] : 1.0f;
#pragma unroll
            for (int r = 0; r < ROWS / 16; ++r) {
                const Piece& piece = pieces[2 * r + j / 2];
                float& sum = sums[r][g][j];
                sum = fmaf(coarse[r][g][j] * input_scale, piece.scale, sum);
                if (Residual) sum = fmaf(fine[r][g][j] * input_scale, piece.residual_scale, sum);
            }
        }
    }

    // Adds this warp's share of the products to `sums`, loading Pieces at a time.
    template <int Pieces, int Groups, bool Aligned>
    __device__ __forceinline__ void multiply(Sums<ROWS>& sums, const Tile& tile, const Inputs& x) const {
#pragma unroll 1
        for (int turn = 0; turn < Head::TURNS; turn += Pieces) {
            const auto block = [&](int i) -> int { return (turn + i) * Head::WARPS + threadIdx.x / 32; };
            Piece pieces[Pieces][ROWS / 8];
#pragma unroll
            for (int i = 0; i < Pieces; ++i) {
#pragma unroll
                for (int r = 0; r < ROWS / 8; ++r) pieces[i][r] = load(tile.lane_row(r), block(i));
            }
#pragma unroll
            for (int i = 0; i < Pieces; ++i) add<Groups, Aligned>(sums, pieces[i], block(i), tile, x);
        }
    }

    // A block owns a tile of rows and up to 16 tokens.
    template <class Logit>
    __device__ __forceinline__ void project(
        const __nv_bfloat16* input, long long stride, long long tokens, const __nv_bfloat16* bias, Logit* output) const {
        const Tile tile(tokens);
        const Inputs x = tile.lane_inputs(input, stride);
        Sums<ROWS> sums = {};
        if (!x.aligned) {
            multiply<1, 2, false>(sums, tile, x);
        } else if (x.narrow) {
            multiply<Batch, 1, true>(sums, tile, x);
        } else {
            multiply<Batch, 2, true>(sums, tile, x);
        }
        tile.finish(sums, [&](long long index, int row, float total) { output[index] = Logit(with_bias(total, bias, row)); });
    }
};
