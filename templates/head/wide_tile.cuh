// How a block takes a tile of rows and up to 64 tokens through stages of shared memory.
#pragma once
#include "linear/staging.cuh"

// Four words as an mma's first operand, which takes neighbouring registers. If they are only moved there, NVIDIA's
// assembler moves them again for every mma. So they get there by an exclusive or with a `zero` that it cannot know.
__device__ __forceinline__ uint4 as_operand(unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned zero) {
    return {a0 ^ zero, a1 ^ zero, a2 ^ zero, a3 ^ zero};
}

template <int Tokens, int RowWarps, int TokenWarps, int WarpTiles, int Stages, int StageBytes>
struct WideTile {
    static constexpr int TOKENS = Tokens, TILES = WarpTiles, GROUPS = Tokens / 8 / TokenWarps, STAGES = Stages, BYTES = StageBytes;
    static constexpr int ROWS = 16 * WarpTiles * RowWarps, THREADS = 32 * RowWarps * TokenWarps;

    // This warp's first 16 rows, and its first 8 tokens.
    static __device__ __forceinline__ int first_tile() { return threadIdx.x / 32 / TokenWarps * TILES; }
    static __device__ __forceinline__ int first_group() { return threadIdx.x / 32 % TokenWarps * GROUPS; }

    // The row and the token of sum j of one mma.
    static __device__ __forceinline__ int row(int tile, int j) { return 16 * (first_tile() + tile) + threadIdx.x % 32 / 4 + j / 2 * 8; }
    static __device__ __forceinline__ int token(int group, int j) { return 8 * (first_group() + group) + threadIdx.x % 4 * 2 + j % 2; }

    // Calls `copy(index, stage)` for each of the first stages that there are, with a group of copies for all.
    template <class Copy>
    static __device__ __forceinline__ void start(int count, Copy copy) {
#pragma unroll 1
        for (int index = 0; index < Stages - 1; ++index) {
            if (index < count) copy(index, index * BYTES);
            mirgen::commit_copies();
        }
    }

    // After `start`, calls `multiply(index, stage)` for each stage, once it has arrived, and `copy` for the rest.
    template <class Copy, class Multiply>
    static __device__ __forceinline__ void run(int count, Copy copy, Multiply multiply) {
        unsigned read = 0, write = (Stages - 1) * BYTES;
#pragma unroll 1
        for (int index = 0; index < count; ++index) {
            mirgen::wait_for_copies<Stages - 2>();
            __syncthreads();
            if (index + Stages - 1 < count) copy(index + Stages - 1, write);
            mirgen::commit_copies();
            multiply(index, read);
            write = read;
            read = read + BYTES < Stages * BYTES ? read + BYTES : 0;
        }
    }
};
