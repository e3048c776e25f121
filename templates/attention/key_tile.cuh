// A warp attends to 16 keys at a time, for up to eight heads. Keys and values go straight into registers.
//
// The keys, and then the values' dimensions, are the mma's 16 rows, so few heads waste little. A sum does not
// care for the order of its terms, so a lane takes whole runs of eight dimensions.
#pragma once
#include "linear/operands.cuh"
#include "pages.cuh"

template <class T, int Dim, int Padded>
struct KeyTile {
    static constexpr int KEY_RUNS = Padded / 32, VALUE_RUNS = Padded / 64;
    uint4 keys[2][KEY_RUNS], values[4][VALUE_RUNS];

    // For the lane's heads, 2t and 2t + 1. `sums[4 * run + i]` are of dimensions 2i and 2i + 1 of a run of values.
    float sums[4 * VALUE_RUNS][4] = {}, tops[2] = {NO_SCORE, NO_SCORE}, totals[2] = {};

    static __device__ __forceinline__ int g() { return threadIdx.x % 32 / 4; }
    static __device__ __forceinline__ int t() { return threadIdx.x % 4; }
    static __device__ __forceinline__ int key_row(int i) { return g() + 8 * i; }
    static __device__ __forceinline__ int value_row(int i) { return 2 * t() + i % 2 + i / 2 * 8; }
    static __device__ __forceinline__ int key_dim(int run) { return 32 * run + 8 * t(); }
    static __device__ __forceinline__ int value_dim(int run) { return 64 * run + 8 * g(); }
    static __device__ __forceinline__ bool exists(int dim) { return Dim == Padded || dim < Dim; }

    // `fill(run, row, dim)` sets a run of eight from that row of the tile, or leaves it alone.
    template <class Fill>
    __device__ __forceinline__ void fill_keys(Fill fill) {
#pragma unroll
        for (int i = 0; i < 2 * KEY_RUNS; ++i) fill(keys[i / KEY_RUNS][i % KEY_RUNS], key_row(i / KEY_RUNS), key_dim(i % KEY_RUNS));
    }

    template <class Fill>
    __device__ __forceinline__ void fill_values(Fill fill) {
#pragma unroll
        for (int i = 0; i < 4 * VALUE_RUNS; ++i) fill(values[i / VALUE_RUNS][i % VALUE_RUNS], value_row(i / VALUE_RUNS), value_dim(i % VALUE_RUNS));
    }

    // `queries` has a row for each head, with zeros past Dim.
    template <int Pitch>
    __device__ __forceinline__ void score(float (&scores)[4], const T (&queries)[8][Pitch]) const {
        float halves[2][4] = {};
#pragma unroll
        for (int run = 0; run < KEY_RUNS; ++run) {
            const uint4 query = mirgen::load<uint4>(&queries[g()][key_dim(run)]), low = keys[0][run], high = keys[1][run];
            multiply<T, T>(halves[0], {low.x, high.x, low.y, high.y}, query.x, query.y);
            multiply<T, T>(halves[1], {low.z, high.z, low.w, high.w}, query.z, query.w);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) scores[i] = halves[0][i] + halves[1][i];
    }

    // Takes in the tile's rows from `begin` up to `end`.
    __device__ __forceinline__ void add(float (&scores)[4], float scale, int begin, int end) {
#pragma unroll
        for (int i = 0; i < 4; ++i) scores[i] = begin <= key_row(i / 2) && key_row(i / 2) < end ? scores[i] * scale : minus_infinity();
#pragma unroll
        for (int head = 0; head < 2; ++head) {
            float top = fmaxf(tops[head], fmaxf(scores[head], scores[head + 2]));
#pragma unroll
            for (int step = 4; step < 32; step *= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
            const float shrink = power_of_two(tops[head] - top);
            scores[head] = power_of_two(scores[head] - top);
            scores[head + 2] = power_of_two(scores[head + 2] - top);
            tops[head] = top;
            totals[head] = totals[head] * shrink + (scores[head] + scores[head + 2]);
#pragma unroll
            for (auto& sum : sums) sum[head] *= shrink, sum[head + 2] *= shrink;
        }
        const unsigned b0 = transposed(pair_of<T>(scores[0], scores[1])), b1 = transposed(pair_of<T>(scores[2], scores[3]));
#pragma unroll
        for (int i = 0; i < 4 * VALUE_RUNS; ++i) {
            const auto word = [&](int row) { return mirgen::bit_cast<mirgen::Vec<unsigned>>(values[row][i / 4])[i % 4]; };
            const unsigned a[4] = {__byte_perm(word(0), word(1), 0x5410), __byte_perm(word(0), word(1), 0x7632),
                                   __byte_perm(word(2), word(3), 0x5410), __byte_perm(word(2), word(3), 0x7632)};
            multiply<T, T>(sums[i], a, b0, b1);
        }
    }

    // Of an 8 by 8 matrix, from elements 2t and 2t + 1 of row g to those of column g.
    static __device__ __forceinline__ unsigned transposed(unsigned pair) {
        const unsigned first = __shfl_sync(~0u, pair, 8 * t() + g() / 2), second = __shfl_sync(~0u, pair, 8 * t() + 4 + g() / 2);
        return __byte_perm(first, second, g() % 2 ? 0x7632 : 0x5410);
    }

    // Writes a part for each of the first heads: the weighted values, the largest score and the total weight.
    template <int Heads>
    __device__ __forceinline__ void leave(float (&parts)[Heads][Dim + 4]) {
#pragma unroll
        for (int head = 0; head < 2; ++head) {
#pragma unroll
            for (int step = 4; step < 32; step *= 2) totals[head] += __shfl_xor_sync(~0u, totals[head], step);
            if (2 * t() + head >= Heads) continue;
            float* part = parts[2 * t() + head];
#pragma unroll
            for (int i = 0; i < 4 * VALUE_RUNS; i += 2) {
                const float4 four = {sums[i][head], sums[i][head + 2], sums[i + 1][head], sums[i + 1][head + 2]};
                if (exists(value_dim(i / 4))) mirgen::store(part + value_dim(i / 4) + i % 4 * 2, four);
            }
            if (g() == 0) mirgen::store(part + Dim, float2{tops[head], totals[head]});
        }
    }
};
