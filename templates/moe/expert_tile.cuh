// How a block multiplies ROWS weight rows of one expert by a batch of slots.
//
// Weights and activations stream through STAGES buffers of shared memory, DEPTH columns at a time.
// The weights are the mma's 16-row operand, so a batch costs tensor-core time in steps of 8 slots, and
// a transposed matrix differs only in how it is copied and in the ldmatrix that reads it.
#pragma once
#include "mirgen/memory.cuh"
#include "mirgen/mma.cuh"
#include "mirgen/pipeline.cuh"

using Bf16 = __nv_bfloat16;
using Eight = mirgen::Vec<Bf16>;

constexpr int ROWS = tile_rows, DEPTH = tile_depth, STAGES = stages, THREADS = 2 * ROWS;
constexpr int SLOTS = batch_slots < 8 ? 8 : batch_slots;
// For a wide batch, two warps share 32 rows and take turns at its groups of 8 slots. For a narrow
// one, a warp has 16 rows to itself.
constexpr int SHARERS = SLOTS > 16 ? 2 : 1, GROUPS = SLOTS / 8 / SHARERS;
// The results end up in shared memory, a slot's on each line of this many.
constexpr int RESULT_PITCH = ROWS + 8;
static_assert(SLOTS * RESULT_PITCH <= STAGES * (ROWS + SLOTS) * DEPTH, "the results reuse the stages");

// The slots of one expert that a block works on. There are none if `count` is 0.
struct Batch {
    long long expert;
    int count;
    const unsigned* slots;
    unsigned only_slot;

    __device__ __forceinline__ long long slot(int index) const { return grouped ? slots[index] : only_slot; }
};

// Half of a tile's rows: those from `first` up to `end` of one expert's matrix. `bias` may be null.
struct HalfTile {
    const Bf16 *matrix, *bias;
    int first, end;
};

// A stage is the weights, then the activations. Offsets into the stages are in bytes.
constexpr unsigned ACTIVATIONS = 2 * ROWS * DEPTH, STAGE = 2 * (ROWS + SLOTS) * DEPTH;
extern __shared__ __align__(256) char staged[];
__device__ __forceinline__ Bf16* results() { return reinterpret_cast<Bf16*>(staged); }

// Where a 16-byte chunk of a line is. The exclusive or spreads ldmatrix's 8 lines over the banks. A
// thread works this out once: eight lines on is a constant further, and other chunks are an exclusive
// or away.
template <int Pitch>
__device__ __forceinline__ unsigned swizzled(unsigned line, unsigned chunk) {
    return 2 * line * Pitch + 16 * (chunk ^ line % 8);
}

// This thread's part in copying the weights, one step after another.
template <bool Transposed, int MatrixRows, int Columns>
struct WeightCopier {
    static constexpr int PITCH = Transposed ? ROWS : DEPTH, CHUNKS = PITCH / 8, LINES = THREADS / CHUNKS;
    static constexpr int COPIES = DEPTH / 16, HALVES = Transposed ? 1 : 2;
    const Bf16* sources[HALVES];
    int rows_left[HALVES], columns_left;
    unsigned target;

    __device__ __forceinline__ explicit WeightCopier(const HalfTile (&halves)[2]) {
        const int chunk = threadIdx.x % CHUNKS, line = threadIdx.x / CHUNKS;
        const int column = Transposed ? line : 8 * chunk;
#pragma unroll
        for (int h = 0; h < HALVES; ++h) {
            const HalfTile half = (Transposed ? chunk >= CHUNKS / 2 : h) ? halves[1] : halves[0];
            const long long row = half.first + (Transposed ? chunk % (CHUNKS / 2) * 8 : line);
            sources[h] = half.matrix + (Transposed ? 1ll * column * MatrixRows + row : row * Columns + column);
            rows_left[h] = half.end - row;
        }
        columns_left = Columns - column;
        target = swizzled<PITCH>(line, chunk);
    }

    __device__ __forceinline__ void copy(unsigned stage) {
#pragma unroll
        for (int i = 0; i < COPIES; ++i) {
            const int h = i / (COPIES / HALVES), line = i % (COPIES / HALVES) * LINES;
            const bool inside = (Transposed ? 0 : line) < rows_left[h] &&
                                (Columns % DEPTH == 0 || (Transposed ? line : 0) < columns_left);
            mirgen::copy_async(staged + (stage + target) + 2 * i * LINES * PITCH,
                               sources[h] + 1ll * line * (Transposed ? MatrixRows : Columns), inside);
        }
#pragma unroll
        for (int h = 0; h < HALVES; ++h) sources[h] += 1ll * DEPTH * (Transposed ? MatrixRows : 1);
        columns_left -= DEPTH;
    }
};

// This thread's part in copying a batch's activations, one step after another.
template <int Columns, int Slots, bool Aligned>
struct ActivationCopier {
    static constexpr int CHUNKS = DEPTH / 8, LINES = THREADS / CHUNKS, COPIES = (Slots + LINES - 1) / LINES;
    const Bf16* sources[COPIES];
    int slots_left, columns_left;
    unsigned target;

    template <class RowOf>
    __device__ __forceinline__ ActivationCopier(const Batch& batch, RowOf row_of) {
        const int chunk = threadIdx.x % CHUNKS, line = threadIdx.x / CHUNKS;
        slots_left = batch.count - line;
#pragma unroll
        for (int i = 0; i < COPIES; ++i) {
            sources[i] = row_of(i * LINES < slots_left ? batch.slot(line + i * LINES) : 0) + 8 * chunk;
        }
        columns_left = Columns - 8 * chunk;
        target = ACTIVATIONS + swizzled<DEPTH>(line, chunk);
    }

    __device__ __forceinline__ void copy(unsigned stage) {
        const bool inside = Columns % DEPTH == 0 || columns_left > 0;
#pragma unroll
        for (int i = 0; i < COPIES; ++i) {
            Bf16* chunk = reinterpret_cast<Bf16*>(staged + (stage + target)) + i * LINES * DEPTH;
            if (i * LINES < slots_left && Aligned) {
                mirgen::copy_async(chunk, sources[i], inside);
            } else if (i * LINES < slots_left) {
#pragma unroll 1
                for (int j = 0; j < 8; ++j) chunk[j] = inside ? sources[i][j] : Bf16(0.0f);
            }
            sources[i] += DEPTH;
        }
        columns_left -= DEPTH;
    }
};

__device__ __forceinline__ int warp_row() { return threadIdx.x / 32 / SHARERS * 16 * SHARERS; }
__device__ __forceinline__ int warp_slot(int group) { return (group * SHARERS + threadIdx.x / 32 % SHARERS) * 8; }

// Adds one stage's products. `weights` and `activations` are where this lane's first ldmatrix rows are.
template <bool Transposed, int Groups>
__device__ __forceinline__ void multiply_stage(
    float (&sums)[SHARERS][Groups][4], unsigned weights, unsigned activations) {
#pragma unroll
    for (int k = 0; k < DEPTH; k += 32) {
        const auto load_slots = [&](int group) {
            return mirgen::load_matrices(staged + (activations ^ 2 * k) + 16 * SHARERS * DEPTH * group);
        };
        uint4 a[2 * SHARERS], next = load_slots(0);
#pragma unroll
        for (int i = 0; i < 2 * SHARERS; ++i) {
            const int column = k + 16 * (i / SHARERS), row = 16 * (i % SHARERS);
            a[i] = mirgen::load_matrices<Transposed>(
                Transposed ? staged + (weights ^ 2 * row) + 2 * column * ROWS
                           : staged + (weights ^ 2 * column) + 2 * row * DEPTH);
        }
#pragma unroll
        for (int n = 0; n < Groups; ++n) {
            const uint4 b = next;
            if (n + 1 < Groups) next = load_slots(n + 1);
#pragma unroll
            for (int i = 0; i < 2 * SHARERS; ++i) {
                const bool first = i < SHARERS;
                mirgen::mma_bf16(sums[i % SHARERS][n], a[i].x, a[i].y, a[i].z, a[i].w,
                                 first ? b.x : b.z, first ? b.y : b.w);
            }
        }
    }
}

// Leaves the products plus biases, rounded to bf16, in `results()`, for Groups groups of slots a warp.
template <bool Transposed, int MatrixRows, int Columns, int Groups, bool Aligned, class RowOf>
__device__ __forceinline__ void multiply_groups(const HalfTile (&halves)[2], const Batch& batch, RowOf row_of) {
    constexpr int STEPS = (Columns + DEPTH - 1) / DEPTH;
    WeightCopier<Transposed, MatrixRows, Columns> weights(halves);
#pragma unroll
    for (int step = 0; step < STAGES - 1 && step < STEPS; ++step) weights.copy(step * STAGE);
    ActivationCopier<Columns, 8 * SHARERS * Groups, Aligned> activations(batch, row_of);

    const int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
    mirgen::Vec<Bf16, 2 * SHARERS> biases = {};
#pragma unroll
    for (int i = 0; i < 2 * SHARERS; ++i) {
        const HalfTile half = warp_row() < ROWS / 2 ? halves[0] : halves[1];
        const int row = half.first + warp_row() % (ROWS / 2) + 8 * i + g;
        if (half.bias && row < half.end) biases[i] = half.bias[row];
    }
    const unsigned own_weights = Transposed ? swizzled<ROWS>(lane / 16 * 8 + lane % 8, warp_row() / 8 + lane / 8 % 2)
                                            : swizzled<DEPTH>(warp_row() + lane % 16, lane / 16);
    const unsigned own_slots = ACTIVATIONS + swizzled<DEPTH>(warp_slot(0) + lane % 8, lane / 8);

    mirgen::wait_for_previous_kernel();
#pragma unroll
    for (int step = 0; step < STAGES - 1; ++step) {
        if (step < STEPS) activations.copy(step * STAGE);
        mirgen::commit_copies();
    }

    float sums[SHARERS][Groups][4] = {};
    unsigned read = 0, write = (STAGES - 1) * STAGE;
#pragma unroll 1
    for (int step = 0; step < STEPS; ++step) {
        // At the last loads. The next kernel's first ones then fill the gap that this one's end leaves.
        if (step == max(STEPS - STAGES, 0)) mirgen::allow_next_kernel();
        mirgen::wait_for_copies<STAGES - 2>();
        __syncthreads();
        if (step + STAGES - 1 < STEPS) {
            weights.copy(write);
            activations.copy(write);
        }
        mirgen::commit_copies();
        multiply_stage<Transposed>(sums, read + own_weights, read + own_slots);
        write = read;
        read = read + STAGE < STAGES * STAGE ? read + STAGE : 0;
    }

    __syncthreads();
#pragma unroll
    for (int n = 0; n < Groups; ++n) {
#pragma unroll
        for (int i = 0; i < 4 * SHARERS; ++i) {
            const int slot = warp_slot(n) + 2 * t + i % 2, row = warp_row() + i / 2 * 8 + g;
            results()[slot * RESULT_PITCH + row] = Bf16(sums[i / 4][n][i % 4] + float(biases[i / 2]));
        }
    }
    __syncthreads();
}

// Runs the version that is just wide enough for the batch. `row_of(slot)` gives a slot's activations.
// The first weights are on their way before it waits for the previous kernel.
template <bool Transposed, int MatrixRows, int Columns, int Groups = GROUPS, class RowOf>
__device__ __forceinline__ void multiply_tile(
    const HalfTile (&halves)[2], const Batch& batch, bool aligned, RowOf row_of) {
    if (Groups == GROUPS && !aligned) {
        multiply_groups<Transposed, MatrixRows, Columns, GROUPS, false>(halves, batch, row_of);
    } else if (Groups == 1 || batch.count > 8 * SHARERS * (Groups - 1)) {
        multiply_groups<Transposed, MatrixRows, Columns, Groups, true>(halves, batch, row_of);
    } else if (Groups > 1) {
        multiply_tile<Transposed, MatrixRows, Columns, (Groups > 1 ? Groups - 1 : 1)>(halves, batch, true, row_of);
    }
}
