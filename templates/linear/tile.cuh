// How a block multiplies a tile of weight rows by a batch of slots: tokens, or their visits to one expert.
//
// Weights and inputs stream through the stages of shared memory. The weights are the mma's 16-row
// operand, so a batch costs tensor-core time in steps of 8 slots. The sums end up where the stages were.
#pragma once
#include "staging.cuh"

// With Steady, nothing ahead of this kernel writes the weights, so their copies start before the wait for
// it. Else they only go as far as L2. A batch's `count` is at least 1. If Sparse, it is often far below SLOTS.
// If Early, the next kernel may start as soon as the previous one has ended.
template <class Weights, class Input, class Tile, bool Steady, bool Sparse, bool Early>
struct Product {
    static constexpr int ROWS = Tile::ROWS, SLOTS = Tile::SLOTS, THREADS = Tile::THREADS, STAGES = Tile::STAGES;
    static constexpr int TILES = Tile::WARP_TILES, GROUPS = Tile::GROUPS, STAGE = Weights::BYTES + Inputs<Tile>::BYTES;
    static constexpr int PITCH = ROWS + 4, SUM_BYTES = 4 * Tile::SPLIT * SLOTS * PITCH;
    static constexpr int WORK_BYTES = STAGES * STAGE > SUM_BYTES ? STAGES * STAGE : SUM_BYTES;
    static constexpr int SHARED_BYTES = WORK_BYTES + 4 * (2 * ROWS + SLOTS);
    static constexpr int BUNDLE = Tile::BUNDLE;
    using Sums = float[TILES][GROUPS][4];

    static __device__ __forceinline__ float* factors() { return reinterpret_cast<float*>(staged + WORK_BYTES); }
    static __device__ __forceinline__ float* biases() { return factors() + ROWS; }
    static __device__ __forceinline__ float* slot_factors() { return biases() + ROWS; }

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
        for_each_row(rows, [&](int row, const MatrixRows& own) {
            if (Weights::ROW_FACTORS) factors()[row] = Weights::FACTOR * Weights::factor_of(own, columns);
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
        for_each_row(rows, [&](int row, const MatrixRows& own) { biases()[row] = own.bias ? number_at(own.bias, bias_kind, own.first) : 0.0f; });
        prologue(Tile{}, batch, slot_factors());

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
            const int slot = Tile::first_slot(n) + threadIdx.x % 4 * 2 + j % 2, row = 16 * (Tile::first_tile() + m) + lane_row() + j / 2 * 8;
            if (SLOTS >= 8 || slot < SLOTS) reinterpret_cast<float*>(staged)[(Tile::share() * SLOTS + slot) * PITCH + row] = sums[m][n][j];
        }
        __syncthreads();
    }

    template <class Rows, class Visit>
    static __device__ __forceinline__ void for_each_row(const Rows& rows, Visit visit) {
#pragma unroll
        for (int first = 0; first < ROWS; first += THREADS) {
            if (first + threadIdx.x < ROWS) visit(first + threadIdx.x, rows.clamped(first + threadIdx.x));
        }
    }

    // The results of N neighbouring rows for one slot, with their factors and biases.
    template <bool SlotFactors, int N>
    static __device__ __forceinline__ void total(float (&values)[N], int slot, int row) {
        constexpr int AT_ONCE = N < 4 ? N : 4;
        using Some = mirgen::Vec<float, AT_ONCE>;
        const float own = SlotFactors ? slot_factors()[slot] : 1.0f;
#pragma unroll
        for (int first = 0; first < N; first += AT_ONCE) {
            const float* sums = reinterpret_cast<const float*>(staged) + slot * PITCH + row + first;
            Some sum = mirgen::load<Some>(sums);
#pragma unroll
            for (int other = 1; other < Tile::SPLIT; ++other) {
                const Some more = mirgen::load<Some>(sums + other * SLOTS * PITCH);
#pragma unroll
                for (int i = 0; i < AT_ONCE; ++i) sum[i] += more[i];
            }
            const Some bias = mirgen::load<Some>(biases() + row + first);
            const Some factor = Weights::ROW_FACTORS ? mirgen::load<Some>(factors() + row + first) : Some{};
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i) {
                values[first + i] = __fmul_rn(sum[i], own * (Weights::ROW_FACTORS ? factor[i] : Weights::FACTOR)) + bias[i];
            }
        }
    }

    // Runs the tile. The epilogue then has WIDTH of the tile's FEATURES results of one slot at a time.
    template <class Rows, class Batch, class Prologue, class Epilogue>
    static __device__ __forceinline__ void run(
        const Rows& rows, int columns, int bias_kind, const Batch& batch, Prologue prologue, Epilogue epilogue) {
        constexpr int FEATURES = ROWS / Epilogue::ROWS_EACH, WIDTH = SLOTS * FEATURES >= 8 * THREADS ? 8 : SLOTS * FEATURES > THREADS ? 2 : 1;
        run(rows, columns, bias_kind, batch, prologue);
        for (int i = threadIdx.x; i < batch.count * (FEATURES / WIDTH); i += THREADS) {
            const int slot = i / (FEATURES / WIDTH), feature = i % (FEATURES / WIDTH) * WIDTH;
            epilogue.template finish<WIDTH, FEATURES>(batch.output_row(slot), feature, [&](auto& values, int row) {
                total<Prologue::SCALES>(values, slot, row);
            });
        }
    }
};
