// Logits as integers that sort in the order of a top k.
#pragma once
#include "radix_select.cuh"

// Numbers keep their order, with both zeros alike. Below them all come NaN and then MASKED, which also
// pads a vocabulary.
constexpr unsigned MASKED = 0, NOT_A_NUMBER = 1 << 16;

__device__ __forceinline__ unsigned ordered(float logit) {
    const unsigned bits = __float_as_uint(logit), magnitude = bits & 0x7FFFFFFF;
    return magnitude > 0x7F800000 ? NOT_A_NUMBER : bits > 0x80000000 ? ~bits : bits | 0x80000000;
}

__host__ __device__ constexpr int bit_width(long long value) {
    return value ? 1 + bit_width(value / 2) : 0;
}

// A key orders logits by value, then by lower id. Both sit at its top, so that a selection ends after
// few bytes. Ids may pass the vocabulary by 4096.
template <int Vocabulary, class Logit>
struct LogitKeys {
    static constexpr int VALUE_BITS = 8 * sizeof(Logit), ID_BITS = bit_width(Vocabulary + 4095ll);
    static constexpr int ID_SHIFT = 64 - VALUE_BITS - ID_BITS;
    static constexpr unsigned ID_MASK = (1ull << ID_BITS) - 1;

    static __device__ __forceinline__ Key make(unsigned value, unsigned id) {
        return Key(value >> (32 - VALUE_BITS)) << (64 - VALUE_BITS) | Key(~id & ID_MASK) << ID_SHIFT;
    }
    static __device__ __forceinline__ int id(Key key) { return ~key >> ID_SHIFT & ID_MASK; }
    static __device__ __forceinline__ unsigned value(Key key) { return key >> (64 - VALUE_BITS) << (32 - VALUE_BITS); }
};

// Writes the k best of `count` f32 keys, descending. A masked token has the value -inf.
template <int Vocabulary, int Threads, int MaxK, class Id>
__device__ __forceinline__ void write_top(const Key* keys, int count, unsigned k, float* values, Id* ids) {
    using Keys = LogitKeys<Vocabulary, float>;
    sort_largest<Threads, MaxK>(keys, count, k, [&](int position, Key key) {
        const unsigned value = Keys::value(key);
        ids[position] = Keys::id(key);
        values[position] = __uint_as_float(value == MASKED ? 0xFF800000 : value >> 31 ? value & 0x7FFFFFFF : ~value);
    });
}
