// Atomics. Only one thread runs at a time, so each is a plain update that the race check knows of.
#pragma once

namespace mirgen::emulator {

template <class T>
MIRGEN_UNCHECKED T peek(T* address) { return *address; }
template <class T>
MIRGEN_UNCHECKED void poke(T* address, T value) { *address = value; }

template <class T, class Update>
MIRGEN_INLINE T atomic(T* address, Update update, MirgenAccess kind = MIRGEN_ATOMIC) {
    if (reinterpret_cast<size_t>(address) % sizeof(T)) mirgen_fail("a misaligned atomic update");
    mirgen_access(address, sizeof(T), kind);
    const T old = peek(address);
    poke(address, T(update(old)));
    return old;
}

}  // namespace mirgen::emulator

#define MIRGEN_ATOMIC_AT(name, update, ...)                                                       \
    template <class T>                                                                            \
    MIRGEN_INLINE T name(T* address, mirgen::emulator::OneOf<T, __VA_ARGS__> value) {             \
        return mirgen::emulator::atomic(address, [&]([[maybe_unused]] T old) { return update; }); \
    }
#define MIRGEN_ATOMICS(name, ...)                                                  \
    MIRGEN_ATOMIC_AT(name, __VA_ARGS__) MIRGEN_ATOMIC_AT(name##_block, __VA_ARGS__) \
    MIRGEN_ATOMIC_AT(name##_system, __VA_ARGS__)
#define MIRGEN_WORDS int, unsigned, unsigned long long
MIRGEN_ATOMICS(atomicAdd, old + value, MIRGEN_WORDS, float, double, __half, __half2, __nv_bfloat16, __nv_bfloat162)
MIRGEN_ATOMICS(atomicSub, old - value, int, unsigned)
MIRGEN_ATOMICS(atomicExch, value, MIRGEN_WORDS, float)
MIRGEN_ATOMICS(atomicMin, min(old, value), MIRGEN_WORDS, long long)
MIRGEN_ATOMICS(atomicMax, max(old, value), MIRGEN_WORDS, long long)
MIRGEN_ATOMICS(atomicAnd, old & value, MIRGEN_WORDS, long long)
MIRGEN_ATOMICS(atomicOr, old | value, MIRGEN_WORDS, long long)
MIRGEN_ATOMICS(atomicXor, old ^ value, MIRGEN_WORDS, long long)
MIRGEN_ATOMICS(atomicInc, old >= value ? 0 : old + 1, unsigned)
MIRGEN_ATOMICS(atomicDec, old == 0 || old > value ? value : old - 1, unsigned)
#undef MIRGEN_ATOMICS
#undef MIRGEN_ATOMIC_AT

template <class T>
MIRGEN_INLINE T atomicCAS(T* address, mirgen::emulator::OneOf<T, MIRGEN_WORDS, unsigned short> expected,
                          std::common_type_t<T> value) {
    return mirgen::emulator::atomic(address, [&](T old) { return old == expected ? value : old; }, MIRGEN_SWAP);
}
#undef MIRGEN_WORDS
#define atomicCAS_block atomicCAS
#define atomicCAS_system atomicCAS
