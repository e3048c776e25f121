// Atomics. Only one thread runs at a time, so each is a plain update that the race check knows of.
#pragma once

namespace mirgen::emulator {

template <class T> struct Same { using type = T; };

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

#define MIRGEN_ATOMIC_AT(name, update)                                                    \
    template <class T>                                                                    \
    MIRGEN_INLINE T name(T* address, typename mirgen::emulator::Same<T>::type value) {    \
        return mirgen::emulator::atomic(address, [&]([[maybe_unused]] T old) { return update; }); \
    }
#define MIRGEN_ATOMICS(name, update) \
    MIRGEN_ATOMIC_AT(name, update) MIRGEN_ATOMIC_AT(name##_block, update) MIRGEN_ATOMIC_AT(name##_system, update)
MIRGEN_ATOMICS(atomicAdd, old + value)
MIRGEN_ATOMICS(atomicSub, old - value)
MIRGEN_ATOMICS(atomicExch, value)
MIRGEN_ATOMICS(atomicMin, min(old, value))
MIRGEN_ATOMICS(atomicMax, max(old, value))
MIRGEN_ATOMICS(atomicAnd, old & value)
MIRGEN_ATOMICS(atomicOr, old | value)
MIRGEN_ATOMICS(atomicXor, old ^ value)
MIRGEN_ATOMICS(atomicInc, old >= value ? 0 : old + 1)
MIRGEN_ATOMICS(atomicDec, old == 0 || old > value ? value : old - 1)
#undef MIRGEN_ATOMICS
#undef MIRGEN_ATOMIC_AT

template <class T>
MIRGEN_INLINE T atomicCAS(T* address, typename mirgen::emulator::Same<T>::type expected,
                          typename mirgen::emulator::Same<T>::type value) {
    return mirgen::emulator::atomic(address, [&](T old) { return old == expected ? value : old; }, MIRGEN_SWAP);
}
#define atomicCAS_block atomicCAS
#define atomicCAS_system atomicCAS
