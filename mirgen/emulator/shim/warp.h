// Shuffles, votes and reductions across a warp.
#pragma once

namespace mirgen::emulator {

MIRGEN_INLINE int lane() {
    return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
}

// Gives each lane of a warp the values of all 32. It is what a twin of a warp-wide instruction needs.
template <class T>
MIRGEN_INLINE void gather(const T& value, T (&lanes)[32]) {
    mirgen_exchange("gather", ~0u, &value, sizeof(T), lanes, -1);
}

// CUDA shuffles numbers and pairs of halves, and no other vector or struct.
template <class T>
using Shuffled = std::enable_if_t<std::is_convertible_v<T, float> || std::is_same_v<T, __half2> ||
                                  std::is_same_v<T, __nv_bfloat162>, T>;

template <class T>
MIRGEN_INLINE T shuffle(const char* operation, unsigned mask, T value, int source) {
    T result;
    mirgen_exchange(operation, mask, &value, sizeof(T), &result, source);
    return result;
}

template <class T, class Step>
MIRGEN_UNCHECKED T fold_lanes(const T (&values)[32], unsigned lanes, T result, Step step) {
    for (; lanes; lanes &= lanes - 1) result = step(result, values[__builtin_ctz(lanes)]);
    return result;
}

// Combines this lane's value with those of the others in the mask.
template <class T, class Step>
MIRGEN_INLINE T reduce(const char* operation, unsigned mask, T value, Step step) {
    T values[32];
    const unsigned lanes = mirgen_exchange(operation, mask, &value, sizeof(T), values, -1);
    return fold_lanes(values, lanes & ~(1u << lane()), value, step);
}

MIRGEN_INLINE unsigned ballot(const char* operation, unsigned mask, bool vote) {
    return reduce(operation, mask, unsigned(vote) << lane(), [](unsigned a, unsigned b) { return a | b; });
}

}  // namespace mirgen::emulator

MIRGEN_INLINE void __syncwarp(unsigned mask = ~0u) { mirgen_sync_warp(mask); }

template <class T>
MIRGEN_INLINE mirgen::emulator::Shuffled<T> __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    const int lane = mirgen::emulator::lane();
    return mirgen::emulator::shuffle(__func__, mask, value, (lane & -width) | (source & (width - 1)));
}
template <class T>
MIRGEN_INLINE mirgen::emulator::Shuffled<T> __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    const int lane = mirgen::emulator::lane(), source = lane - int(delta % 32);
    return mirgen::emulator::shuffle(__func__, mask, value, source >= (lane & -width) ? source : lane);
}
template <class T>
MIRGEN_INLINE mirgen::emulator::Shuffled<T> __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    const int lane = mirgen::emulator::lane(), source = lane + int(delta % 32);
    return mirgen::emulator::shuffle(__func__, mask, value, source <= (lane | (width - 1)) ? source : lane);
}
template <class T>
MIRGEN_INLINE mirgen::emulator::Shuffled<T> __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
    const int lane = mirgen::emulator::lane(), source = lane ^ (bits & 31);
    return mirgen::emulator::shuffle(__func__, mask, value, source <= (lane | (width - 1)) ? source : lane);
}

MIRGEN_INLINE unsigned __ballot_sync(unsigned mask, int vote) { return mirgen::emulator::ballot(__func__, mask, vote); }
MIRGEN_INLINE int __any_sync(unsigned mask, int vote) { return mirgen::emulator::ballot(__func__, mask, vote) != 0; }
MIRGEN_INLINE int __all_sync(unsigned mask, int vote) { return mirgen::emulator::ballot(__func__, mask, !vote) == 0; }

template <class T>
MIRGEN_INLINE unsigned __match_any_sync(unsigned mask, T value) {
    T values[32];
    unsigned lanes = mirgen_exchange(__func__, mask, &value, sizeof(T), values, -1);
    for (int lane = 0; lane < 32; ++lane) {
        if (memcmp(&values[lane], &value, sizeof(T))) lanes &= ~(1u << lane);
    }
    return lanes;
}
template <class T>
MIRGEN_INLINE unsigned __match_all_sync(unsigned mask, T value, int* all) {
    const unsigned same = __match_any_sync(mask, value);
    *all = same == __ballot_sync(mask, 1);
    return *all ? mask : 0;
}

#define MIRGEN_REDUCE(name, T, step)                                                       \
    MIRGEN_INLINE T __reduce_##name##_sync(unsigned mask, T value) {                       \
        return mirgen::emulator::reduce(__func__, mask, value, [](T a, T b) { return step; }); \
    }
MIRGEN_REDUCE(add, int, a + b)
MIRGEN_REDUCE(min, int, min(a, b))
MIRGEN_REDUCE(max, int, max(a, b))
MIRGEN_REDUCE(add, unsigned, a + b)
MIRGEN_REDUCE(min, unsigned, min(a, b))
MIRGEN_REDUCE(max, unsigned, max(a, b))
MIRGEN_REDUCE(and, unsigned, a & b)
MIRGEN_REDUCE(or, unsigned, a | b)
MIRGEN_REDUCE(xor, unsigned, a ^ b)
#undef MIRGEN_REDUCE
