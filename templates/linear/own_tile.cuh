// Binds the tile loop to the fields of a spec that is a `Tiled`.
#pragma once
#include "own_rows.cuh"
#include "tile.cuh"

using OwnTiling = Tiling<tile_rows, batch_slots, warp_tiles, slot_warps, split_warps, step_units, stage_count, reads_once>;

template <class Input, bool Steady, bool Sparse>
struct OwnProduct : Product<OwnWeights<Input, OwnTiling>, Input, OwnTiling, Steady, Sparse, allows_early> {
    static_assert(OwnProduct::SHARED_BYTES == shared_bytes, "the spec and the tile agree");
};
