// Atomics, for the types that CUDA has each for.
#pragma once

namespace mirgen::emulator {

template <class T>
constexpr MirgenType type_of() {
    if (std::is_same_v<T, __half> || std::is_same_v<T, __half2>) return MIRGEN_F16;
    if (std::is_same_v<T, __nv_bfloat16> || std::is_same_v<T, __nv_bfloat162>) return MIRGEN_BF16;
    if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? MIRGEN_F32 : MIRGEN_F64;
    return MirgenType((std::is_signed_v<T> ? MIRGEN_S8 : MIRGEN_U8) + __builtin_ctz(sizeof(T)));
}

template <class T>
MIRGEN_INLINE T atomic(T* address, MirgenOperation operation, T value, const T* expected = nullptr) {
    mirgen_atomic(address, operation, type_of<T>(), std::is_class_v<T> ? sizeof(T) / 2 : 1, &value, expected);
    return value;
}

}  // namespace mirgen::emulator

#define MIRGEN_ATOMIC_AT(name, operation, ...)                                        \
    template <class T>                                                                \
    MIRGEN_INLINE T name(T* address, mirgen::emulator::OneOf<T, __VA_ARGS__> value) { \
        return mirgen::emulator::atomic(address, operation, value);                   \
    }
#define MIRGEN_ATOMICS(name, ...)                                                  \
    MIRGEN_ATOMIC_AT(name, __VA_ARGS__) MIRGEN_ATOMIC_AT(name##_block, __VA_ARGS__) \
    MIRGEN_ATOMIC_AT(name##_system, __VA_ARGS__)
#define MIRGEN_WORDS int, unsigned, unsigned long long
MIRGEN_ATOMICS(atomicAdd, MIRGEN_ADD, MIRGEN_WORDS, float, double, __half, __half2, __nv_bfloat16, __nv_bfloat162)
MIRGEN_ATOMICS(atomicSub, MIRGEN_SUB, int, unsigned)
MIRGEN_ATOMICS(atomicExch, MIRGEN_EXCH, MIRGEN_WORDS, float)
MIRGEN_ATOMICS(atomicMin, MIRGEN_MIN, MIRGEN_WORDS, long long)
MIRGEN_ATOMICS(atomicMax, MIRGEN_MAX, MIRGEN_WORDS, long long)
MIRGEN_ATOMICS(atomicAnd, MIRGEN_AND, MIRGEN_WORDS, long long)
MIRGEN_ATOMICS(atomicOr, MIRGEN_OR, MIRGEN_WORDS, long long)
MIRGEN_ATOMICS(atomicXor, MIRGEN_XOR, MIRGEN_WORDS, long long)
MIRGEN_ATOMICS(atomicInc, MIRGEN_INC, unsigned)
MIRGEN_ATOMICS(atomicDec, MIRGEN_DEC, unsigned)
#undef MIRGEN_ATOMICS
#undef MIRGEN_ATOMIC_AT

template <class T>
MIRGEN_INLINE T atomicCAS(T* address, mirgen::emulator::OneOf<T, MIRGEN_WORDS, unsigned short> expected,
                          std::common_type_t<T> value) {
    return mirgen::emulator::atomic(address, MIRGEN_CAS, value, &expected);
}
#undef MIRGEN_WORDS
#define atomicCAS_block atomicCAS
#define atomicCAS_system atomicCAS
