// bf16 weights in 12 bits, with no bit lost.
//
// A weight keeps its low byte and its sign. The other seven bits of its high byte are one of eight values from
// its row's base on. Low bytes are laid out as 8-bit codes are, and a unit's 512 bytes of nibbles as its record.
// A line ends with a base for each row, and then its exceptions in order, filled up with NO_EXCEPTION.
#pragma once
#include "staging.cuh"

struct PackedCodes : PlainCodes<8> {
    static constexpr int RECORD_BYTES = 512, BASES = 16;

    // An exception is coded as the base. Its entry has the unit, the lane, the place among the lane's 32 high
    // bytes, and the bits of that byte to flip.
    static constexpr unsigned NO_EXCEPTION = ~0u;
    static __device__ __forceinline__ unsigned entry(unsigned unit, unsigned lane, unsigned place, unsigned flips) { return unit << 17 | lane << 12 | place << 7 | flips; }
    static __device__ __forceinline__ unsigned unit_of(unsigned entry) { return entry >> 17; }

    static __device__ __forceinline__ void mend(unsigned (&highs)[8], unsigned entry) {
        const unsigned flips = (entry >> 12) % 32 == threadIdx.x % 32 ? (entry & 0x7F) << (entry >> 4 & 24) : 0;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            if ((entry & 7 << 9) == i << 9) highs[i] ^= flips;
        }
    }

    // Word i of a lane's bytes is of operands 2i and 2i + 1. A word of nibbles serves two: the first with the bits
    // 0x87 of each byte, and the second with those that a turn by four bits brings there.
    static __device__ __forceinline__ unsigned turned(unsigned word, int i) { return i % 2 ? __funnelshift_l(word, word, 4) : word; }
    static __device__ __forceinline__ unsigned turned_back(unsigned word, int i) { return i % 2 ? __funnelshift_r(word, word, 4) : word; }
};

// A warp has 32 exceptions of each of its lines at a time, one in each lane, and mends the operands as it decodes them.
template <class Input, class Tile, class Rows>
struct PackedRows : Prepared<PackedCodes, Input, Tile, Rows> {
    using Base = Prepared<PackedCodes, Input, Tile, Rows>;
    using Codes = PackedCodes;
    using Weight = Bf16;
    static constexpr int TILES = Tile::WARP_TILES;
    const char* ends[TILES];
    unsigned bases[TILES][2], entries[TILES], first_unit = Tile::first_unit();
    int places[TILES], room;

    __device__ __forceinline__ PackedRows(const Rows& rows, int columns) : Base(rows, columns), room(rows.parts[0].stride - Line<Codes>::factors(columns)) {
        this->own_records += threadIdx.x % 32 * 16;
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile) {
            ends[tile] = Base::line_of(rows.from(16 * (Tile::first_tile() + tile))) + Line<Codes>::factors(columns);
            for (int i = 0; i < 2; ++i) bases[tile][i] = mirgen::load<unsigned char>(ends[tile] + lane_row() + 8 * i);
            places[tile] = Codes::BASES + threadIdx.x % 32 * 4;
            take_entries(tile);
        }
    }

    __device__ __forceinline__ void take_entries(int tile) {
        entries[tile] = places[tile] < room ? mirgen::load<unsigned>(ends[tile] + places[tile]) : Codes::NO_EXCEPTION;
        places[tile] += 128;
        if (places[tile] < room && threadIdx.x % 8 == 7) mirgen::prefetch_to_l2(ends[tile] + places[tile]);
    }

    // Call it for every unit and tile in turn.
    __device__ __forceinline__ void load(Unit& unit, unsigned stage, int tile, int index) {
        unsigned lows[8], highs[8];
        Codes::load(lows, staged + (stage + this->own_codes) + (tile * Base::TILE_CODES + index * Base::UNIT_BYTES));
        const auto nibbles = mirgen::load<mirgen::Vec<unsigned>>(staged + (stage + this->own_records) + (tile * Base::TILE_RECORDS + index * Codes::RECORD_BYTES));
        const unsigned own = first_unit + index, added = __byte_perm(bases[tile][0], bases[tile][1], 0x4400);
#pragma unroll
        for (int i = 0; i < 8; ++i) highs[i] = (Codes::turned_back(nibbles[i / 2], i) & 0x87878787) + added;
        // The last lane also tells when the entries are used up.
        if (__any_sync(~0u, Codes::unit_of(entries[tile]) == own || (threadIdx.x % 32 == 31 && Codes::unit_of(entries[tile]) < own))) {
            for (;; take_entries(tile)) {
                for (unsigned left = __ballot_sync(~0u, Codes::unit_of(entries[tile]) == own); left; left &= left - 1) {
                    Codes::mend(highs, __shfl_sync(~0u, entries[tile], __ffs(left) - 1));
                }
                if (__any_sync(~0u, Codes::unit_of(entries[tile]) > own)) break;
            }
        }
#pragma unroll
        for (int i = 0; i < 16; ++i) unit.operands[i / 4][i % 4] = __byte_perm(lows[i / 2], highs[i / 2], i % 2 ? 0x7362 : 0x5140);
        if (tile == TILES - 1 && index == Tile::UNITS - 1) first_unit += Tile::DEPTH / 64;
    }
};
