// What a tile does with its results. `finish` gets N of them, from `feature` on, for one row of the output,
// and reads the tile's rows by `total(values, row)`.
#pragma once
#include "operands.cuh"

// The part of an output that a tile has: `count` features from `start` on, in each row.
template <class T>
struct Store {
    static constexpr int ROWS_EACH = 1;
    T* start;
    long long stride;
    int count;

    template <int N>
    __device__ __forceinline__ void write(long long row, int feature, const float (&values)[N]) const {
        store_some(start + row * stride + feature, values, count - feature);
    }

    template <int N, int Features, class Total>
    __device__ __forceinline__ void finish(long long row, int feature, Total total) const {
        float values[N];
        total(values, feature);
        write(row, feature, values);
    }
};

// Gate rows are the tile's first half or, if Interleaved, its even ones. Both round to T before they meet.
template <class T, class Gate, bool Interleaved>
struct StoreGated {
    static constexpr int ROWS_EACH = 2;
    Store<T> output;
    Gate gate;

    template <int N, int Features, class Total>
    __device__ __forceinline__ void finish(long long row, int feature, Total total) const {
        float halves[2][N], values[N];
        total(halves[0], Interleaved ? 2 * feature : feature);
        total(halves[1], Interleaved ? 2 * feature + N : Features + feature);
#pragma unroll
        for (int i = 0; i < N; ++i) {
            const int first = Interleaved ? 2 * i : i, second = Interleaved ? 2 * i + 1 : N + i;
            values[i] = gate(float(T(halves[first / N][first % N])), float(T(halves[second / N][second % N])));
        }
        output.write(row, feature, values);
    }
};
