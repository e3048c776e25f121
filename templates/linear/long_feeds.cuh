// The ways in which Hopper's tile loop brings a tile's weights. All fill a stage alike.
//
// Each thread of the first warpgroup calls `start` for one step after another. EXPECTED bytes of a step come by the
// copy engine, whose one copy does the work of up to 16 in each thread, which take some 60 cycles each.
#pragma once
#include "mirgen/tma.cuh"
#include "staging.cuh"

// Every thread copies its own chunks.
template <class Weights>
struct Chunks {
    static constexpr int EXPECTED = 0;
    Weights weights;

    __device__ __forceinline__ void start(unsigned stage, int, mirgen::Mbarrier&) { weights.copy(stage); }
};

// Rows in place, by a tensor map of each part. With Stacked, a map has many matrices.
template <class Rows, bool Stacked>
struct MappedRows {
    static constexpr int PART_BYTES = 128 * Rows::EACH, EXPECTED = Rows::PARTS * PART_BYTES;
    const mirgen::TensorMap* maps[2];
    int matrix, first;

    __device__ __forceinline__ void start(unsigned stage, int column, mirgen::Mbarrier& arrived) const {
#pragma unroll
        for (int part = 0; threadIdx.x == 0 && part < Rows::PARTS; ++part) {
            if constexpr (Stacked) {
                mirgen::load_tile(staged + stage + part * PART_BYTES, *maps[part], arrived, matrix, first, column);
            } else {
                mirgen::load_tile(staged + stage + part * PART_BYTES, *maps[part], arrived, first, column);
            }
        }
    }
};

// Prepared lines with a record for each step, or none. A thread copies a line's codes, or its record.
template <class Weights, class Rows>
struct Units {
    static constexpr int LINES = Rows::PARTS * Rows::EACH / 16, CODES = Weights::TILE_CODES, RECORD = Weights::TILE_RECORDS;
    static constexpr int EXPECTED = LINES * (CODES + RECORD), SPACING = 128 / LINES / (RECORD ? 2 : 1);
    const char* source;
    unsigned target, bytes;

    __device__ __forceinline__ Units(const Rows& rows, int columns) {
        const unsigned line = threadIdx.x / SPACING % LINES, is_record = threadIdx.x / SPACING / LINES;
        source = Weights::line_of(rows.from(16 * line)) + is_record * Line<Weights>::records(columns);
        bytes = is_record ? RECORD : CODES;
        target = is_record * LINES * CODES + line * bytes;
    }

    __device__ __forceinline__ void start(unsigned stage, int, mirgen::Mbarrier& arrived) {
        if (threadIdx.x % SPACING == 0) mirgen::copy_bulk(staged + stage + target, source, bytes, arrived);
        source += bytes;
    }
};
