// Binds Hopper's tile loop to the fields of a spec that is a `Long`.
#pragma once
#include "long_tile.cuh"
#include "own_rows.cuh"

using OwnTiling = LongTiling<tile_rows, batch_slots, stage_count, reads_once>;

template <class Input, bool Mapped = false>
struct OwnProduct : LongProduct<OwnWeights<Input, OwnTiling>, Input, OwnTiling, Mapped> {
    static_assert(sizeof(typename OwnProduct::Shared) <= shared_bytes, "the spec and the tile agree");
};
