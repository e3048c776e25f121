// Binds the tile loop to the fields of a spec that is a `Tiled`.
#pragma once
#include "chosen_format.cuh"
#include "epilogues.cuh"
#include "gates.cuh"
#include "tile.cuh"

using OwnTiling = Tiling<tile_rows, batch_slots, warp_tiles, slot_warps, split_warps, step_units, stage_count, reads_once>;
using OwnRows = TileRows<tile_rows, pairing == Pairing::separate>;

template <class Input, bool Steady, bool Sparse>
struct OwnProduct : Product<typename StagingOf<weight_format, Input, OwnTiling, OwnRows, weight_bits, record_columns, format_variant>::type,
                            Input, OwnTiling, Steady, Sparse, allows_early> {
    static_assert(OwnProduct::SHARED_BYTES == shared_bytes, "the spec and the tile agree");
};

// Neighbouring tokens.
template <class Input, int Slots>
struct TokenBatch {
    const Input* input;
    long long stride, first;
    int count;

    __device__ __forceinline__ TokenBatch(const Input* input, long long stride, long long tokens)
        : input(input), stride(stride), first(1ll * blockIdx.x * Slots), count(min(tokens - first, 1ll * Slots)) {}
    __device__ __forceinline__ long long input_row(int slot) const { return first + slot; }
    __device__ __forceinline__ long long output_row(int slot) const { return first + slot; }
};

__device__ __forceinline__ MatrixRows rows_of(const unsigned short* matrix, long long stride, int first, int end, const unsigned short* bias) {
    return {reinterpret_cast<const char*>(matrix), 2 * stride, first, end, bias};
}

// The epilogue of a tile of a matrix of `rows`, or of a pair of them, whose results start at `output`.
template <Pairing Kind>
struct OwnEpilogue {
    template <class T>
    static __device__ __forceinline__ auto of(T* output, long long stride, int tile, int rows, Gate<activation> gate) {
        constexpr bool INTERLEAVED = Kind == Pairing::interleaved;
        const int first = tile * (OwnTiling::ROWS / 2);
        return StoreGated<T, Gate<activation>, INTERLEAVED>{ {output + first, stride, (INTERLEAVED ? rows / 2 : rows) - first}, gate};
    }
};

template <>
struct OwnEpilogue<Pairing::none> {
    template <class T>
    static __device__ __forceinline__ Store<T> of(T* output, long long stride, int tile, int rows, Gate<activation>) {
        return {output + tile * OwnTiling::ROWS, stride, rows - tile * OwnTiling::ROWS};
    }
};
