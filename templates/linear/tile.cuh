// How a block multiplies a tile of weight rows by a batch of slots: tokens, or their visits to one expert.
//
// Weights and inputs stream through the stages of shared memory. The weights are the mma's 16-row
// operand, so a batch costs tensor-core time in steps of 8 slots. The sums end up where the stages were.
#pragma once
#include "sums.cuh"

// With Steady, nothing ahead of this kernel writes the weights, so their copies start before the wait for
// it. Else they only go as far as L2. A batch's `count` is at least 1. If Sparse, it is often far below SLOTS.
// If Early, the next kernel may start as soon as the previous one has ended.
template <class Weights, class Input, class Tile, bool Steady, bool Sparse, bool Early>
struct Product : TileSums<Weights, Tile, Tile::STAGES * (Weights::BYTES + Inputs<Tile>::BYTES)> {
    static constexpr int STAGES = Tile::STAGES, STAGE = Weights::BYTES + Inputs<Tile>::BYTES;
    static constexpr int TILES = Tile::WARP_TILES, GROUPS = Tile::GROUPS, BUNDLE = Tile::BUNDLE;
    using Shared = typename Product::TileSums;
    using Sums = float[TILES][GROUPS][4];

    // Adds the products of one unit and one bundle of slots.
    static __device__ __forceinline__ void multiply_bundle(Sums& sums, const Unit (&units)[TILES], const uint4 (&x)[BUNDLE][2], int first) {
        constexpr int STEPS = Weights::SPAN ? Weights::SPAN / 16 : 4;
        constexpr unsigned ONES[4] = {two_to<Input>(0), two_to<Input>(0), two_to<Input>(0), two_to<Input>(0)};
#pragma unroll
        for (int span = 0; span < 4 / STEPS; ++span) {
            float parts[TILES][BUNDLE][4] = {}, totals[BUNDLE][4] = {};
#pragma unroll
            for (int mma = span * STEPS; mma < (span + 1) * STEPS; ++mma) {
#pragma unroll
                for (int n = 0; n < BUNDLE; ++n) {
                    const uint4& b = x[n][mma / 2];
                    const unsigned b0 = mma % 2 ? b.z : b.x, b1 = mma % 2 ? b.w : b.y;
#pragma unroll
                    for (int m = 0; m < TILES; ++m) {
                        multiply<typename Weights::Weight, Input>(Weights::SPAN ? parts[m][n] : sums[m][first + n], units[m].operands[mma], b0, b1);
                    }
                    if (Weights::OFFSETS) multiply<Input, Input>(totals[n], ONES, b0, b1);
                }
            }
#pragma unroll
            for (int i = 0; Weights::SPAN && i < 4 * BUNDLE * TILES; ++i) {
                const int j = i % 4, n = i / 4 % BUNDLE, m = i / 4 / BUNDLE;
                const float2 scale = units[m].scales[span], offset = units[m].offsets[span];
                float& sum = sums[m][first + n][j];
                sum = fmaf(parts[m][n][j], j < 2 ? scale.x : scale.y, sum);
                if (Weights::OFFSETS) sum = fmaf(totals[n][j], j < 2 ? offset.x : offset.y, sum);
            }
        }
    }

    static __device__ __forceinline__ void multiply_stage(Sums& sums, Weights& weights, const Inputs<Tile>& inputs, unsigned stage, int slots_left) {
#pragma unroll
        for (int index = 0; index < Tile::UNITS; ++index) {
            uint4 x[2][BUNDLE][2];
            const auto load_bundle = [&](int first) {
#pragma unroll
                for (int i = 0; i < 2 * BUNDLE; ++i) x[first / BUNDLE % 2][i / 2][i % 2] = inputs.load(stage + Weights::BYTES, first + i / 2, index, i % 2);
            };
            load_bundle(0);
            Unit units[TILES];
#pragma unroll
            for (int m = 0; m < TILES; ++m) weights.load(units[m], stage, m, index);
#pragma unroll
            for (int first = 0; first < GROUPS; first += BUNDLE) {
                if (Sparse && first && Tile::slots_on(first) >= slots_left) break;
                if (first + BUNDLE < GROUPS) load_bundle(first + BUNDLE);
                multiply_bundle(sums, units, x[first / BUNDLE % 2], first);
            }
        }
    }

    // Leaves the sums in shared memory, for `total`. The whole block must call it. The prologue runs once the
    // previous kernel has ended. One that SCALES gives each slot a factor for its sums.
    template <class Rows, class Batch, class Prologue>
    static __device__ __forceinline__ void run(const Rows& rows, int columns, int bias_kind, const Batch& batch, Prologue prologue) {
        constexpr int DEPTH = Tile::DEPTH, AHEAD = (STAGES - 1) * DEPTH;
        Weights weights(rows, columns);
#pragma unroll 1
        for (int column = 0; Steady && column < min(AHEAD, columns); column += DEPTH) weights.copy(column / DEPTH * STAGE);
        if (!Steady) Weights::prefetch(rows, min(AHEAD, columns));
        Inputs<Tile> inputs(batch, columns);
        const int slots_left = pinned(batch.count - Tile::first_slot(0));
        const bool aligned = inputs.is_aligned(batch, columns);
        const auto copy_inputs = [&](unsigned stage, int column) {
            inputs.copy(stage + Weights::BYTES);
            if (!aligned) inputs.copy_slowly(stage + Weights::BYTES, batch, column, columns);
        };
        Shared::for_each_row(rows, [&](int row, const MatrixRows& own) {
            if (Weights::ROW_FACTORS) Shared::factors()[row] = Weights::FACTOR * Weights::factor_of(own, columns);
            if (own.bias) mirgen::prefetch_to_l2(own.bias + (own.first << bias_kind / 2));
        });
        mirgen::wait_for_previous_kernel();
        if (Early) mirgen::allow_next_kernel();
#pragma unroll 1
        for (int column = 0; column < AHEAD; column += DEPTH) {
            if (column < columns) {
                if (!Steady) weights.copy(column / DEPTH * STAGE);
                copy_inputs(column / DEPTH * STAGE, column);
            }
            mirgen::commit_copies();
        }
        Shared::for_each_row(rows, [&](int row, const MatrixRows& own) { Shared::biases()[row] = own.bias ? number_at(own.bias, bias_kind, own.first) : 0.0f; });
        prologue(Tile{}, batch, Shared::slot_factors());

        Sums sums = {};
        unsigned read = 0, write = (STAGES - 1) * STAGE;
#pragma unroll 1
        for (int column = 0; column < columns; column += DEPTH) {
            // At the last loads. The next kernel's first ones then fill the gap that this one's end leaves.
            if (!Early && column + AHEAD + DEPTH >= columns) mirgen::allow_next_kernel();
            mirgen::wait_for_copies<STAGES - 2>();
            __syncthreads();
            if (column + AHEAD < columns) {
                weights.copy(write);
                copy_inputs(write, column + AHEAD);
            }
            mirgen::commit_copies();
            multiply_stage(sums, weights, inputs, read, slots_left);
            write = read;
            read = read + STAGE < STAGES * STAGE ? read + STAGE : 0;
        }

        __syncthreads();
#pragma unroll
        for (int i = 0; i < 4 * GROUPS * TILES; ++i) {
            const int j = i % 4, n = i / 4 % GROUPS, m = i / 4 / GROUPS;
            Shared::leave(sums[m][n][j], j, 16 * (Tile::first_tile() + m), Tile::first_slot(n));
        }
        __syncthreads();
    }

    // The same, and then the epilogue.
    template <class Rows, class Batch, class Prologue, class Epilogue>
    static __device__ __forceinline__ void run(
        const Rows& rows, int columns, int bias_kind, const Batch& batch, Prologue prologue, Epilogue epilogue) {
        run(rows, columns, bias_kind, batch, prologue);
        Shared::template finish<Tile::THREADS, Prologue::SCALES>(batch, epilogue);
    }
};
