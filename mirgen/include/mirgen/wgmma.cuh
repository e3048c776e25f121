// Products by a warpgroup: four warps, the first of which is a multiple of four. They need sm_90a.
//
// An operand in shared memory is made of panels. A panel's rows have Swizzle bytes, or 16 with no swizzle,
// and follow each other. A TMA load writes just that, and so do stores at `swizzled` offsets.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "mirgen/barriers.cuh"

namespace mirgen {

// Tells `wgmma` where 16 values of k are, for each m of A or each n of B.
template <bool Transposed>
struct Descriptor {
    unsigned start, strides;

    // The same layout, a multiple of 16 bytes further on.
    __device__ __forceinline__ Descriptor operator+(int bytes) const { return {start + (bytes >> 4), strides}; }
    __device__ __forceinline__ unsigned long long bits() const { return (unsigned long long)strides << 32 | start; }
};

namespace detail {

template <int Swizzle>
constexpr unsigned GROUP_BYTES = 8 * (Swizzle ? Swizzle : 16);

template <int Swizzle, bool Transposed>
__device__ __forceinline__ Descriptor<Transposed> descriptor(const void* start, unsigned leading, unsigned stride) {
    static_assert(swizzled<Swizzle>(0) == 0);
    constexpr unsigned mode = Swizzle == 128 ? 1 : Swizzle == 64 ? 2 : Swizzle == 32 ? 3 : 0;
#ifdef MIRGEN_EMULATOR
    const unsigned address = mirgen_operand_address(start);
#else
    // In a cluster, the higher bits tell the block.
    const unsigned address = unsigned(__cvta_generic_to_shared(start)) & 0x3FFFF;
#endif
    return {address >> 4 | leading >> 4 << 16, stride >> 4 | mode << 30};
}

}  // namespace detail

// An operand with a row for each m or n. `start` is where the first row's values would be with no swizzle,
// so the next 16 values of k are 32 bytes on. `group_bytes` lead from a row to the eighth after it.
// `panel_bytes` lead to the next panel, which only rows of 16 bytes need.
template <int Swizzle>
__device__ __forceinline__ Descriptor<false> describe(
    const void* start, unsigned panel_bytes = 0, unsigned group_bytes = detail::GROUP_BYTES<Swizzle>) {
    return detail::descriptor<Swizzle, false>(start, Swizzle ? 16 : panel_bytes, group_bytes);
}

// An operand with a row for each k, so the next 16 values of k are 16 rows on. `panel_bytes` lead to the
// panel that has the next values of m or n.
template <int Swizzle>
__device__ __forceinline__ Descriptor<true> describe_transposed(
    const void* start, unsigned panel_bytes = 0, unsigned group_bytes = detail::GROUP_BYTES<Swizzle>) {
    return detail::descriptor<Swizzle, true>(start, Swizzle ? panel_bytes : group_bytes, Swizzle ? group_bytes : panel_bytes);
}

namespace detail {

template <class Element> struct IsHalf;
template <> struct IsHalf<__half> { static constexpr bool value = true; };
template <> struct IsHalf<__nv_bfloat16> { static constexpr bool value = false; };

#ifdef MIRGEN_EMULATOR
template <int N>
struct Wgmma {
    template <bool Half, bool TransposedB>
    static __forceinline__ void run(float* sum, const unsigned (&a)[4], unsigned long long b, bool add) {
        mirgen_wgmma(N, Half ? MIRGEN_F16 : MIRGEN_BF16, sum, a, 0, b, add | TransposedB * MIRGEN_TRANSPOSED_B);
    }
    template <bool Half, bool TransposedA, bool TransposedB>
    static __forceinline__ void run(float* sum, unsigned long long a, unsigned long long b, bool add) {
        mirgen_wgmma(N, Half ? MIRGEN_F16 : MIRGEN_BF16, sum, nullptr, a, b,
                     add | TransposedA * MIRGEN_TRANSPOSED_A | TransposedB * MIRGEN_TRANSPOSED_B);
    }
};

template <class Registers>
__forceinline__ void pin(const Registers&) {}
#else
// The instruction names each of its N / 2 sums, and inline PTX cannot count, so these lists spell them out.
#define MIRGEN_SUMS_8(first, next) first(0) next(1) next(2) next(3)
#define MIRGEN_SUMS_16(first, next) MIRGEN_SUMS_8(first, next) next(4) next(5) next(6) next(7)
#define MIRGEN_SUMS_24(first, next) MIRGEN_SUMS_16(first, next) next(8) next(9) next(10) next(11)
#define MIRGEN_SUMS_32(first, next) MIRGEN_SUMS_24(first, next) next(12) next(13) next(14) next(15)
#define MIRGEN_SUMS_40(first, next) MIRGEN_SUMS_32(first, next) next(16) next(17) next(18) next(19)
#define MIRGEN_SUMS_48(first, next) MIRGEN_SUMS_40(first, next) next(20) next(21) next(22) next(23)
#define MIRGEN_SUMS_56(first, next) MIRGEN_SUMS_48(first, next) next(24) next(25) next(26) next(27)
#define MIRGEN_SUMS_64(first, next) MIRGEN_SUMS_56(first, next) next(28) next(29) next(30) next(31)
#define MIRGEN_SUMS_72(first, next) MIRGEN_SUMS_64(first, next) next(32) next(33) next(34) next(35)
#define MIRGEN_SUMS_80(first, next) MIRGEN_SUMS_72(first, next) next(36) next(37) next(38) next(39)
#define MIRGEN_SUMS_88(first, next) MIRGEN_SUMS_80(first, next) next(40) next(41) next(42) next(43)
#define MIRGEN_SUMS_96(first, next) MIRGEN_SUMS_88(first, next) next(44) next(45) next(46) next(47)
#define MIRGEN_SUMS_104(first, next) MIRGEN_SUMS_96(first, next) next(48) next(49) next(50) next(51)
#define MIRGEN_SUMS_112(first, next) MIRGEN_SUMS_104(first, next) next(52) next(53) next(54) next(55)
#define MIRGEN_SUMS_120(first, next) MIRGEN_SUMS_112(first, next) next(56) next(57) next(58) next(59)
#define MIRGEN_SUMS_128(first, next) MIRGEN_SUMS_120(first, next) next(60) next(61) next(62) next(63)
#define MIRGEN_SUMS_136(first, next) MIRGEN_SUMS_128(first, next) next(64) next(65) next(66) next(67)
#define MIRGEN_SUMS_144(first, next) MIRGEN_SUMS_136(first, next) next(68) next(69) next(70) next(71)
#define MIRGEN_SUMS_152(first, next) MIRGEN_SUMS_144(first, next) next(72) next(73) next(74) next(75)
#define MIRGEN_SUMS_160(first, next) MIRGEN_SUMS_152(first, next) next(76) next(77) next(78) next(79)
#define MIRGEN_SUMS_168(first, next) MIRGEN_SUMS_160(first, next) next(80) next(81) next(82) next(83)
#define MIRGEN_SUMS_176(first, next) MIRGEN_SUMS_168(first, next) next(84) next(85) next(86) next(87)
#define MIRGEN_SUMS_184(first, next) MIRGEN_SUMS_176(first, next) next(88) next(89) next(90) next(91)
#define MIRGEN_SUMS_192(first, next) MIRGEN_SUMS_184(first, next) next(92) next(93) next(94) next(95)
#define MIRGEN_SUMS_200(first, next) MIRGEN_SUMS_192(first, next) next(96) next(97) next(98) next(99)
#define MIRGEN_SUMS_208(first, next) MIRGEN_SUMS_200(first, next) next(100) next(101) next(102) next(103)
#define MIRGEN_SUMS_216(first, next) MIRGEN_SUMS_208(first, next) next(104) next(105) next(106) next(107)
#define MIRGEN_SUMS_224(first, next) MIRGEN_SUMS_216(first, next) next(108) next(109) next(110) next(111)
#define MIRGEN_SUMS_232(first, next) MIRGEN_SUMS_224(first, next) next(112) next(113) next(114) next(115)
#define MIRGEN_SUMS_240(first, next) MIRGEN_SUMS_232(first, next) next(116) next(117) next(118) next(119)
#define MIRGEN_SUMS_248(first, next) MIRGEN_SUMS_240(first, next) next(120) next(121) next(122) next(123)
#define MIRGEN_SUMS_256(first, next) MIRGEN_SUMS_248(first, next) next(124) next(125) next(126) next(127)
#define MIRGEN_FIRST_NAME(i) "%" #i
#define MIRGEN_NEXT_NAME(i) ", %" #i
#define MIRGEN_FIRST_SUM(i) "+f"(sum[i])
#define MIRGEN_NEXT_SUM(i) , "+f"(sum[i])

// `operands` is the text after the sums. The rest are the inputs, of which `add` is number `adds`.
#define MIRGEN_INSTRUCTION(n, type, adds, operands, ...)                                              \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #adds ", 0;\n"                                \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type                      \
                 " {" MIRGEN_SUMS_##n(MIRGEN_FIRST_NAME, MIRGEN_NEXT_NAME) "}, " operands "; }"       \
                 : MIRGEN_SUMS_##n(MIRGEN_FIRST_SUM, MIRGEN_NEXT_SUM) : "r"(int(add)), __VA_ARGS__)
#define MIRGEN_EITHER_TYPE(n, ...) \
    if constexpr (Half) MIRGEN_INSTRUCTION(n, "f16", __VA_ARGS__); else MIRGEN_INSTRUCTION(n, "bf16", __VA_ARGS__)

// After n come the numbers of the seven inputs.
#define MIRGEN_WGMMA(n, i0, i1, i2, i3, i4, i5, i6)                                                                 \
    template <>                                                                                                     \
    struct Wgmma<n> {                                                                                               \
        template <bool Half, bool TransposedB>                                                                      \
        static __device__ __forceinline__ void run(float* sum, const unsigned (&a)[4], unsigned long long b, bool add) { \
            MIRGEN_EITHER_TYPE(n, i0, "{%" #i1 ", %" #i2 ", %" #i3 ", %" #i4 "}, %" #i5 ", add, 1, 1, %" #i6,       \
                               "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(TransposedB)));          \
        }                                                                                                           \
        template <bool Half, bool TransposedA, bool TransposedB>                                                    \
        static __device__ __forceinline__ void run(float* sum, unsigned long long a, unsigned long long b, bool add) { \
            MIRGEN_EITHER_TYPE(n, i0, "%" #i1 ", %" #i2 ", add, 1, 1, %" #i3 ", %" #i4,                             \
                               "l"(a), "l"(b), "n"(int(TransposedA)), "n"(int(TransposedB)));                       \
        }                                                                                                           \
    };

template <int N> struct Wgmma;
MIRGEN_WGMMA(8, 4, 5, 6, 7, 8, 9, 10)
MIRGEN_WGMMA(16, 8, 9, 10, 11, 12, 13, 14)
MIRGEN_WGMMA(24, 12, 13, 14, 15, 16, 17, 18)
MIRGEN_WGMMA(32, 16, 17, 18, 19, 20, 21, 22)
MIRGEN_WGMMA(40, 20, 21, 22, 23, 24, 25, 26)
MIRGEN_WGMMA(48, 24, 25, 26, 27, 28, 29, 30)
MIRGEN_WGMMA(56, 28, 29, 30, 31, 32, 33, 34)
MIRGEN_WGMMA(64, 32, 33, 34, 35, 36, 37, 38)
MIRGEN_WGMMA(72, 36, 37, 38, 39, 40, 41, 42)
MIRGEN_WGMMA(80, 40, 41, 42, 43, 44, 45, 46)
MIRGEN_WGMMA(88, 44, 45, 46, 47, 48, 49, 50)
MIRGEN_WGMMA(96, 48, 49, 50, 51, 52, 53, 54)
MIRGEN_WGMMA(104, 52, 53, 54, 55, 56, 57, 58)
MIRGEN_WGMMA(112, 56, 57, 58, 59, 60, 61, 62)
MIRGEN_WGMMA(120, 60, 61, 62, 63, 64, 65, 66)
MIRGEN_WGMMA(128, 64, 65, 66, 67, 68, 69, 70)
MIRGEN_WGMMA(136, 68, 69, 70, 71, 72, 73, 74)
MIRGEN_WGMMA(144, 72, 73, 74, 75, 76, 77, 78)
MIRGEN_WGMMA(152, 76, 77, 78, 79, 80, 81, 82)
MIRGEN_WGMMA(160, 80, 81, 82, 83, 84, 85, 86)
MIRGEN_WGMMA(168, 84, 85, 86, 87, 88, 89, 90)
MIRGEN_WGMMA(176, 88, 89, 90, 91, 92, 93, 94)
MIRGEN_WGMMA(184, 92, 93, 94, 95, 96, 97, 98)
MIRGEN_WGMMA(192, 96, 97, 98, 99, 100, 101, 102)
MIRGEN_WGMMA(200, 100, 101, 102, 103, 104, 105, 106)
MIRGEN_WGMMA(208, 104, 105, 106, 107, 108, 109, 110)
MIRGEN_WGMMA(216, 108, 109, 110, 111, 112, 113, 114)
MIRGEN_WGMMA(224, 112, 113, 114, 115, 116, 117, 118)
MIRGEN_WGMMA(232, 116, 117, 118, 119, 120, 121, 122)
MIRGEN_WGMMA(240, 120, 121, 122, 123, 124, 125, 126)
MIRGEN_WGMMA(248, 124, 125, 126, 127, 128, 129, 130)
MIRGEN_WGMMA(256, 128, 129, 130, 131, 132, 133, 134)

// Keeps the compiler from moving a register's uses past this point.
__device__ __forceinline__ void pin(float& value) { asm volatile("" : "+f"(value) :: "memory"); }
__device__ __forceinline__ void pin(unsigned& value) { asm volatile("" : "+r"(value) :: "memory"); }
template <class Item, int Count>
__device__ __forceinline__ void pin(Item (&items)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; ++i) pin(items[i]);
}
#endif

}  // namespace detail

// Starts sum = A B, or sum += A B if `add`, with A 64x16 and B 16xN in Element: __nv_bfloat16 or __half.
// N is twice the length of `sum`, and a multiple of 8 up to 256. All 128 threads must call it.
// Warp w has rows 16w to 16w + 15. With g = lane / 4 and t = lane % 4, a lane has
//     sum[4j + i] = C[16w + g + 8 * (i / 2)][8j + 2t + i % 2]
// and in `a` what mma_bf16 calls a0 to a3. Until the wait, `sum` may be used by further products only, and
// the array `a` must last and stay as it is.
template <class Element, int Sums, bool Transposed>
__device__ __forceinline__ void wgmma(float (&sum)[Sums], const unsigned (&a)[4], Descriptor<Transposed> b, bool add = true) {
    static_assert(Sums % 4 == 0 && Sums <= 128, "wgmma has N / 2 sums, and N is a multiple of 8 up to 256");
    detail::Wgmma<2 * Sums>::template run<detail::IsHalf<Element>::value, Transposed>(sum, a, b.bits(), add);
}

// The same with A in shared memory.
template <class Element, int Sums, bool TransposedA, bool TransposedB>
__device__ __forceinline__ void wgmma(float (&sum)[Sums], Descriptor<TransposedA> a, Descriptor<TransposedB> b, bool add = true) {
    static_assert(Sums % 4 == 0 && Sums <= 128, "wgmma has N / 2 sums, and N is a multiple of 8 up to 256");
    detail::Wgmma<2 * Sums>::template run<detail::IsHalf<Element>::value, TransposedA, TransposedB>(sum, a.bits(), b.bits(), add);
}

template <int Sums, class A, bool Transposed>
__device__ __forceinline__ void wgmma_bf16(float (&sum)[Sums], const A& a, Descriptor<Transposed> b, bool add = true) {
    wgmma<__nv_bfloat16>(sum, a, b, add);
}

template <int Sums, class A, bool Transposed>
__device__ __forceinline__ void wgmma_f16(float (&sum)[Sums], const A& a, Descriptor<Transposed> b, bool add = true) {
    wgmma<__half>(sum, a, b, add);
}

// Comes before the first product, and between other code's writes of sums or of `a` and the next product.
// It takes those arrays.
template <class... Arrays>
__device__ __forceinline__ void wgmma_fence(Arrays&... registers) {
    (detail::pin(registers), ...);
#ifdef MIRGEN_EMULATOR
    mirgen_wgmma_fence();
#else
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#endif
}

// Makes a group of the products that have been started since the last group.
__device__ __forceinline__ void wgmma_commit() {
#ifdef MIRGEN_EMULATOR
    mirgen_wgmma_commit();
#else
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
#endif
}

// Waits for all but the latest Pending groups. It takes the arrays of sums that are then complete. Any thread
// of the warpgroup may then hand those groups' shared memory back.
template <int Pending = 0, class... Arrays>
__device__ __forceinline__ void wgmma_wait(Arrays&... sums) {
#ifdef MIRGEN_EMULATOR
    mirgen_wgmma_wait(Pending);
#else
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(Pending) : "memory");
#endif
    (detail::pin(sums), ...);
}

// A warpgroup gives up all but this many registers of each thread. The launch needs `resident`.
template <int Registers>
__device__ __forceinline__ void shrink_registers() {
    static_assert(Registers % 8 == 0 && Registers >= 24 && Registers <= 256, "registers are a multiple of 8 from 24 to 256");
#ifndef MIRGEN_EMULATOR
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(Registers));
#endif
}

// A warpgroup waits until others have given up enough for each of its threads to have this many.
template <int Registers>
__device__ __forceinline__ void grow_registers() {
    static_assert(Registers % 8 == 0 && Registers >= 24 && Registers <= 256, "registers are a multiple of 8 from 24 to 256");
#ifndef MIRGEN_EMULATOR
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(Registers));
#endif
}

}  // namespace mirgen
