// Arithmetic and conversions with the card's roundings and special cases. The approximate instructions
// are correctly rounded here.
#include <fenv.h>
#include <math.h>

#include "state.h"

namespace {

struct Format {
    int bits, fraction, lowest_exponent;
    uint64_t largest, nan;  // An infinity, if there is one, follows the largest number.
};

// TF32 is kept in the high bits of a word.
constexpr Format FORMATS[] = {
    {16, 10, -14, 0x7BFF, 0x7FFF},
    {16, 7, -126, 0x7F7F, 0x7FFF},
    {32, 23, -126, 0x7F7FFFFF, 0x7FFFFFFF},
    {64, 52, -1022, 0x7FEFFFFFFFFFFFFF, 0xFFF8000000000000},
    {19, 10, -126, 0x3FBFF, 0x3FFFF},
    {8, 3, -6, 0x7E, 0x7F},
    {8, 2, -14, 0x7B, 0x7F},
};
constexpr int ROUNDING = 7, TF32_SHIFT = 13;

const Format& format_of(MirgenType type) { return FORMATS[type - MIRGEN_F16]; }
bool is_signed(MirgenType type) { return type >= MIRGEN_S8 && type <= MIRGEN_S64; }
double power_of_two(int exponent) { return __builtin_bit_cast(double, uint64_t(exponent + 1023) << 52); }
uint64_t sign_of(MirgenType type) { return uint64_t(1) << (bits_of(type) - 1); }

s128 whole_number(MirgenType type, uint64_t bits) {
    const int spare = 64 - bits_of(type);
    return is_signed(type) ? s128(int64_t(bits << spare) >> spare) : s128(bits << spare >> spare);
}

uint64_t clamped(MirgenType type, s128 value) {
    const s128 highest = (s128(1) << (bits_of(type) - is_signed(type))) - 1, lowest = is_signed(type) ? ~highest : 0;
    return CLAMP(value, lowest, highest);
}

// Rounds `magnitude` times two to the `exponent` to a float's bits.
uint64_t round_to(MirgenType type, int mode, bool negative, uint64_t magnitude, int exponent) {
    const Format& format = format_of(type);
    const int rounding = mode & ROUNDING;
    const bool away = rounding == (negative ? MIRGEN_RM : MIRGEN_RP), nearest = rounding == MIRGEN_RN || rounding == MIRGEN_RNA;
    uint64_t bits = 0;
    if (magnitude) {
        const int top = MOST(HIGHEST_BIT(magnitude) + exponent, format.lowest_exponent);
        const int dropped = LEAST(top - format.fraction - exponent, 66);
        const u128 wide = dropped > 0 ? u128(magnitude) << 62 >> (dropped - 1) : u128(magnitude) << -dropped << 63;
        const uint64_t half = uint64_t(1) << 62, rest = (wide & (2 * half - 1)) | (dropped > 63 && magnitude << (127 - dropped));
        bits = wide >> 63;
        bits += nearest ? rest > half || (rest == half && (bits & 1 || rounding == MIRGEN_RNA)) : away && rest;
        bits += uint64_t(top - format.lowest_exponent) << format.fraction;
        if (bits > format.largest) bits = format.largest + ((nearest || away) && !(mode & MIRGEN_SATFINITE));
    }
    return (uint64_t(negative) << (format.bits - 1) | bits) << (type == MIRGEN_TF32 ? TF32_SHIFT : 0);
}

uint64_t flushed(MirgenType type, int mode, uint64_t bits) {
    const uint64_t sign = sign_of(type);
    return mode & MIRGEN_FTZ && !((bits & (sign - 1)) >> format_of(type).fraction) ? bits & sign : bits;
}

// What .sat and .relu make of a result.
double limited(int mode, double value) {
    if (mode & MIRGEN_SAT) return value > 0 ? LEAST(value, 1.0) : 0.0;
    return mode & MIRGEN_RELU && value <= 0 ? 0.0 : value;
}

template <class T>
T exactly_rounded(MirgenOperation operation, T a, T b, T c) {
    switch (operation) {
        case MIRGEN_ADD: return a + b;
        case MIRGEN_SUB: return a - b;
        case MIRGEN_MUL: return a * b;
        case MIRGEN_FMA: return sizeof(T) == 4 ? fmaf(a, b, c) : fma(a, b, c);
        case MIRGEN_DIV: return a / b;
        case MIRGEN_RCP: return 1 / a;
        default: return sizeof(T) == 4 ? sqrtf(a) : sqrt(a);
    }
}

template <class T>
T rounded(MirgenOperation operation, int rounding, T a, T b, T c) {
    if (rounding == MIRGEN_RN) return exactly_rounded(operation, a, b, c);
    fesetround(rounding == MIRGEN_RZ ? FE_TOWARDZERO : rounding == MIRGEN_RM ? FE_DOWNWARD : FE_UPWARD);
    // The compiler must not move the arithmetic past the changes of rounding.
    volatile T inputs[] = {a, b, c};
    volatile T result = exactly_rounded<T>(operation, inputs[0], inputs[1], inputs[2]);
    fesetround(FE_TONEAREST);
    return result;
}

// A sum whose last bit is set if it is inexact, so that it can be rounded again.
double sum_rounded_to_odd(double a, double b) {
    const double sum = a + b, b_part = sum - a, error = (a - (sum - b_part)) + (b - b_part);
    if (error == 0 || error != error || __builtin_bit_cast(uint64_t, sum) & 1) return sum;
    return nextafter(sum, error * INFINITY);
}

double extreme(MirgenOperation operation, int mode, double a, double b) {
    if (mode & MIRGEN_XORSIGN) {
        const double magnitude = extreme(operation, mode & ~MIRGEN_XORSIGN, fabs(a), fabs(b));
        return !signbit(a) == !signbit(b) ? magnitude : -magnitude;
    }
    if (a != a || b != b) return mode & MIRGEN_NAN ? a + b : a != a ? b : a;
    const bool less = a < b || (a == b && signbit(a));
    return less == (operation == MIRGEN_MIN) ? a : b;
}

double calculate(MirgenOperation operation, MirgenType type, int mode, double a, double b, double c) {
    // The argument is reduced first, so that whole and half turns are exact.
    const double turns = mode & MIRGEN_2PI ? remainder(a, 1) : 0;
    switch (operation) {
        case MIRGEN_RSQRT: return 1 / sqrtl(a);
        case MIRGEN_MIN: case MIRGEN_MAX: return extreme(operation, mode, a, b);
        case MIRGEN_ABS: return fabs(a);
        case MIRGEN_NEG: return -a;
        case MIRGEN_EX2: return exp2(a);
        case MIRGEN_LG2: return log2(a);
        case MIRGEN_SIN: return sin(mode & MIRGEN_2PI ? 2 * M_PI * (fabs(turns) > 0.25 ? copysign(0.5, turns) - turns : turns) : a);
        case MIRGEN_COS: return mode & MIRGEN_2PI ? sin(2 * M_PI * (0.25 - fabs(turns))) : cos(a);
        case MIRGEN_TANH: return tanh(a);
        default: break;
    }
    // The fast division multiplies by a reciprocal, which is flushed.
    if (operation == MIRGEN_DIV && mode & MIRGEN_APPROX && fabs(b) > 0x1p126) return a * copysign(0.0, b);
    if (type == MIRGEN_F64) return rounded<double>(operation, mode & ROUNDING, a, b, c);
    if (type == MIRGEN_F32) return rounded<float>(operation, mode & ROUNDING, a, b, c);
    return operation == MIRGEN_FMA ? sum_rounded_to_odd(a * b, c) : exactly_rounded(operation, a, b, c);
}

double nearest_whole(int mode, double value) {
    const int rounding = mode & ROUNDING;
    return rounding == MIRGEN_RZ ? trunc(value) : rounding == MIRGEN_RM ? floor(value) : rounding == MIRGEN_RP ? ceil(value) : rint(value);
}

}  // namespace

int bits_of(MirgenType type) {
    static constexpr unsigned char BITS[] = {8, 16, 32, 64, 8, 16, 32, 64, 16, 16, 32, 64, 32, 8, 8, 4, 4, 1};
    return BITS[type];
}

double decode(MirgenType type, uint64_t bits) {
    if (type == MIRGEN_F64) return __builtin_bit_cast(double, bits);
    if (type == MIRGEN_F32 || type == MIRGEN_TF32 || type == MIRGEN_BF16) {
        return __builtin_bit_cast(float, uint32_t(type == MIRGEN_BF16 ? bits << 16 : bits));
    }
    const Format& format = format_of(type);
    const uint64_t magnitude = bits & (sign_of(type) - 1), one = uint64_t(1) << format.fraction;
    const int exponent = magnitude >> format.fraction;
    double value = (magnitude % one + (exponent ? one : 0)) * power_of_two(MOST(exponent, 1) - 1 + format.lowest_exponent - format.fraction);
    if (magnitude > format.largest) value = magnitude == format.largest + 1 && magnitude != format.nan ? INFINITY : NAN;
    return bits & sign_of(type) ? -value : value;
}

uint64_t encode(MirgenType type, int mode, double value) {
    const uint64_t bits = __builtin_bit_cast(uint64_t, value), one = uint64_t(1) << 52;
    if (type == MIRGEN_F64) return bits;
    if (value != value) return format_of(type).nan << (type == MIRGEN_TF32 ? TF32_SHIFT : 0);
    const int exponent = bits >> 52 & 2047;
    // An infinity stays one in every direction of rounding.
    if (isinf(value)) mode &= ~ROUNDING;
    return round_to(type, mode, bits >> 63, bits % one + (exponent ? one : 0), MOST(exponent, 1) - 1075);
}

uint64_t combine(MirgenOperation operation, MirgenType type, uint64_t a, uint64_t b) {
    const bool less = whole_number(type, a) < whole_number(type, b);
    switch (operation) {
        case MIRGEN_ADD: return a + b;
        case MIRGEN_SUB: return a - b;
        case MIRGEN_MIN: return less ? a : b;
        case MIRGEN_MAX: return less ? b : a;
        case MIRGEN_AND: return a & b;
        case MIRGEN_OR: return a | b;
        case MIRGEN_INC: return less ? a + 1 : 0;
        case MIRGEN_DEC: return a == 0 || a > b ? b : a - 1;
        default: return a ^ b;
    }
}

EXPORT u64 mirgen_float(MirgenOperation operation, MirgenType type, int mode, u64 a, u64 b, u64 c) {
    if (type == MIRGEN_F32 && !mode && operation <= MIRGEN_SQRT) {
        const auto number = [](uint32_t bits) { return __builtin_bit_cast(float, bits); };
        const float result = exactly_rounded(operation, number(a), number(b), number(c));
        return result == result ? __builtin_bit_cast(uint32_t, result) : format_of(type).nan;
    }
    const auto number = [&](u64 bits) { return decode(type, flushed(type, mode, bits)); };
    const double result = calculate(operation, type, mode, number(a), number(b), number(c));
    const u64 bits = flushed(type, mode, encode(type, 0, limited(mode, result)));
    // Those approximations fill only the high word.
    return type == MIRGEN_F64 && mode & MIRGEN_FTZ ? bits >> 32 << 32 : bits;
}

EXPORT int mirgen_compare(MirgenType type, int mode, u64 a, u64 b) {
    const double x = decode(type, flushed(type, mode, a)), y = decode(type, flushed(type, mode, b));
    return x < y ? 1 : x == y ? 2 : x > y ? 4 : 8;
}

EXPORT u64 mirgen_convert(MirgenType to, MirgenType from, int mode, u64 a) {
    if (from < MIRGEN_F16) {
        s128 value = whole_number(from, a);
        if (to < MIRGEN_F16) return clamped(to, value);
        if (mode & MIRGEN_SAT) value = value > 0;
        return round_to(to, mode, value < 0, value < 0 ? -value : value, 0);
    }
    if (from == MIRGEN_BF16 && to == MIRGEN_F32 && !mode) return a << 16;
    double value = decode(from, from == MIRGEN_F32 ? flushed(from, mode, a) : a);
    if (mode & MIRGEN_WHOLE) value = nearest_whole(mode, value);
    if (to < MIRGEN_F16) {
        if (value != value) return from == MIRGEN_F64 || bits_of(to) == 64 ? whole_number(to, sign_of(to)) : 0;
        return clamped(to, s128(CLAMP(value, -0x1p65, 0x1p65)));
    }
    if (from == MIRGEN_F64 && to == MIRGEN_F32 && value != value && !(mode & MIRGEN_SAT)) {
        return __builtin_bit_cast(uint32_t, float(value));
    }
    const u64 bits = encode(to, mode, limited(mode, value));
    return to == MIRGEN_F32 ? flushed(to, mode, bits) : bits;
}
