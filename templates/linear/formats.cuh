// The quantized formats: how each is laid out once it is prepared, and how a lane decodes it.
//
// A prepared matrix has a line for each 16 rows: their codes, then a record of scales for each GROUP
// columns, and then perhaps an f32 factor for each row. The codes are in units of 64 columns. Of each
// 512 bytes of a unit, lane i has the 16 from 16i on, and in all it has just the codes of its own
// operands of four mma. Operand r of those holds two neighbouring columns of row g + 8 (r % 2).
//
// Every weight is decoded exactly. A scale that 16 bits cannot take in is applied to the f32 sum of
// each SPAN columns. `decode` gets the lane's codes, and its LANE_BYTES of the unit's first record.
#pragma once
#include "operands.cuh"

// What a lane has of 16 rows by 64 columns. The scales and offsets are those of its two rows.
struct Unit {
    unsigned operands[4][4];
    float2 scales[4], offsets[4];
};

// One row of a weight as it ships.
template <class Scale>
struct ShippedRow {
    const Scale *scales, *offsets;
    const short* zeros;
    int groups;

    __device__ __forceinline__ Scale scale(int group) const { return group < groups ? scales[group] : Scale(0.0f); }
};

// What a row says of itself while it is prepared.
constexpr unsigned HAS_NAN = 1, UNUSUAL_SCALE = 2;

struct Unscaled {
    static constexpr int GROUP = 64, RECORD_BYTES = 0, LANE_BYTES = 0, SPAN = 0;
    // SHORT_SCALES are of the input's type, and have no offsets.
    static constexpr bool OFFSETS = false, ROW_FACTORS = false, SHORT_SCALES = false;
    static constexpr float FACTOR = 1.0f;

    template <class Row>
    static __device__ __forceinline__ unsigned inspect(unsigned code, const Row&, int column) { return 0; }
};

// Where the record of row `row` of a line is, among those of `Bytes` each: rows g and g + 8 are neighbours.
template <int Bytes>
__device__ __forceinline__ int row_place(int row) { return (row % 8 * 2 + row / 8) * Bytes; }

__device__ __forceinline__ int lane_row() { return threadIdx.x % 32 / 4; }

// E2M1 codes, eight to a word, with their bits placed so that few instructions move them into a float's.
template <class Input>
struct E2m1 : Unscaled {
    static constexpr int BITS = 4;
    // A code that is moved into an Input stands for this power of two less than its value.
    static constexpr int SHORTFALL = Pair<Input>::BIAS - 1;

    static __host__ __device__ constexpr int sign_at(int r) { return r == 0 ? 15 : r == 1 ? 12 : r == 2 ? 14 : 13; }
    static __host__ __device__ constexpr int size_at(int r) { return r == 0 ? 6 : r == 1 ? 3 : r == 2 ? 0 : 9; }

    static __device__ __forceinline__ void place(unsigned (&words)[4], int mma, int r, int half, unsigned code) {
        words[mma] |= ((code >> 3) << sign_at(r) | (code & 7) << size_at(r)) << 16 * half;
    }

    static __device__ __forceinline__ unsigned moved(unsigned word, int r) {
        constexpr int TO = Pair<Input>::FRACTION_BITS - 1;
        const int up = TO - size_at(r);
        if (up == 15 - sign_at(r)) return word << up & both(0x8000 | 7 << TO);
        return (word << (15 - sign_at(r)) & both(0x8000)) | ((up >= 0 ? word << up : word >> -up) & both(7 << TO));
    }
};

// A record is a byte of exponent for each 32 columns. With Folded, all that matter are from 64 to 144,
// and one bf16 product applies them.
template <class Input, bool Folded>
struct Mxfp4 : E2m1<Input> {
    using Codes = E2m1<Input>;
    static constexpr bool FOLDED = Folded && Pair<Input>::BIAS == 127;
    static constexpr int RECORD_BYTES = 32, LANE_BYTES = 4, SPAN = FOLDED ? 0 : 32, HEADROOM = 16;
    static constexpr float FACTOR = FOLDED ? 1 << HEADROOM : 1;

    template <class Row>
    static __device__ __forceinline__ unsigned inspect(unsigned code, const Row& row, int column) {
        const int exponent = int(row.scale(column / 32));
        return exponent > 128 + HEADROOM || (exponent < 64 && code & 7) ? UNUSUAL_SCALE : 0;
    }

    template <class Row>
    static __device__ __forceinline__ void write_record(char* record, int index, int own, const Row& row) {
        for (int i = 0; i < 2; ++i) record[row_place<2>(own) + i] = int(row.scale(2 * index + i));
    }

    static __device__ __forceinline__ float power(unsigned exponent) {
        const float value = __uint_as_float(max(exponent << 23, 1u << 22));
        return fmaf(value, 0.0f, value);  // 255 is NaN.
    }

    static __device__ __forceinline__ void decode(Unit& unit, const char* codes, const char* records) {
        const auto words = mirgen::load<mirgen::Vec<unsigned>>(codes);
        const unsigned exponents = mirgen::load<unsigned>(records);
#pragma unroll
        for (int mma = 0; mma < 4; ++mma) {
            const unsigned own = exponents >> mma / 2 * 8 & both(0xFF);
            const unsigned factors = FOLDED ? (own << 7) + both((Codes::SHORTFALL - HEADROOM) << 7) : two_to<Input>(Codes::SHORTFALL);
            unit.scales[mma / 2] = {power(own & 0xFF), power(own >> 16)};
#pragma unroll
            for (int r = 0; r < 4; ++r) unit.operands[mma][r] = times<Input>(Codes::moved(words[mma], r), spread(factors, r % 2));
        }
    }
};

// The E4M3 codes in the low or the high byte of each half of a word, as two Inputs that fall short of
// their values by 2^(BIAS - 7). NaN comes out as a number, so a row that has one gets it as its factor.
template <class Input>
__device__ __forceinline__ unsigned moved_e4m3(unsigned word, int byte) {
    constexpr int DOWN = 11 - Pair<Input>::FRACTION_BITS;
    if (byte) return (word & both(0x8000)) | (word >> DOWN & both(0x7F00 >> DOWN));
    return (word << 8 & both(0x8000)) | (word << (8 - DOWN) & both(0x7F00 >> DOWN));
}

// A record is an E4M3 scale for each 16 columns. A code times its scale fits either type exactly.
template <class Input>
struct Nvfp4 : E2m1<Input> {
    using Codes = E2m1<Input>;
    static constexpr int RECORD_BYTES = 64, LANE_BYTES = 8, HEADROOM = 8;
    static constexpr bool ROW_FACTORS = true;
    static constexpr float FACTOR = 1 << HEADROOM;

    template <class Row>
    static __device__ __forceinline__ unsigned inspect(unsigned, const Row& row, int column) {
        return (int(row.scale(column / 16)) & 0x7F) == 0x7F ? HAS_NAN : 0;
    }

    template <class Row>
    static __device__ __forceinline__ void write_record(char* record, int index, int own, const Row& row) {
        for (int i = 0; i < 4; ++i) record[own % 8 * 8 + i / 2 * 4 + own / 8 * 2 + i % 2] = int(row.scale(4 * index + i));
    }

    static __device__ __forceinline__ void decode(Unit& unit, const char* codes, const char* records) {
        const auto words = mirgen::load<mirgen::Vec<unsigned>>(codes);
        const auto scales = mirgen::load<mirgen::Vec<unsigned, 2>>(records);
#pragma unroll
        for (int mma = 0; mma < 4; ++mma) {
            const unsigned own = times<Input>(moved_e4m3<Input>(scales[mma / 2], mma % 2), two_to<Input>(Pair<Input>::BIAS - 7));
            const unsigned factors = times<Input>(own, two_to<Input>(Codes::SHORTFALL - HEADROOM));
#pragma unroll
            for (int r = 0; r < 4; ++r) unit.operands[mma][r] = times<Input>(Codes::moved(words[mma], r), spread(factors, r % 2));
        }
    }
};

__host__ __device__ constexpr int span_of(int group) { return group % 64 == 0 ? 64 : group % 32 == 0 ? 32 : 16; }

// Codes of whole bytes or nibbles, in the same place in both halves of a word.
template <int Bits>
struct PlainCodes : Unscaled {
    static constexpr int BITS = Bits, EACH = 16 / Bits;

    static __device__ __forceinline__ void place(unsigned (&words)[Bits], int mma, int r, int half, unsigned code) {
        words[(4 * mma + r) / EACH] |= code << (16 * half + r % EACH * Bits);
    }

    static __device__ __forceinline__ void load(unsigned (&words)[Bits], const char* codes) {
#pragma unroll
        for (int i = 0; i < Bits; ++i) words[i] = mirgen::load<mirgen::Vec<unsigned>>(codes + i / 4 * 512)[i % 4];
    }
};

// A record is an f32 scale for each row or, if Shared, one for all 16. With no Group, there are only factors.
template <class Input, int Group, bool Shared>
struct Fp8 : PlainCodes<8> {
    static constexpr int GROUP = Group ? Group : 64, SPAN = Group ? span_of(Group) : 0;
    static constexpr int RECORD_BYTES = !Group ? 0 : Shared ? 16 : 64, LANE_BYTES = Shared ? 0 : 8;
    static constexpr bool ROW_FACTORS = true;

    template <class Row>
    static __device__ __forceinline__ unsigned inspect(unsigned code, const Row&, int) { return (code & 0x7F) == 0x7F ? HAS_NAN : 0; }

    template <class Row>
    static __device__ __forceinline__ void write_record(char* record, int index, int own, const Row& row) {
        if (!Shared || own == 0) mirgen::store(record + row_place<4>(own), float(row.scale(index)));
    }

    static __device__ __forceinline__ void decode(Unit& unit, const char* codes, const char* records) {
        unsigned words[8];
        load(words, codes);
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            unit.operands[i / 4][i % 4] = times<Input>(moved_e4m3<Input>(words[i / 2], i % 2), two_to<Input>(Pair<Input>::BIAS - 7));
        }
#pragma unroll
        for (int span = 0; SPAN && span * SPAN < 64; ++span) {
            const char* record = records + span * RECORD_BYTES;
            unit.scales[span] = Shared ? float2{mirgen::load<float>(record), mirgen::load<float>(record)}
                                       : mirgen::load<float2>(record);
        }
    }
};

// A weight is (code - zero) * scale, or code * scale + offset. A lane's part of a record is its two
// scales, and then its zeros, as 16-bit integers, or its offsets. With neither, the zero is the middle code.
template <class Input, int Bits, int Group, class Scale, bool Zeros, bool Offsets>
struct Integers : PlainCodes<Bits> {
    using Codes = PlainCodes<Bits>;
    static constexpr int GROUP = Group, SPAN = span_of(Group), SECOND = 2 * sizeof(Scale);
    static constexpr int LANE_BYTES = SECOND + (Zeros ? 4 : Offsets ? SECOND : 0), RECORD_BYTES = 8 * LANE_BYTES;
    static constexpr bool OFFSETS = Offsets, SHORT_SCALES = !Offsets && IS_SAME<Scale, Input>;
    // A small integer in the low bits of this adds itself to it.
    static constexpr unsigned WHOLE = two_to<Input>(Pair<Input>::FRACTION_BITS);
    static constexpr bool TOO_WIDE = Bits > Pair<Input>::FRACTION_BITS;

    template <class Row>
    static __device__ __forceinline__ void write_record(char* record, int index, int own, const Row& row) {
        char* lane = record + own % 8 * LANE_BYTES;
        mirgen::store(lane + own / 8 * sizeof(Scale), Scale(float(row.scale(index))));
        const bool inside = index < row.groups;
        if (Zeros) mirgen::store(lane + SECOND + own / 8 * 2, short(inside ? row.zeros[index] : 0));
        if (Offsets) mirgen::store(lane + SECOND + own / 8 * sizeof(Scale), Scale(inside ? float(row.offsets[index]) : 0.0f));
    }

    static __device__ __forceinline__ float2 pair_at(const char* place, float) { return {mirgen::load<float>(place), mirgen::load<float>(place + 4)}; }
    template <class Short>
    static __device__ __forceinline__ float2 pair_at(const char* place, Short) {
        const unsigned pair = mirgen::load<unsigned>(place);
        return {Pair<Short>::low(pair), Pair<Short>::high(pair)};
    }

    static __device__ __forceinline__ void decode(Unit& unit, const char* codes, const char* records) {
        unsigned words[Bits];
        Codes::load(words, codes);
#pragma unroll
        for (int span = 0; span * SPAN < 64; ++span) {
            const char* record = records + span * RECORD_BYTES;
            unit.scales[span] = pair_at(record, Scale());
            if (Offsets) unit.offsets[span] = pair_at(record + SECOND, Scale());
            const unsigned zeros = Zeros ? mirgen::load<unsigned>(record + SECOND) : Offsets ? 0 : both(1 << (Bits - 1));
            const unsigned taken = TOO_WIDE ? less_128(zeros) : zeros + WHOLE;
#pragma unroll
            for (int i = span * SPAN / 4; i < (span + 1) * SPAN / 4; ++i) {
                const unsigned word = words[i / Codes::EACH] >> i % Codes::EACH * Bits;
                unsigned value = masked_or<both((1 << (Bits - TOO_WIDE)) - 1), WHOLE>(word);
                // That was 128 more than the low seven bits. Taking 256, or 128 for a top bit, leaves code - 128.
                if (TOO_WIDE) value = minus<Input>(value, masked_or<both(0x80), WHOLE>(~word));
                unit.operands[i / 4][i % 4] = TOO_WIDE && !Zeros && !Offsets ? value : minus<Input>(value, spread(taken, i % 2));
            }
        }
    }

    static __device__ __forceinline__ unsigned less_128(unsigned zeros) {
        return __byte_perm(__float_as_uint(float(int(zeros & 0xFFFF) - 128)), __float_as_uint(float(int(zeros >> 16) - 128)), 0x7632);
    }
};
