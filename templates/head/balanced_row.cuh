// A weight row or a token, spread over a block, and the rotation that both go through at 4 bits.
#pragma once
#include "head_tile.cuh"
#include "mirgen/reduce.cuh"

// Added to every norm, it covers all that f32 loses to underflow.
constexpr float NORM_FLOOR = 0x1p-50f;

template <int Columns, int Threads, int Rounds>
struct BalancedRow {
    static constexpr int OWN = (Columns / 8 + Threads - 1) / Threads;
    float item[OWN][8];

    // The first of this thread's i-th eight columns. Past the row's end, its values are zeros.
    static __device__ __forceinline__ int own_column(int i) { return 8 * (i * Threads + threadIdx.x); }

    static __device__ __forceinline__ void load_floats(const float* row, int column, float (&values)[8], float otherwise) {
        using Four = mirgen::Vec<float>;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const Four four = column < Columns ? mirgen::load<Four>(row + column + 4 * half)
                                               : Four{ {otherwise, otherwise, otherwise, otherwise} };
#pragma unroll
            for (int j = 0; j < 4; ++j) values[4 * half + j] = four[j];
        }
    }

    // The sum of `term(i, j)` over the row, for every thread.
    template <class Term>
    static __device__ __forceinline__ float sum(Term term) {
        float total = 0.0f;
#pragma unroll
        for (int i = 0; i < 8 * OWN; ++i) total += own_column(i / 8) < Columns ? term(i / 8, i % 8) : 0.0f;
        return mirgen::block_reduce<Threads>(total, [](float a, float b) { return a + b; });
    }

    __device__ __forceinline__ float largest() const {
        float largest = 0.0f;
#pragma unroll
        for (int i = 0; i < 8 * OWN; ++i) largest = fmaxf(largest, fabsf(item[i / 8][i % 8]));
        return mirgen::block_reduce<Threads>(largest, [](float a, float b) { return fmaxf(a, b); });
    }

    // Each round gathers the columns in a random order, with random signs, and then takes each 64
    // through the Hadamard transform: three stages in a lane, and three across eight lanes.
    __device__ __forceinline__ void rotate(const unsigned short* rotation) {
        extern __shared__ __align__(16) float staged[];
        using Sources = mirgen::Vec<unsigned short>;
#pragma unroll
        for (int round = 0; round < Rounds; ++round) {
            Sources sources[OWN] = {};
            if (round) __syncthreads();
#pragma unroll
            for (int i = 0; i < OWN; ++i) {
                if (own_column(i) >= Columns) continue;
                sources[i] = mirgen::load<Sources>(rotation + round * Columns + own_column(i));
                mirgen::store(staged + own_column(i), float4{item[i][0], item[i][1], item[i][2], item[i][3]});
                mirgen::store(staged + own_column(i) + 4, float4{item[i][4], item[i][5], item[i][6], item[i][7]});
            }
            __syncthreads();
#pragma unroll
            for (int i = 0; i < OWN; ++i) {
                float (&v)[8] = item[i];
#pragma unroll
                for (int j = 0; j < 8; ++j) {
                    const float factor = sources[i][j] >> 15 ? -0.125f : 0.125f;
                    v[j] = own_column(i) < Columns ? factor * staged[min(sources[i][j] & 0x7FFF, Columns - 1)] : 0.0f;
                }
#pragma unroll
                for (int step = 1; step < 8; step *= 2) {
#pragma unroll
                    for (int j = 0; j < 8; ++j) {
                        if (j & step) continue;
                        const float a = v[j], b = v[j + step];
                        v[j] = a + b;
                        v[j + step] = a - b;
                    }
#pragma unroll
                    for (int j = 0; j < 8; j += 2) {
                        // In pairs, which halves the emulator's work and costs a GPU nothing.
                        const float2 other = mirgen::bit_cast<float2>(
                            __shfl_xor_sync(~0u, mirgen::bit_cast<unsigned long long>(float2{v[j], v[j + 1]}), step));
                        v[j] = other.x + (threadIdx.x & step ? -v[j] : v[j]);
                        v[j + 1] = other.y + (threadIdx.x & step ? -v[j + 1] : v[j + 1]);
                    }
                }
            }
        }
    }
};

__device__ __forceinline__ float square(float value) { return value * value; }
