// Binds a tile's rows and its epilogue to the fields of a spec that is a `Product`.
#pragma once
#include "chosen_format.cuh"
#include "epilogues.cuh"
#include "gates.cuh"

using OwnRows = TileRows<tile_rows, pairing == Pairing::separate>;

template <class Input, class Tile>
using OwnWeights = typename StagingOf<weight_format, Input, Tile, OwnRows, weight_bits, record_columns, format_variant>::type;

// Neighbouring tokens.
template <class Input, int Slots>
struct TokenBatch {
    const Input* input;
    long long stride, first;
    int count;

    __device__ __forceinline__ TokenBatch(const Input* input, long long stride, long long tokens, unsigned index = blockIdx.x)
        : input(input), stride(stride), first(1ll * index * Slots), count(min(tokens - first, 1ll * Slots)) {}
    __device__ __forceinline__ long long input_row(int slot) const { return first + slot; }
    __device__ __forceinline__ long long output_row(int slot) const { return first + slot; }
};

__device__ __forceinline__ MatrixRows rows_of(const unsigned short* matrix, long long stride, int first, int end, const unsigned short* bias) {
    return {reinterpret_cast<const char*>(matrix), 2 * stride, first, end, bias};
}

// The epilogue of a tile of a matrix, or of a pair of them, whose results start at `output`.
template <class T>
__device__ __forceinline__ auto own_epilogue(T* output, long long stride, const OwnRows& rows, Gate<activation> gate) {
    constexpr int ROWS_EACH = pairing == Pairing::interleaved ? 2 : 1;
    const int first = rows.parts[0].first / ROWS_EACH;
    const Store<T> store = {output + first, stride, rows.parts[0].end / ROWS_EACH - first};
    if constexpr (pairing == Pairing::none) {
        return store;
    } else {
        return StoreGated<T, Gate<activation>, ROWS_EACH == 2>{store, gate};
    }
}

// One of the tiles of up to three matrices, or of a pair. Its matrix's results start at `before`.
struct StackedTile {
    OwnRows rows;
    int before = 0;

    __device__ __forceinline__ StackedTile(MatrixRows own, const MatrixRows& second, const MatrixRows& third, int tile) {
        constexpr int EACH = OwnRows::EACH;
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            if (tile * EACH < own.end) break;
            tile -= (own.end + EACH - 1) / EACH;
            before += own.end;
            own = i ? third : second;
        }
        rows = { {own, second} };
        rows.parts[0].first = rows.parts[1].first = tile * EACH;
    }
};
