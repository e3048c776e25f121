// A tile's sums in shared memory, where its stages were, and the results that an epilogue gets from them.
#pragma once
#include "staging.cuh"

// All stages together have StageBytes. Each row's factor and bias, and each slot's factor, come after them.
template <class Weights, class Tile, int StageBytes>
struct TileSums {
    static constexpr int ROWS = Tile::ROWS, SLOTS = Tile::SLOTS, PITCH = ROWS + 4, SUM_BYTES = 4 * Tile::SPLIT * SLOTS * PITCH;
    static constexpr int WORK_BYTES = StageBytes > SUM_BYTES ? StageBytes : SUM_BYTES;
    static constexpr int SHARED_BYTES = WORK_BYTES + 4 * (2 * ROWS + SLOTS);

    static __device__ __forceinline__ float* factors() { return reinterpret_cast<float*>(staged + WORK_BYTES); }
    static __device__ __forceinline__ float* biases() { return factors() + ROWS; }
    static __device__ __forceinline__ float* slot_factors() { return biases() + ROWS; }

    // Shares the rows among the threads that copy.
    template <class Rows, class Visit>
    static __device__ __forceinline__ void for_each_row(const Rows& rows, Visit visit) {
#pragma unroll
        for (int first = 0; first < ROWS; first += Tile::THREADS) {
            if (first + threadIdx.x < ROWS) visit(first + threadIdx.x, rows.clamped(first + threadIdx.x));
        }
    }

    // Stores a lane's sum number `index`, of its warp's 16 rows from `row` on and 8 slots from `slot` on.
    static __device__ __forceinline__ void leave(float sum, int index, int row, int slot) {
        slot += threadIdx.x % 4 * 2 + index % 2;
        if (SLOTS >= 8 || slot < SLOTS) reinterpret_cast<float*>(staged)[(Tile::share() * SLOTS + slot) * PITCH + (row + lane_row() + index / 2 * 8)] = sum;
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

    // The block's Threads give the epilogue WIDTH of the tile's FEATURES results of one slot at a time.
    template <int Threads, bool SlotFactors, class Batch, class Epilogue>
    static __device__ __forceinline__ void finish(const Batch& batch, const Epilogue& epilogue) {
        constexpr int FEATURES = ROWS / Epilogue::ROWS_EACH, WIDTH = SLOTS * FEATURES >= 8 * Threads ? 8 : SLOTS * FEATURES > Threads ? 2 : 1;
        for (int i = threadIdx.x; i < batch.count * (FEATURES / WIDTH); i += Threads) {
            const int slot = i / (FEATURES / WIDTH), feature = i % (FEATURES / WIDTH) * WIDTH;
            epilogue.template finish<WIDTH, FEATURES>(batch.output_row(slot), feature, [&](auto& values, int row) { total<SlotFactors>(values, slot, row); });
        }
    }
};
