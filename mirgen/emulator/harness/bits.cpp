// The integer instructions of PTX that take more than an expression.
#include "state.h"

EXPORT u32 mirgen_permute(u32 a, u32 b, u32 selector) {
    u32 result = 0;
    for (int i = 0; i < 4; ++i, selector >>= 4) {
        const s8 byte = (u64(b) << 32 | a) >> 8 * (selector & 7);
        result |= u32(u8(selector & 8 ? byte >> 7 : byte)) << 8 * i;
    }
    return result;
}

EXPORT u32 mirgen_lop3(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
    for (int row = 0; row < 8; ++row) {
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    }
    return result;
}

EXPORT u64 mirgen_reverse(u64 a) {
    u64 result = 0;
    for (int bit = 0; bit < 64; ++bit) result |= (a >> bit & 1) << (63 - bit);
    return result;
}

EXPORT u64 mirgen_extract(u64 a, u32 start, u32 length, u32 bits, int is_signed) {
    start &= 255, length &= 255;
    const u32 taken = start < bits ? LEAST(length, bits - start) : 0;
    const u64 mask = (u128(1) << taken) - 1;
    const bool negative = is_signed && length && a >> LEAST(start + length - 1, bits - 1) & 1;
    return (a >> start % 64 & mask) | (negative ? ~mask : 0);
}

EXPORT u64 mirgen_insert(u64 a, u64 b, u32 start, u32 length, u32 bits) {
    start &= 255, length &= 255;
    if (start >= bits) return b;
    const u64 mask = ((u128(1) << LEAST(length, 64)) - 1) << start;
    return (a << start & mask) | (b & ~mask);
}

EXPORT u32 mirgen_nth_bit(u32 mask, u32 base, s32 offset) {
    if (!offset) return base < 32 && mask >> base & 1 ? base : ~0u;
    const int step = offset > 0 ? 1 : -1;
    for (u32 bit = base; bit < 32; bit += step) {
        if (mask >> bit & 1 && !(offset -= step)) return bit;
    }
    return ~0u;
}

EXPORT u32 mirgen_dot(u32 a, u32 b, int count, int a_signed, int b_signed) {
    u32 sum = 0;
    for (int i = 0, bits = 32 / count; i < count; ++i) {
        sum += mirgen_extract(a, i * bits, bits, 32, a_signed) * mirgen_extract(b, 8 * i, 8, 32, b_signed);
    }
    return sum;
}
