// Binds Hopper's tile loop to the fields of a spec that is a `Long`.
#pragma once
#include "long_tile.cuh"
#include "own_rows.cuh"

using OwnTiling = LongTiling<tile_rows, batch_slots, stage_count, reads_once>;

template <class Input, bool Mapped = false>
struct OwnProduct : LongProduct<OwnWeights<Input, OwnTiling>, Input, OwnTiling, Mapped> {
    static_assert(sizeof(typename OwnProduct::Shared) <= shared_bytes, "the spec and the tile agree");
};

template <class Input, bool Stacked>
__device__ __forceinline__ auto own_feed(const OwnRows& rows, int columns, const mirgen::TensorMap& map, const mirgen::TensorMap& second, int matrix = 0) {
    using Weights = OwnWeights<Input, OwnTiling>;
    if constexpr (maps_weights) {
        return MappedRows<OwnRows, Stacked>{ {&map, &second}, matrix, rows.parts[0].first};
    } else if constexpr (copies_units) {
        return Units<Weights, OwnRows>(rows, columns);
    } else {
        return Chunks<Weights>{Weights(rows, columns)};
    }
}
