// The tensor cores of an H100: where a matrix's elements lie among a warp's registers, and how products round.
#include <math.h>

#include "state.h"

namespace {

constexpr int MAX_OUTER = 32, MAX_DEPTH = 256, MAX_FLOAT_DEPTH = 32;

struct Position {
    int outer, depth;  // For a sum, its row and column.
};

// A register of an operand holds neighbours along k, and a quad of lanes holds four such runs of one row
// of A, or one column of B. Returns where element 0 of a lane's register is.
Position operand_position(int outer, int depth, int per_register, bool is_a, int lane, int index) {
    const int chunks = MOST(depth / (4 * per_register), 1), tiles = outer / 8;
    index %= chunks * tiles;
    const bool paired = tiles > (is_a ? 1 : 2) && chunks > 1;
    const int tile = paired ? index % 2 + index / (2 * chunks) * 2 : index / chunks;
    const int chunk = paired ? index / 2 % chunks : index % chunks;
    return {lane / 4 + 8 * tile, (lane % 4 + 4 * chunk) * per_register};
}

Position sum_position(const MirgenProduct& product, int lane, int element) {
    const int group = lane / 4, pair = lane % 4 * 2 + element % 2, tile = element / 2, down = product.m / 8;
    if (product.n == 32) return {pair, group + 8 * tile};
    return {group + tile % down * 8, pair + tile / down * 8};
}

MirgenFragments& fragments_of(Thread* lanes, int lane) { return *static_cast<MirgenFragments*>(lanes[lane].result); }

template <int Bits>
uint64_t element_of(const unsigned* words, int index) {
    if constexpr (Bits == 64) return uint64_t(words[2 * index + 1]) << 32 | words[2 * index];
    else return words[index * Bits / 32] >> index * Bits % 32 & ((uint64_t(1) << Bits) - 1);
}

// Calls `take(outer, depth, bits)` for each element of A or of B.
template <int Bits, class Take>
void each_operand(const MirgenProduct& product, Thread* lanes, bool is_a, Take take) {
    constexpr int EACH = MOST(32 / Bits, 1);
    const int outer = is_a ? product.m : product.n;
    for (int index = 0; index < outer * product.k / EACH / 32; ++index) {
        const Position first = operand_position(outer, product.k, EACH, is_a, 0, index);
        for (int lane = 0; lane < 32; ++lane) {
            const unsigned* words = is_a ? fragments_of(lanes, lane).a : fragments_of(lanes, lane).b;
            for (int i = 0; i < EACH; ++i) {
                take(first.outer + lane / 4, first.depth + lane % 4 * EACH + i, element_of<Bits>(words, index * EACH + i));
            }
        }
    }
}

// Calls `update(row, column, bits)` for each element of C, which returns D's.
template <class Update>
void each_sum(const MirgenProduct& product, Thread* lanes, Update update) {
    const int from = bits_of(product.c) / 8, to = bits_of(product.d) / 8;
    Position firsts[8];
    const int count = product.m * product.n / 32;
    for (int i = 0; i < count; ++i) firsts[i] = sum_position(product, 0, i);
    for (int lane = 0; lane < 32; ++lane) {
        unsigned* words = fragments_of(lanes, lane).c;
        const Position own = sum_position(product, lane, 0);
        uint64_t results[8];
        for (int i = 0; i < count; ++i) {
            const uint64_t bits = from == 2 ? element_of<16>(words, i) : from == 4 ? words[i] : element_of<64>(words, i);
            results[i] = update(own.outer + firsts[i].outer, own.depth + firsts[i].depth, bits);
        }
        for (int i = 0; i < count; ++i) {
            if (to == 4) words[i] = results[i];
            else memcpy(reinterpret_cast<char*>(words) + i * to, &results[i], to);
        }
    }
}

template <int Bits>
void multiply_integers(const MirgenProduct& product, Thread* lanes) {
    static short operands[2][MAX_OUTER][MAX_DEPTH];
    for (const bool is_a : {true, false}) {
        const MirgenType type = is_a ? product.a : product.b;
        const int sign = type == MIRGEN_S8 || type == MIRGEN_S4 ? 1 << (Bits - 1) : 0;
        each_operand<Bits>(product, lanes, is_a, [&](int outer, int k, int bits) { operands[is_a][outer][k] = (bits ^ sign) - sign; });
    }
    each_sum(product, lanes, [&](int row, int column, int32_t before) {
        const short *a = operands[true][row], *b = operands[false][column];
        int64_t total = before;
        for (int first = 0; first < product.k; first += 16) {
            int sum = 0;
            for (int k = first; k < first + 16; ++k) sum += Bits == 1 && product.bits == MIRGEN_XOR ? a[k] ^ b[k] : a[k] * b[k];
            total += sum;
        }
        return product.saturates ? CLAMP(total, INT32_MIN, INT32_MAX) : total;
    });
}

void multiply_doubles(const MirgenProduct& product, Thread* lanes) {
    double operands[2][MAX_OUTER][MAX_FLOAT_DEPTH];
    for (const bool is_a : {true, false}) {
        each_operand<64>(product, lanes, is_a, [&](int outer, int k, u64 bits) { operands[is_a][outer][k] = decode(MIRGEN_F64, bits); });
    }
    each_sum(product, lanes, [&](int row, int column, u64 bits) {
        double sum = decode(MIRGEN_F64, bits);
        for (int k = 0; k < product.k; ++k) sum = fma(operands[true][row][k], operands[false][column][k], sum);
        return encode(MIRGEN_F64, 0, sum);
    });
}

// The terms of a sum are cut off 25 bits below the largest exponent among them, and added exactly. An f32
// result is then cut off too, and an f16 one rounded.
constexpr int KEPT_BITS = 25, LOWEST_EXPONENT = -133, OF_ZERO = -1000, OF_SPECIAL = 4000;

using Floats = float __attribute__((vector_size(16)));
using Words = int __attribute__((vector_size(16)));

// Numbers as a significand and an exponent. An infinity or a NaN is its own significand.
struct Terms {
    alignas(16) float significand[MAX_OUTER][MAX_FLOAT_DEPTH];
    alignas(16) float exponent[MAX_OUTER][MAX_FLOAT_DEPTH];
};

inline void take_apart(float value, int lowest, float& significand, float& exponent) {
    const uint32_t bits = __builtin_bit_cast(uint32_t, value);
    const int own = int(bits >> 23 & 255) - 127;
    if (own >= lowest && own < 128) {
        significand = __builtin_bit_cast(float, (bits & 0x807FFFFF) | 0x3F800000);
        exponent = own;
    } else {
        significand = own == 128 ? value : value * __builtin_bit_cast(float, uint32_t(127 - lowest) << 23);
        exponent = own == 128 ? OF_SPECIAL : value == 0 ? OF_ZERO : lowest;
    }
}

// Returns `before` plus the products from `first` to `end`, not yet rounded.
inline double fused_sum(const Terms& a, const Terms& b, int row, int column, int first, int end, float before, int lowest) {
    const auto four = [](const float& from) { return *reinterpret_cast<const Floats*>(&from); };
    float significand, exponent;
    take_apart(before, lowest, significand, exponent);
    Floats tops = Floats{} + MOST(exponent, LOWEST_EXPONENT);
    for (int k = first; k < end; k += 4) {
        const Floats exponents = four(a.exponent[row][k]) + four(b.exponent[column][k]);
        tops = MOST(tops, exponents);
    }
    const float top = MOST(MOST(tops[0], tops[1]), MOST(tops[2], tops[3]));
    if (top > OF_SPECIAL / 2) {
        double sum = significand;
        for (int k = first; k < end; ++k) sum += a.significand[row][k] * b.significand[column][k];
        return sum;
    }
    const auto cut = [&](Floats significands, Floats exponents) {
        const Floats biased = exponents + (127 + KEPT_BITS - top), scale = MOST(biased, Floats{} + 64);
        return __builtin_convertvector(significands * Floats(__builtin_convertvector(scale, Words) << 23), Words);
    };
    Words sums = cut(Floats{significand}, Floats{exponent, top, top, top});
    for (int k = first; k < end; k += 4) {
        sums += cut(four(a.significand[row][k]) * four(b.significand[column][k]), four(a.exponent[row][k]) + four(b.exponent[column][k]));
    }
    return (int64_t(sums[0]) + sums[1] + sums[2] + sums[3]) * __builtin_bit_cast(double, uint64_t(1023 + int(top) - KEPT_BITS) << 52);
}

inline float rounded_sum(MirgenType type, double sum) {
    if (type == MIRGEN_F16) return decode(type, encode(type, MIRGEN_RN, sum));
    if (fabs(sum) < 0x1p-126 && sum != 0) return decode(type, encode(type, MIRGEN_RZ, sum));
    return __builtin_bit_cast(double, __builtin_bit_cast(uint64_t, sum) >> 29 << 29);
}

template <int Bits>
void multiply_floats(const MirgenProduct& product, Thread* lanes) {
    static Terms terms[2];
    for (const bool is_a : {true, false}) {
        const MirgenType type = is_a ? product.a : product.b;
        const bool wide = type == MIRGEN_BF16 || type == MIRGEN_TF32;
        each_operand<Bits>(product, lanes, is_a, [&](int outer, int k, uint32_t bits) {
            // FP8 is widened to f16, and the low halves of the registers make one product, the high another.
            if (Bits == 8) k = k / 4 * 2 + k % 2 + k / 2 % 2 * product.k / 2;
            const float value = wide ? __builtin_bit_cast(float, Bits == 16 ? bits << 16 : bits >> 13 << 13) : decode(type, bits);
            take_apart(value, wide ? -126 : -14, terms[is_a].significand[outer][k], terms[is_a].exponent[outer][k]);
        });
    }
    const int step = Bits == 8 || (Bits == 32 && product.wmma) ? product.k / 2 : product.k;
    const MirgenType type = product.c == MIRGEN_F16 && product.d == MIRGEN_F16 ? MIRGEN_F16 : MIRGEN_F32;
    each_sum(product, lanes, [&](int row, int column, uint32_t bits) -> uint32_t {
        const float before = product.c == MIRGEN_F32 ? __builtin_bit_cast(float, bits) : decode(product.c, bits);
        float sum = Bits == 8 ? 0 : before;
        for (int k = 0; k < product.k; k += step) {
            sum = rounded_sum(type, fused_sum(terms[true], terms[false], row, column, k, k + step, sum, type == MIRGEN_F16 ? -14 : -126));
        }
        if (Bits == 8) sum += before;
        return product.d == MIRGEN_F32 && sum == sum ? __builtin_bit_cast(uint32_t, sum) : encode(product.d, MIRGEN_RN, sum);
    });
}

void need_whole_warp(const Thread* lanes, unsigned partners) {
    if (partners == ~0u) return;
    Thread& thread = lanes->warp->lanes[__builtin_ctz(partners)];
    char text[100];
    snprintf(text, sizeof text, "divergent warp: %s needs all 32 lanes", thread.operation);
    fail_in(thread, NOBODY, text);
}

void multiply_all(Thread* lanes, unsigned partners) {
    need_whole_warp(lanes, partners);
    const MirgenProduct& product = *static_cast<const MirgenProduct*>(lanes->value);
    switch (product.a) {
        case MIRGEN_B1: return multiply_integers<1>(product, lanes);
        case MIRGEN_U4: case MIRGEN_S4: return multiply_integers<4>(product, lanes);
        case MIRGEN_U8: case MIRGEN_S8: return multiply_integers<8>(product, lanes);
        case MIRGEN_E4M3: case MIRGEN_E5M2: return multiply_floats<8>(product, lanes);
        case MIRGEN_TF32: return multiply_floats<32>(product, lanes);
        case MIRGEN_F64: return multiply_doubles(product, lanes);
        default: return multiply_floats<16>(product, lanes);
    }
}

// A lane's row of an 8x8 matrix, and its registers.
struct Move {
    u16 row[8];
    u32* words;
    int count, transposed, store;
};

void move_all(Thread* lanes, unsigned partners) {
    need_whole_warp(lanes, partners);
    const auto move_of = [&](int lane) -> Move& { return *static_cast<Move*>(lanes[lane].result); };
    for (int lane = 0; lane < 32; ++lane) {
        const Move& move = move_of(lane);
        for (int i = 0; i < 2 * move.count; ++i) {
            const int group = lane / 4, pair = lane % 4 * 2 + i % 2, first = i / 2 * 8;
            u16& element = move.transposed ? move_of(first + pair).row[group] : move_of(first + group).row[pair];
            char* half = reinterpret_cast<char*>(move.words) + 2 * i;
            memcpy(move.store ? static_cast<void*>(&element) : half, move.store ? static_cast<void*>(half) : &element, 2);
        }
    }
    order_lanes(*lanes->warp, partners);
}

void exchange_rows(Move& move, const char* operation, void* at) {
    current->result = &move;
    meet(at, operation, ~0u, move.count, move_all);
}

}  // namespace

EXPORT void mirgen_multiply(const MirgenProduct* product, MirgenFragments* fragments) {
    current->value = product;
    current->result = fragments;
    PARKED(meet(at, "mma", ~0u, product->k << 8 | product->a, multiply_all));
}

// These instructions run for a whole warp at once, so they order its lanes on both sides.
EXPORT void mirgen_move_matrices(int store, int count, int transposed, u64 address, u32* words) {
    PARKED(
        Move move = {{}, words, count, transposed, store};
        void* const row = reinterpret_cast<void*>(address);
        if (store) exchange_rows(move, "stmatrix", at); else sync_warp(at, "ldmatrix", ~0u);
        if (current->index % 32 < 8 * count) {
            check_alignment(address, sizeof move.row, at);
            check_access(row, sizeof move.row, store ? MIRGEN_WRITE : MIRGEN_READ, at);
            memcpy(store ? row : move.row, store ? move.row : row, sizeof move.row);
        }
        if (store) sync_warp(at, "stmatrix", ~0u); else exchange_rows(move, "ldmatrix", at));
}

EXPORT u32 mirgen_transpose_matrix(u32 word) {
    u32* const words = &word;
    PARKED(
        Move move = {{}, words, 1, false, true};
        exchange_rows(move, "movmatrix", at);
        move.transposed = true, move.store = false;
        exchange_rows(move, "movmatrix", at);
        return *words);
}

EXPORT void mirgen_move_fragment(
    const MirgenProduct* product, int matrix, int store, int by_rows, u64 address, u32 stride, u32* words, int count) {
    void* const at = CALLER;
    current->live_stack = nullptr;
    const bool is_a = matrix == 'a', is_sum = matrix == 'c';
    const int bits = bits_of(is_sum ? product->c : product->a), lane = current->index % 32;
    // Elements of less than a byte always lie along k, and move by whole registers.
    const int size = bits < 8 ? 4 : bits / 8, each = MOST(32 / bits, 1), per_register = MOST(4 / size, 1);
    check_alignment(address | size_t(stride) * bits / 8, !is_sum && bits == 16 && is_shared(address) ? 16 : MOST(size, 4), at);
    sync_warp(at, "wmma", ~0u);
    for (int i = 0; i < 4 * count / size; ++i) {
        Position place = is_sum ? sum_position(*product, lane, i)
                                : operand_position(is_a ? product->m : product->n, product->k, each, is_a, lane, i / per_register);
        if (!is_sum) place.depth += i % per_register;
        const bool along_depth = (matrix == 'b') != bool(by_rows);
        const size_t element = along_depth ? size_t(place.outer) * stride + place.depth : size_t(place.depth) * stride + place.outer;
        char *memory = reinterpret_cast<char*>(address) + element * bits / 8, *own = reinterpret_cast<char*>(words) + i * size;
        check_access(memory, size, store ? MIRGEN_WRITE : MIRGEN_READ, at);
        memcpy(store ? memory : own, store ? own : memory, size);
    }
    sync_warp(at, "wmma", ~0u);
}
