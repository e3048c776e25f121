// bf16 weights in 12 bits, with no bit lost.
//
// A weight keeps its low byte and its sign. The other seven bits of its high byte are one of eight values from
// its row's base on. Low bytes are laid out as 8-bit codes are, and a unit's 512 bytes of nibbles as its record.
// A line ends with a base for each row, where each row's exceptions end, and the exceptions. Each of those is a
// column above a bf16, and has in its place a stand-in: its sign, on the least value that the row can code.
#pragma once
#include "staging.cuh"

struct PackedCodes : PlainCodes<8> {
    static constexpr int RECORD_BYTES = 512, ENDS = 16, EXCEPTIONS = 48;

    static __device__ __forceinline__ bool is_coded(unsigned weight, unsigned base) { return (weight >> 8 & 0x7F) - base < 8; }
    static __device__ __forceinline__ unsigned stand_in(unsigned weight, unsigned base) { return (weight & 0x8000) | base << 8; }

    // A word of nibbles serves one mma. Its first two operands take the bits 0x87 of each byte, and the others
    // those that a turn by four bits brings there.
    static __device__ __forceinline__ void place(unsigned (&lows)[8], unsigned (&nibbles)[4], int mma, int r, int half, unsigned weight, unsigned base) {
        const unsigned own = is_coded(weight, base) ? weight : stand_in(weight, base), shift = 8 * (r % 2 * 2 + half);
        const unsigned high = ((own >> 8) - base) << shift;
        lows[2 * mma + r / 2] |= (own & 0xFF) << shift;
        nibbles[mma] |= r < 2 ? high : __funnelshift_l(high, high, 4);
    }

    // `bases` has that of row g twice, and then that of row g + 8 twice.
    static __device__ __forceinline__ void decode(Unit& unit, const char* codes, const char* record, unsigned bases) {
        unsigned lows[8];
        load(lows, codes);
        const auto nibbles = mirgen::load<mirgen::Vec<unsigned>>(record);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const unsigned word = nibbles[i / 2], highs = ((i % 2 ? __funnelshift_r(word, word, 4) : word) & 0x87878787) + bases;
            unit.operands[i / 2][i % 2 * 2] = __byte_perm(lows[i], highs, 0x5140);
            unit.operands[i / 2][i % 2 * 2 + 1] = __byte_perm(lows[i], highs, 0x7362);
        }
    }
};

// Past the stages, shared memory holds the start of each line's end, so that most exceptions are at hand.
template <class Input, class Tile, class Rows>
struct PackedRows : Prepared<PackedCodes, Input, Tile, Rows> {
    using Base = Prepared<PackedCodes, Input, Tile, Rows>;
    using Weight = Bf16;
    static constexpr int AT_HAND = Tile::SLOTS > 32 ? 128 : 256, EXTRA_BYTES = Base::TILES * AT_HAND;
    unsigned bases[Tile::WARP_TILES][2];

    static __device__ __forceinline__ const char* end_of(const Rows& rows, int row, int columns) {
        return Base::line_of(rows.from(row / 16 * 16)) + Line<PackedCodes>::factors(columns);
    }

    __device__ __forceinline__ PackedRows(const Rows& rows, int columns) : Base(rows, columns) {
        this->own_records += threadIdx.x % 32 * 16;
#pragma unroll
        for (int i = 0; i < 2 * Tile::WARP_TILES; ++i) {
            bases[i / 2][i % 2] = mirgen::load<unsigned char>(end_of(rows, 16 * (Tile::first_tile() + i / 2), columns) + lane_row() + i % 2 * 8);
        }
    }

    static __device__ __forceinline__ void copy_extra(char* extra, const Rows& rows, int columns) {
        const long long room = rows.parts[0].stride - Line<PackedCodes>::factors(columns);
        for (int i = 16 * threadIdx.x; i < EXTRA_BYTES; i += 16 * Tile::THREADS) {
            mirgen::copy_async(extra + i, end_of(rows, i / AT_HAND * 16, columns) + i % AT_HAND, i % AT_HAND < room);
        }
    }

    __device__ __forceinline__ void load(Unit& unit, unsigned stage, int tile, int index) const {
        PackedCodes::decode(unit, staged + (stage + this->own_codes) + (tile * Base::TILE_CODES + index * Base::UNIT_BYTES),
                            staged + (stage + this->own_records) + (tile * Base::TILE_RECORDS + index * PackedCodes::RECORD_BYTES),
                            __byte_perm(bases[tile][0], bases[tile][1], 0x4400));
    }

    // Puts each exception in the place of its stand-in. `sum(slot, row)` gathers a sum, and gives a reference to it.
    // The stand-ins go first, so that an exception is never rounded against one.
    template <class Batch, class Sum>
    static __device__ __forceinline__ void correct(const char* extra, const Rows& rows, int columns, const Batch& batch, Sum sum) {
        constexpr int STRIDE = Tile::THREADS / Tile::ROWS, OWN = (Tile::SLOTS + STRIDE - 1) / STRIDE, TOGETHER = OWN < 8 ? OWN : 8, AT_ONCE = OWN < 4 ? 4 : 2;
        const int row = threadIdx.x % Tile::ROWS;
        const char* at_hand = extra + row / 16 * AT_HAND;
        const auto end_at = [&](int own) { return PackedCodes::EXCEPTIONS + 4 * (own < 0 ? 0 : mirgen::load<unsigned short>(at_hand + PackedCodes::ENDS + 2 * own)); };
        const int begin = end_at(row % 16 - 1), end = end_at(row % 16);
        const unsigned base = mirgen::load<unsigned char>(at_hand + row % 16);
        for (int first = threadIdx.x / Tile::ROWS; begin < end && first < batch.count; first += TOGETHER * STRIDE) {
            float taken[TOGETHER] = {}, given[TOGETHER] = {};
            for (int place = begin; place < end; place += 4 * AT_ONCE) {
                unsigned entries[AT_ONCE];
                Input inputs[AT_ONCE][TOGETHER];
#pragma unroll
                for (int i = 0; i < AT_ONCE; ++i) {
                    const int own = min(place + 4 * i, end - 4);
                    entries[i] = own < AT_HAND ? mirgen::load<unsigned>(at_hand + own) : mirgen::load<unsigned>(end_of(rows, row, columns) + own);
#pragma unroll
                    for (int n = 0; n < TOGETHER; ++n) inputs[i][n] = batch.input[batch.input_row(min(first + n * STRIDE, batch.count - 1)) * batch.stride + (entries[i] >> 16)];
                }
#pragma unroll
                for (int i = 0; i < AT_ONCE * TOGETHER; ++i) {
                    if (place + 4 * (i / TOGETHER) >= end) break;
                    const unsigned entry = entries[i / TOGETHER];
                    const float x = inputs[i / TOGETHER][i % TOGETHER];
                    if (x - x == 0.0f) taken[i % TOGETHER] += Pair<Bf16>::low(PackedCodes::stand_in(entry, base)) * x;
                    given[i % TOGETHER] += Pair<Bf16>::low(entry) * x;
                }
            }
#pragma unroll
            for (int n = 0; n < TOGETHER; ++n) {
                if (first + n * STRIDE >= batch.count) break;
                float& own = sum(first + n * STRIDE, row);
                own = own - taken[n] + given[n];
            }
        }
    }
};
