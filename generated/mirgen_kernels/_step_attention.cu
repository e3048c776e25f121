// _step_attention.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/attention/step_attention.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

[[maybe_unused]] constexpr long long TILE_KEYS = 16;
[[maybe_unused]] constexpr long long TILE_HEADS = 8;
[[maybe_unused]] constexpr long long head_dim = MIRGEN_head_dim;
[[maybe_unused]] constexpr long long kv_heads = MIRGEN_kv_heads;
[[maybe_unused]] constexpr long long page_size = MIRGEN_page_size;
[[maybe_unused]] constexpr long long group = MIRGEN_group;
[[maybe_unused]] constexpr bool split = MIRGEN_split;
[[maybe_unused]] constexpr bool streams = MIRGEN_streams;
[[maybe_unused]] constexpr long long padded_dim = MIRGEN_padded_dim;
[[maybe_unused]] constexpr long long warps = MIRGEN_warps;
[[maybe_unused]] constexpr long long warp_bytes = MIRGEN_warp_bytes;

#line 1 "templates/attention/key_tile.cuh"
// A warp attends to 16 keys at a time, for up to eight heads. Keys and values go straight into registers.
//
// The keys, and then the values' dimensions, are the mma's 16 rows, so few heads waste little. A sum does not
// care for the order of its terms, so a lane takes whole runs of eight dimensions.
#line 1 "templates/linear/operands.cuh"
// Pairs of 16-bit numbers, as the tensor cores take them.
#line 3 "templates/linear/operands.cuh"
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#line 1 "mirgen/memory.cuh"
// Wide loads and stores.

#line 4 "mirgen/memory.cuh"
namespace mirgen {

// N elements that move as one access of up to 16 bytes.
template <class T, int N = 16 / sizeof(T)>
struct alignas(sizeof(T) * N) Vec {
    static_assert(sizeof(T) * N <= 16, "one access moves at most 16 bytes");
    T item[N];
    __device__ __forceinline__ T& operator[](int index) { return item[index]; }
    __device__ __forceinline__ const T& operator[](int index) const { return item[index]; }
};

__device__ __forceinline__ bool is_aligned(const void* pointer, unsigned bytes = 16) {
    return reinterpret_cast<unsigned long long>(pointer) % bytes == 0;
}

// The same bits as another type of the same size.
template <class To, class From>
__device__ __forceinline__ To bit_cast(const From& from) {
    static_assert(sizeof(To) == sizeof(From), "bit_cast keeps the size");
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
}

namespace detail {
template <int Bytes> struct Word;
template <> struct Word<1> { using type = unsigned char; };
template <> struct Word<2> { using type = unsigned short; };
template <> struct Word<4> { using type = unsigned; };
template <> struct Word<8> { using type = uint2; };
template <> struct Word<16> { using type = uint4; };
}  // namespace detail

// Loads a V, such as a Vec, from an address that is aligned to V's size.
template <class V>
__device__ __forceinline__ V load(const void* pointer) {
    using Word = typename detail::Word<sizeof(V)>::type;
    const Word word = *static_cast<const Word*>(pointer);
    return bit_cast<V>(word);
}

template <class V>
__device__ __forceinline__ void store(void* pointer, const V& value) {
    using Word = typename detail::Word<sizeof(V)>::type;
    *static_cast<Word*>(pointer) = bit_cast<Word>(value);
}

#ifndef MIRGEN_EMULATOR
// `load` is the start of the instruction. The rest is its clobber list, if it has one.
#define MIRGEN_LOAD_PAST_L1(load, ...)                                                                     \
    uint4 word;                                                                                            \
    if (sizeof(V) == 8) {                                                                                  \
        asm volatile(load ".L1::no_allocate.v2.u32 {%0, %1}, [%2];"                                        \
                     : "=r"(word.x), "=r"(word.y) : "l"(pointer) __VA_ARGS__);                             \
    } else if (WholeLine) {                                                                                \
        asm volatile(load ".L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"                       \
                     : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w) : "l"(pointer) __VA_ARGS__); \
    } else {                                                                                               \
        asm volatile(load ".L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"                                \
                     : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w) : "l"(pointer) __VA_ARGS__); \
    }                                                                                                      \
    V value;                                                                                               \
    memcpy(&value, &word, sizeof(V));                                                                      \
    return value
#endif

#line 70 "mirgen/memory.cuh"
// Loads 8 or 16 aligned bytes of global memory that are read only once. They pass by L1, which stays
// free for data that is used again. With WholeLine, L2 fetches the rest of their 128-byte line at the
// same time.
template <class V, bool WholeLine = false>
__device__ __forceinline__ V load_streaming(const void* pointer) {
    static_assert(sizeof(V) == 16 || (sizeof(V) == 8 && !WholeLine), "load_streaming moves 8 or 16 bytes");
#ifdef MIRGEN_EMULATOR
    return load<V>(pointer);
#else
#line 79 "mirgen/memory.cuh"
    MIRGEN_LOAD_PAST_L1("ld.global", : "memory");
#endif
#line 81 "mirgen/memory.cuh"
}

// The same by the read-only path, for bytes such as weights that nothing writes during this kernel's
// life. In an overlapping launch, that life starts before the kernels ahead of it have ended, and the
// load may move above the wait for them.
template <class V, bool WholeLine = false>
__device__ __forceinline__ V load_once(const void* pointer) {
    static_assert(sizeof(V) == 16 || (sizeof(V) == 8 && !WholeLine), "load_once moves 8 or 16 bytes");
#ifdef MIRGEN_EMULATOR
    return bit_cast<V>(__ldg(static_cast<const typename detail::Word<sizeof(V)>::type*>(pointer)));
#else
#line 92 "mirgen/memory.cuh"
    MIRGEN_LOAD_PAST_L1("ld.global.nc");
#endif
#line 94 "mirgen/memory.cuh"
}

#undef MIRGEN_LOAD_PAST_L1

}  // namespace mirgen
#line 1 "mirgen/mma.cuh"
// Matrix products on the tensor cores.

#line 4 "mirgen/mma.cuh"
namespace mirgen {

// sum += A B for one warp, with A 16x16 and B 16x8 in bf16, and the sum 16x8 in f32. All 32 lanes
// must call it. A word holds two neighbours along k. With g = lane / 4 and t = lane % 4, a lane has
//     a0 = A[g][2t]    a1 = A[g + 8][2t]    a2 = A[g][2t + 8]    a3 = A[g + 8][2t + 8]
//     b0 = B[2t][g]    b1 = B[2t + 8][g]
//     sum = {C[g][2t], C[g][2t + 1], C[g + 8][2t], C[g + 8][2t + 1]}
#ifdef MIRGEN_EMULATOR
MIRGEN_UNCHECKED inline void mma_bf16(
    float (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    struct Operands { unsigned a[2][2], b[2]; } lanes[32];
    emulator::gather(Operands{{{a0, a1}, {a2, a3}}, {b0, b1}}, lanes);
    const int lane = emulator::lane(), g = lane / 4, t = lane % 4;
    for (int i = 0; i < 4; ++i) {
        for (int k = 0; k < 8; ++k) {
            const unsigned a = lanes[4 * g + k % 4].a[k / 4][i / 2];
            const unsigned b = lanes[4 * (2 * t + i % 2) + k % 4].b[k / 4];
            sum[i] += __uint_as_float(a << 16) * __uint_as_float(b << 16) +
                      __uint_as_float(a & 0xFFFF0000) * __uint_as_float(b & 0xFFFF0000);
        }
    }
}
#else
#line 27 "mirgen/mma.cuh"
__device__ __forceinline__ void mma_bf16(
    float (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
#endif

#line 37 "mirgen/mma.cuh"
// The same in f16.
#ifdef MIRGEN_EMULATOR
MIRGEN_UNCHECKED inline void mma_f16(
    float (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    const auto widen = [](unsigned half) {
        const float size = (half & 0x7C00) == 0x7C00 ? __uint_as_float(half << 13 | 0x7F800000)
                                                     : __uint_as_float((half & 0x7FFF) << 13) * 0x1p112f;
        return __builtin_copysignf(size, half & 0x8000 ? -1.0f : 1.0f);
    };
    const unsigned words[6] = {a0, a1, a2, a3, b0, b1};
    struct Operands { float item[6][2]; } own, lanes[32];
    for (int i = 0; i < 12; ++i) own.item[i / 2][i % 2] = widen(words[i / 2] >> i % 2 * 16 & 0xFFFF);
    emulator::gather(own, lanes);
    const int lane = emulator::lane(), g = lane / 4, t = lane % 4;
    for (int i = 0; i < 4; ++i) {
        for (int k = 0; k < 8; ++k) {
            const float* a = lanes[4 * g + k % 4].item[k / 4 * 2 + i / 2];
            const float* b = lanes[4 * (2 * t + i % 2) + k % 4].item[4 + k / 4];
            sum[i] += a[0] * b[0] + a[1] * b[1];
        }
    }
}
#else
#line 60 "mirgen/mma.cuh"
__device__ __forceinline__ void mma_f16(
    float (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
#endif

#line 70 "mirgen/mma.cuh"
// The same in tf32, which is an f32 without its last 13 bits, with A 16x8 and B 8x8:
//     a0 = A[g][t]    a1 = A[g + 8][t]    a2 = A[g][t + 4]    a3 = A[g + 8][t + 4]
//     b0 = B[t][g]    b1 = B[t + 4][g]
#ifdef MIRGEN_EMULATOR
MIRGEN_UNCHECKED inline void mma_tf32(float (&sum)[4], float a0, float a1, float a2, float a3, float b0, float b1) {
    struct Operands { float item[6]; } own = { {a0, a1, a2, a3, b0, b1} }, lanes[32];
    for (float& value : own.item) value = __uint_as_float(__float_as_uint(value) & 0xFFFFE000);
    emulator::gather(own, lanes);
    const int lane = emulator::lane(), g = lane / 4, t = lane % 4;
    for (int i = 0; i < 4; ++i) {
        for (int k = 0; k < 8; ++k) {
            sum[i] += lanes[4 * g + k % 4].item[k / 4 * 2 + i / 2] * lanes[4 * (2 * t + i % 2) + k % 4].item[4 + k / 4];
        }
    }
}
#else
#line 86 "mirgen/mma.cuh"
__device__ __forceinline__ void mma_tf32(float (&sum)[4], float a0, float a1, float a2, float a3, float b0, float b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(__float_as_uint(a0)), "r"(__float_as_uint(a1)), "r"(__float_as_uint(a2)), "r"(__float_as_uint(a3)),
          "r"(__float_as_uint(b0)), "r"(__float_as_uint(b1)));
}
#endif

#line 96 "mirgen/mma.cuh"
// The same for signed bytes, with A 16x32, B 32x8 and an exact sum. A word holds four neighbours along k:
//     a0 = A[g][4t]    a1 = A[g + 8][4t]    a2 = A[g][4t + 16]    a3 = A[g + 8][4t + 16]
//     b0 = B[4t][g]    b1 = B[4t + 16][g]
#ifdef MIRGEN_EMULATOR
MIRGEN_UNCHECKED inline void mma_i8(
    int (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    struct Operands { unsigned a[2][2], b[2]; } lanes[32];
    emulator::gather(Operands{{{a0, a2}, {a1, a3}}, {b0, b1}}, lanes);
    const int lane = emulator::lane(), g = lane / 4, t = lane % 4;
    for (int i = 0; i < 4; ++i) {
        for (int quarter = 0; quarter < 4; ++quarter) {
            const auto* a = reinterpret_cast<const signed char*>(lanes[4 * g + quarter].a[i / 2]);
            const auto* b = reinterpret_cast<const signed char*>(lanes[4 * (2 * t + i % 2) + quarter].b);
            for (int k = 0; k < 8; ++k) sum[i] += a[k] * b[k];
        }
    }
}
#else
#line 114 "mirgen/mma.cuh"
__device__ __forceinline__ void mma_i8(
    int (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
#endif

#line 124 "mirgen/mma.cuh"
// Loads four 8x8 matrices of 16-bit elements from shared memory, for one warp. Lanes 8i to 8i + 7 each
// give the address of a 16-byte row of matrix i. A lane gets, of each matrix, elements 2t and 2t + 1 of
// row g or, if Transposed, of column g: the layout of mma_bf16's operands.
#ifdef MIRGEN_EMULATOR
template <bool Transposed>
MIRGEN_UNCHECKED uint4 pick_from_matrices(uint4 own_row) {
    struct Row { unsigned short item[8]; } rows[32];
    emulator::gather(__builtin_bit_cast(Row, own_row), rows);
    const int lane = emulator::lane(), g = lane / 4, t = lane % 4;
    unsigned words[4];
    for (int i = 0; i < 4; ++i) {
        const Row* matrix = rows + 8 * i;
        words[i] = Transposed ? matrix[2 * t].item[g] | matrix[2 * t + 1].item[g] << 16
                              : matrix[g].item[2 * t] | matrix[g].item[2 * t + 1] << 16;
    }
    return {words[0], words[1], words[2], words[3]};
}
#endif

#line 143 "mirgen/mma.cuh"
template <bool Transposed = false>
__device__ __forceinline__ uint4 load_matrices(const void* row) {
#ifdef MIRGEN_EMULATOR
    return pick_from_matrices<Transposed>(*static_cast<const uint4*>(row));
#else
#line 148 "mirgen/mma.cuh"
    const unsigned address = __cvta_generic_to_shared(row);
    uint4 words;
    if (Transposed) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w) : "r"(address) : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w) : "r"(address) : "memory");
    }
    return words;
#endif
#line 159 "mirgen/mma.cuh"
}

}  // namespace mirgen

#line 9 "templates/linear/operands.cuh"
using Bf16 = __nv_bfloat16;
using F16 = __half;

template <class A, class B>
constexpr bool IS_SAME = false;
template <class A>
constexpr bool IS_SAME<A, A> = true;

template <class T>
struct Pair;

template <>
struct Pair<Bf16> {
    using Native = __nv_bfloat162;
    static constexpr int FRACTION_BITS = 7, BIAS = 127;
    static __device__ __forceinline__ float low(unsigned pair) { return __uint_as_float(pair << 16); }
    static __device__ __forceinline__ float high(unsigned pair) { return __uint_as_float(pair & 0xFFFF0000); }
};

template <>
struct Pair<F16> {
    using Native = __half2;
    static constexpr int FRACTION_BITS = 10, BIAS = 15;
    static __device__ __forceinline__ float low(unsigned pair) { return __low2float(mirgen::bit_cast<Native>(pair)); }
    static __device__ __forceinline__ float high(unsigned pair) { return __high2float(mirgen::bit_cast<Native>(pair)); }
};

__host__ __device__ constexpr unsigned both(unsigned half) { return half * 0x10001u; }

template <class T>
__host__ __device__ constexpr unsigned two_to(int power) {
    return both((Pair<T>::BIAS + power) << Pair<T>::FRACTION_BITS);
}

template <class T>
__device__ __forceinline__ unsigned times(unsigned a, unsigned b) {
    using Native = typename Pair<T>::Native;
    return mirgen::bit_cast<unsigned>(__hmul2(mirgen::bit_cast<Native>(a), mirgen::bit_cast<Native>(b)));
}

template <class T>
__device__ __forceinline__ unsigned minus(unsigned a, unsigned b) {
    using Native = typename Pair<T>::Native;
    return mirgen::bit_cast<unsigned>(__hsub2(mirgen::bit_cast<Native>(a), mirgen::bit_cast<Native>(b)));
}

// (word & Mask) | Set. The compiler would spend two instructions on the two constants.
template <unsigned Mask, unsigned Set>
__device__ __forceinline__ unsigned masked_or(unsigned word) {
#ifdef MIRGEN_EMULATOR
    return (word & Mask) | Set;
#else
#line 61 "templates/linear/operands.cuh"
    unsigned result;
    asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(word), "n"(Mask), "n"(Set));
    return result;
#endif
#line 65 "templates/linear/operands.cuh"
}

template <class T>
__device__ __forceinline__ unsigned pair_of(float low, float high) {
    if (Pair<T>::BIAS == Pair<F16>::BIAS) return mirgen::bit_cast<unsigned>(__floats2half2_rn(low, high));
    return mirgen::bit_cast<unsigned>(__floats2bfloat162_rn(low, high));
}

// One half of a pair, twice.
__device__ __forceinline__ unsigned spread(unsigned pair, int half) { return __byte_perm(pair, 0, half ? 0x3232 : 0x1010); }

// sum += a b, for 16 rows, 16 columns and 8 tokens. Both types are exact in tf32, so mixed ones meet there.
template <class Weight, class Input>
__device__ __forceinline__ void multiply(float (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    using W = Pair<Weight>;
    using X = Pair<Input>;
    if (W::BIAS != X::BIAS) {
        mirgen::mma_tf32(sum, W::low(a[0]), W::low(a[1]), W::low(a[2]), W::low(a[3]), X::low(b0), X::low(b1));
        mirgen::mma_tf32(sum, W::high(a[0]), W::high(a[1]), W::high(a[2]), W::high(a[3]), X::high(b0), X::high(b1));
    } else if (W::BIAS == Pair<F16>::BIAS) {
        mirgen::mma_f16(sum, a[0], a[1], a[2], a[3], b0, b1);
    } else {
        mirgen::mma_bf16(sum, a[0], a[1], a[2], a[3], b0, b1);
    }
}

// One of some numbers that are bf16, f16 or f32, by `kind`.
__device__ __forceinline__ float number_at(const unsigned short* words, int kind, int index) {
    if (kind == 2) return __uint_as_float(words[2 * index] | unsigned(words[2 * index + 1]) << 16);
    return kind ? Pair<F16>::low(words[index]) : Pair<Bf16>::low(words[index]);
}

// Loads and stores of N elements, of which the first `count` exist, at any address.
template <int N, class T>
__device__ __forceinline__ void store_some(T* target, const float (&values)[N], int count) {
    constexpr int AT_ONCE = N * sizeof(T) <= 16 ? N : 16 / sizeof(T);
    if (count >= N && mirgen::is_aligned(target, AT_ONCE * sizeof(T))) {
#pragma unroll
        for (int first = 0; first < N; first += AT_ONCE) {
            mirgen::Vec<T, AT_ONCE> rounded;
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i) rounded[i] = T(values[first + i]);
            mirgen::store(target + first, rounded);
        }
        return;
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
        if (i < count) target[i] = T(values[i]);
    }
}

template <int N, class T>
__device__ __forceinline__ void load_some(float (&values)[N], const T* source, int count) {
    constexpr int AT_ONCE = N * sizeof(T) <= 16 ? N : 16 / sizeof(T);
    if (count >= N && mirgen::is_aligned(source, AT_ONCE * sizeof(T))) {
#pragma unroll
        for (int first = 0; first < N; first += AT_ONCE) {
            const auto loaded = mirgen::load<mirgen::Vec<T, AT_ONCE>>(source + first);
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i) values[first + i] = loaded[i];
        }
        return;
    }
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = i < count ? float(source[i]) : 0.0f;
}
#line 1 "templates/attention/pages.cuh"
// Where one sequence's keys and values are, and which of them a query sees.

#line 4 "templates/attention/pages.cuh"
constexpr float LOG2_E = 1.4426950408889634f;
// The largest score before any is seen. It is finite, so that differences from it are numbers.
constexpr float NO_SCORE = -3e38f;

__device__ __forceinline__ float minus_infinity() { return __uint_as_float(0xFF800000); }

// `exp2f` would spend more instructions on results that are too small to count.
__device__ __forceinline__ float power_of_two(float exponent) {
#ifdef MIRGEN_EMULATOR
    return exp2f(exponent);
#else
#line 15 "templates/attention/pages.cuh"
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
    return exponent;
#endif
#line 18 "templates/attention/pages.cuh"
}

// A sequence's row of the page table.
template <int PageSize>
struct PageRow {
    const int* entries;
    long long width, pages;

    __device__ __forceinline__ int clamped(int length) const { return max(0, int(min(1ll * length, min(width * PageSize, 0x7FF00000ll)))); }
    __device__ __forceinline__ int entry(unsigned position) const { return position / PageSize < width ? entries[position / PageSize] : -1; }
    __device__ __forceinline__ bool exists(int page) const { return 0 <= page && page < pages; }
};

// One head's keys, or its values.
template <class T, int PageSize>
struct HeadCache {
    T* start;
    long long page_stride, stride;

    __device__ __forceinline__ T* row(int page, unsigned position) const { return start + page * page_stride + position % PageSize * stride; }
};

// The first key that the query at a position sees.
__device__ __forceinline__ int window_start(int position, unsigned window) { return window && position >= 1ll * window ? position + 1 - window : 0; }

// What to multiply weighted values by, once their total and a sink are known. Scores are in powers of two.
__device__ __forceinline__ float final_factor(float top, float total, float sink) {
    const float both = fmaxf(top, sink), own = power_of_two(top - both), sum = total * own + power_of_two(sink - both);
    return total == 0.0f ? 0.0f : own / sum;
}

#line 9 "templates/attention/key_tile.cuh"
template <class T, int Dim, int Padded>
struct KeyTile {
    static constexpr int KEY_RUNS = Padded / 32, VALUE_RUNS = Padded / 64;
    uint4 keys[2][KEY_RUNS], values[4][VALUE_RUNS];

    // For the lane's heads, 2t and 2t + 1. `sums[4 * run + i]` are of dimensions 2i and 2i + 1 of a run of values.
    float sums[4 * VALUE_RUNS][4] = {}, tops[2] = {NO_SCORE, NO_SCORE}, totals[2] = {};

    static __device__ __forceinline__ int g() { return threadIdx.x % 32 / 4; }
    static __device__ __forceinline__ int t() { return threadIdx.x % 4; }
    static __device__ __forceinline__ int key_row(int i) { return g() + 8 * i; }
    static __device__ __forceinline__ int value_row(int i) { return 2 * t() + i % 2 + i / 2 * 8; }
    static __device__ __forceinline__ int key_dim(int run) { return 32 * run + 8 * t(); }
    static __device__ __forceinline__ int value_dim(int run) { return 64 * run + 8 * g(); }
    static __device__ __forceinline__ bool exists(int dim) { return Dim == Padded || dim < Dim; }

    // `fill(run, row, dim)` sets a run of eight from that row of the tile, or leaves it alone.
    template <class Fill>
    __device__ __forceinline__ void fill_keys(Fill fill) {
#pragma unroll
        for (int i = 0; i < 2 * KEY_RUNS; ++i) fill(keys[i / KEY_RUNS][i % KEY_RUNS], key_row(i / KEY_RUNS), key_dim(i % KEY_RUNS));
    }

    template <class Fill>
    __device__ __forceinline__ void fill_values(Fill fill) {
#pragma unroll
        for (int i = 0; i < 4 * VALUE_RUNS; ++i) fill(values[i / VALUE_RUNS][i % VALUE_RUNS], value_row(i / VALUE_RUNS), value_dim(i % VALUE_RUNS));
    }

    // `queries` has a row for each head, with zeros past Dim.
    template <int Pitch>
    __device__ __forceinline__ void score(float (&scores)[4], const T (&queries)[8][Pitch]) const {
        float halves[2][4] = {};
#pragma unroll
        for (int run = 0; run < KEY_RUNS; ++run) {
            const uint4 query = mirgen::load<uint4>(&queries[g()][key_dim(run)]), low = keys[0][run], high = keys[1][run];
            multiply<T, T>(halves[0], {low.x, high.x, low.y, high.y}, query.x, query.y);
            multiply<T, T>(halves[1], {low.z, high.z, low.w, high.w}, query.z, query.w);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) scores[i] = halves[0][i] + halves[1][i];
    }

    // Takes in the tile's rows from `begin` up to `end`.
    __device__ __forceinline__ void add(float (&scores)[4], float scale, int begin, int end) {
#pragma unroll
        for (int i = 0; i < 4; ++i) scores[i] = begin <= key_row(i / 2) && key_row(i / 2) < end ? scores[i] * scale : minus_infinity();
#pragma unroll
        for (int head = 0; head < 2; ++head) {
            float top = fmaxf(tops[head], fmaxf(scores[head], scores[head + 2]));
#pragma unroll
            for (int step = 4; step < 32; step *= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
            const float shrink = power_of_two(tops[head] - top);
            scores[head] = power_of_two(scores[head] - top);
            scores[head + 2] = power_of_two(scores[head + 2] - top);
            tops[head] = top;
            totals[head] = totals[head] * shrink + (scores[head] + scores[head + 2]);
#pragma unroll
            for (auto& sum : sums) sum[head] *= shrink, sum[head + 2] *= shrink;
        }
        const unsigned b0 = transposed(pair_of<T>(scores[0], scores[1])), b1 = transposed(pair_of<T>(scores[2], scores[3]));
#pragma unroll
        for (int i = 0; i < 4 * VALUE_RUNS; ++i) {
            const auto word = [&](int row) { return mirgen::bit_cast<mirgen::Vec<unsigned>>(values[row][i / 4])[i % 4]; };
            const unsigned a[4] = {__byte_perm(word(0), word(1), 0x5410), __byte_perm(word(0), word(1), 0x7632),
                                   __byte_perm(word(2), word(3), 0x5410), __byte_perm(word(2), word(3), 0x7632)};
            multiply<T, T>(sums[i], a, b0, b1);
        }
    }

    // Of an 8 by 8 matrix, from elements 2t and 2t + 1 of row g to those of column g.
    static __device__ __forceinline__ unsigned transposed(unsigned pair) {
        const unsigned first = __shfl_sync(~0u, pair, 8 * t() + g() / 2), second = __shfl_sync(~0u, pair, 8 * t() + 4 + g() / 2);
        return __byte_perm(first, second, g() % 2 ? 0x7632 : 0x5410);
    }

    // Writes a part for each of the first heads: the weighted values, the largest score and the total weight.
    template <int Heads>
    __device__ __forceinline__ void leave(float (&parts)[Heads][Dim + 4]) {
#pragma unroll
        for (int head = 0; head < 2; ++head) {
#pragma unroll
            for (int step = 4; step < 32; step *= 2) totals[head] += __shfl_xor_sync(~0u, totals[head], step);
            if (2 * t() + head >= Heads) continue;
            float* part = parts[2 * t() + head];
#pragma unroll
            for (int i = 0; i < 4 * VALUE_RUNS; i += 2) {
                const float4 four = {sums[i][head], sums[i][head + 2], sums[i + 1][head], sums[i + 1][head + 2]};
                if (exists(value_dim(i / 4))) mirgen::store(part + value_dim(i / 4) + i % 4 * 2, four);
            }
            if (g() == 0) mirgen::store(part + Dim, float2{tops[head], totals[head]});
        }
    }
};
#line 1 "templates/linear/copies.cuh"
// Dynamic shared memory, and copies into it of what is read only once.
#line 1 "mirgen/pipeline.cuh"
// Work that goes on in the background: copies into shared memory, and the launch of the next kernel.

#line 4 "mirgen/pipeline.cuh"
namespace mirgen {

// Starts copying 16 aligned bytes from global to shared memory. Unless `valid`, it reads nothing and
// writes zeros. The bytes are this thread's after `wait_for_copies`, and others' after a barrier too.
__device__ __forceinline__ void copy_async(void* shared, const void* global, bool valid = true) {
#ifdef MIRGEN_EMULATOR
    mirgen_copy_async(shared, valid ? global : nullptr);
#else
#line 12 "mirgen/pipeline.cuh"
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :: "r"(unsigned(__cvta_generic_to_shared(shared))), "l"(global), "r"(valid ? 16 : 0) : "memory");
#endif
#line 15 "mirgen/pipeline.cuh"
}

// Makes a group of the copies that this thread has started since its last group.
__device__ __forceinline__ void commit_copies() {
#ifdef MIRGEN_EMULATOR
    mirgen_commit_copies();
#else
#line 22 "mirgen/pipeline.cuh"
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
#line 24 "mirgen/pipeline.cuh"
}

// Waits for all but this thread's latest Pending groups.
template <int Pending = 0>
__device__ __forceinline__ void wait_for_copies() {
#ifdef MIRGEN_EMULATOR
    mirgen_wait_for_copies(Pending);
#else
#line 32 "mirgen/pipeline.cuh"
    asm volatile("cp.async.wait_group %0;" :: "n"(Pending) : "memory");
#endif
#line 34 "mirgen/pipeline.cuh"
}

// Asks L2 for the global memory at an address. It reads nothing, so it may come before any wait.
__device__ __forceinline__ void prefetch_to_l2(const void* global) {
#ifndef MIRGEN_EMULATOR
    asm volatile("prefetch.global.L2 [%0];" :: "l"(global));
#endif
#line 41 "mirgen/pipeline.cuh"
}

// The same for a range of whole, aligned 16-byte chunks. From sm_90 on, that is one instruction.
__device__ __forceinline__ void prefetch_to_l2(const void* global, unsigned bytes) {
#if !defined(MIRGEN_EMULATOR) && __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(global), "r"(bytes));
#else
#line 48 "mirgen/pipeline.cuh"
    for (unsigned offset = 0; offset < bytes; offset += 128) prefetch_to_l2(static_cast<const char*>(global) + offset);
#endif
#line 50 "mirgen/pipeline.cuh"
}

// In a kernel whose launch has `overlap=True`: waits until the kernel before it has ended, and its
// writes can be seen. Every block must call it.
__device__ __forceinline__ void wait_for_previous_kernel() {
#ifdef MIRGEN_EMULATOR
    mirgen_wait_for_previous_kernel();
#elif __CUDA_ARCH__ >= 900
#line 58 "mirgen/pipeline.cuh"
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
#line 60 "mirgen/pipeline.cuh"
}

// Once every block has called this or exited, a next kernel with `overlap=True` may start. If they all
// do so before their wait, it may also run beside the kernels before this one.
__device__ __forceinline__ void allow_next_kernel() {
#ifdef MIRGEN_EMULATOR
    mirgen_allow_next_kernel();
#elif __CUDA_ARCH__ >= 900
#line 68 "mirgen/pipeline.cuh"
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
#line 70 "mirgen/pipeline.cuh"
}

}  // namespace mirgen

#line 5 "templates/linear/copies.cuh"
extern __shared__ __align__(128) char staged[];

// Copies 16 bytes to `staged + offset + more`. With Once, L2 fetches that many bytes, gives them up first, and so keeps
// the kernels' code and activations. NVIDIA's assembler makes an illegal instruction of such a copy if it can
// split a uniform part off the address, which the idle minimum with the thread's own `hidden` prevents.
template <bool Once, int Fetched = 128>
__device__ __forceinline__ void copy_streaming(unsigned offset, unsigned hidden, unsigned more, const char* source, bool valid) {
#ifndef MIRGEN_EMULATOR
    if (Once) {
        unsigned long long policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
        const unsigned address = min(unsigned(__cvta_generic_to_shared(staged)) + offset, ~hidden) + more;
        asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::%4B [%0], [%1], 16, %2, %3;"
                     :: "r"(address), "l"(source), "r"(valid ? 16 : 0), "l"(policy), "n"(Fetched) : "memory");
        return;
    }
#endif
#line 22 "templates/linear/copies.cuh"
    mirgen::copy_async(staged + offset + more, source, valid);
}
#line 1 "templates/attention/rotation.cuh"
// A warp normalizes and rotates one head. A lane has every 32nd of its pairs: an element of each half.
#line 1 "mirgen/reduce.cuh"
// Combines a value of each thread: a number, or a plain struct. The order is fixed, so every run
// gives the same bits. `combine(a, b)` must equal `combine(b, a)`.

#line 5 "mirgen/reduce.cuh"
namespace mirgen {

namespace detail {
template <class T>
__device__ __forceinline__ T shuffle_xor(unsigned mask, T value, int step) {
    unsigned words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof(T));
#pragma unroll
    for (unsigned& word : words) word = __shfl_xor_sync(mask, word, step);
    memcpy(&value, words, sizeof(T));
    return value;
}
}  // namespace detail

// Gives each lane the result of its group of Lanes neighbours. All 32 lanes must call it.
template <int Lanes = 32, class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
#pragma unroll
    for (int step = Lanes / 2; step > 0; step /= 2) value = combine(value, detail::shuffle_xor(~0u, value, step));
    return value;
}

template <int Lanes = 32, class T>
__device__ __forceinline__ T warp_sum(T value) {
    return warp_reduce<Lanes>(value, [](T a, T b) { return a + b; });
}

// Gives every thread the block's result. The whole block must call it, and may have any shape. One
// that gives its Threads, which must all be along x, saves some instructions.
template <int Threads, class T, class Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine) {
    __shared__ T shares[Threads ? (Threads + 31) / 32 : 32];
    const unsigned threads = Threads ? Threads : blockDim.x * blockDim.y * blockDim.z;
    const unsigned thread = Threads ? threadIdx.x : threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    if ((Threads && Threads % 32 == 0) || (thread | 31) < threads) {
        value = warp_reduce(value, combine);
    } else {
        // The last warp lacks some lanes, and only its first gets the whole result.
        for (int step = 16; step > 0; step /= 2) {
            const T other = detail::shuffle_xor((1u << threads % 32) - 1, value, step);
            if ((thread ^ step) < threads) value = combine(value, other);
        }
    }
    // An earlier call may still be reading.
    __syncthreads();
    if (thread % 32 == 0) shares[thread / 32] = value;
    __syncthreads();
    value = shares[0];
    for (unsigned warp = 1; 32 * warp < threads; ++warp) value = combine(value, shares[warp]);
    return value;
}

template <class T, class Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine) {
    return block_reduce<0>(value, combine);
}

template <class T>
__device__ __forceinline__ T block_sum(T value) {
    return block_reduce(value, [](T a, T b) { return a + b; });
}

}  // namespace mirgen

#line 6 "templates/attention/rotation.cuh"
template <int Dim>
struct HeadShare {
    static constexpr int PAIRS = Dim / 2, OWN = (PAIRS + 31) / 32;
    float halves[2][OWN];

    static __device__ __forceinline__ int pair(int i) { return 32 * i + threadIdx.x % 32; }

    // `at(index)` gives an element.
    template <class At>
    __device__ __forceinline__ void load(At at) {
#pragma unroll
        for (int i = 0; i < 2 * OWN; ++i) halves[i % 2][i / 2] = pair(i / 2) < PAIRS ? float(at(i % 2 * PAIRS + pair(i / 2))) : 0.0f;
    }

    template <class T>
    __device__ __forceinline__ void store(T* head) const {
#pragma unroll
        for (int i = 0; i < 2 * OWN; ++i) {
            if (pair(i / 2) < PAIRS) head[i % 2 * PAIRS + pair(i / 2)] = T(halves[i % 2][i / 2]);
        }
    }

    __device__ __forceinline__ void normalize(const HeadShare& weight, float eps, float offset) {
        float squares = 0.0f;
#pragma unroll
        for (int i = 0; i < 2 * OWN; ++i) squares = fmaf(halves[i % 2][i / 2], halves[i % 2][i / 2], squares);
        const float factor = rsqrtf(mirgen::warp_sum(squares) / Dim + eps);
#pragma unroll
        for (int i = 0; i < 2 * OWN; ++i) halves[i % 2][i / 2] *= factor * (weight.halves[i % 2][i / 2] + offset);
    }
};

// The fields of a spec that is `Rotating`.
struct Rates {
    double decay, slowed, kept_base, kept_by_pair, kept_by_rate;
    float magnitude;
};

// The angles of one position. They are worked out in f64, since f32 would lose them in a long context.
template <int Dim>
struct Turn {
    using Share = HeadShare<Dim>;
    float cosines[Share::OWN], sines[Share::OWN];

    __device__ __forceinline__ Turn(const Rates& rates, long long position) {
#pragma unroll
        for (int i = 0; i < Share::OWN; ++i) {
            const double pair = Share::pair(i), rate = exp2(-pair * rates.decay);
            const double kept = fmin(1.0, fmax(0.0, rates.kept_base + pair * rates.kept_by_pair + rate * rates.kept_by_rate));
            const double turns = position * rate * (kept + (1.0 - kept) * rates.slowed) * 0.15915494309189535;
            sincospif(2.0f * float(turns - rint(turns)), &sines[i], &cosines[i]);
            sines[i] *= rates.magnitude;
            cosines[i] *= rates.magnitude;
        }
    }

    __device__ __forceinline__ void operator()(Share& head) const {
#pragma unroll
        for (int i = 0; i < Share::OWN; ++i) {
            const float first = head.halves[0][i], second = head.halves[1][i];
            head.halves[0][i] = first * cosines[i] - second * sines[i];
            head.halves[1][i] = second * cosines[i] + first * sines[i];
        }
    }
};

#line 5 "templates/attention/step_attention.cu.j2"
// A block's work. The tiles of keys are dealt out to the warps of all blocks that share the heads.
template <class T, int Dim, int Padded, int Group, int KvHeads, int PageSize, int Warps, int WarpBytes, bool Streams>
struct Step {
    using Tile = KeyTile<T, Dim, Padded>;
    static constexpr int HEADS = Group < TILE_HEADS ? Group : TILE_HEADS, HEAD_TILES = (Group + HEADS - 1) / HEADS, THREADS = 32 * Warps;

    struct Shared {
        // The pitch spreads the rows over the banks.
        alignas(16) T queries[TILE_HEADS][Padded + 32];
        alignas(16) T key[Dim], value[Dim];
    };
    using Parts = float[HEADS][Dim + 4];
    static __device__ __forceinline__ Parts& parts_of(int warp) { return *reinterpret_cast<Parts*>(staged + warp * WarpBytes); }

    const long long sequence = blockIdx.x / (KvHeads * HEAD_TILES);
    const int kv_head = blockIdx.x / HEAD_TILES % KvHeads, in_group = blockIdx.x % HEAD_TILES * HEADS;
    const int first_head = kv_head * Group + in_group, heads = min(HEADS, Group - in_group);
    const int leap = TILE_KEYS * Warps * gridDim.y;
    PageRow<PageSize> table;
    HeadCache<const T, PageSize> keys, values;
    // The keys from `begin` up to `end` count, and those up to `stored` are in the cache. The tile starts at `first`.
    int begin, end, stored, first, page, next_page;
    Tile tile;

    __device__ __forceinline__ auto from(const HeadCache<const T, PageSize>& cache, int start, int own_page) const {
        const T* rows = cache.row(own_page, start);
        const int low = begin - start, high = table.exists(own_page) ? stored - start : 0;
        return [=, stride = cache.stride](uint4& run, int row, int dim) {
            run = low <= row && row < high && Tile::exists(dim) ? mirgen::load<uint4>(rows + row * stride + dim) : uint4{};
        };
    }

    // With Streams, each warp has a stage for its next tile. A row's runs are shuffled so that lanes meet no bank twice.
    static constexpr int RUNS = Padded / 8, HALF = 2 * TILE_KEYS * Padded;
    static __device__ __forceinline__ unsigned own_stage() { return threadIdx.x / 32 * WarpBytes; }
    static __device__ __forceinline__ unsigned place(unsigned row, unsigned run) { return 16 * (row * RUNS + (run ^ (row & 6) ^ row % 2 * 4)); }

    __device__ __forceinline__ void copy(int start, int own_page) const {
        const int low = begin - start, high = table.exists(own_page) ? stored - start : 0, lane = threadIdx.x % 32;
        const T* rows[2] = {keys.row(high > 0 ? own_page : 0, start), values.row(high > 0 ? own_page : 0, start)};
#pragma unroll
        for (int i = 0; start < end && i < RUNS / 2; ++i) {
            const int row = i * (32 / RUNS) + lane / RUNS, run = lane % RUNS;
            const bool valid = low <= row && row < high && Tile::exists(8 * run);
            copy_streaming<true>(own_stage() + place(row, run), lane, 0, reinterpret_cast<const char*>(rows[0] + row * keys.stride + 8 * run), valid);
            copy_streaming<true>(own_stage() + place(row, run), lane, HALF, reinterpret_cast<const char*>(rows[1] + row * values.stride + 8 * run), valid);
        }
        mirgen::commit_copies();
    }

    __device__ __forceinline__ auto from_stage(unsigned half) const {
        return [=, start = own_stage() + half](uint4& run, int row, int dim) { run = mirgen::load<uint4>(staged + start + place(row, dim / 8)); };
    }

    // Starts the first loads. With no window, the page is read without waiting for the length.
    __device__ __forceinline__ void start(int length, unsigned window, int fresh) {
        first = TILE_KEYS * (blockIdx.y * Warps + threadIdx.x / 32);
        if (!window) page = table.entry(first), next_page = table.entry(first + leap);
        end = table.clamped(length);
        stored = end - fresh;
        begin = window_start(end - 1, window);
        first += begin / TILE_KEYS * TILE_KEYS;
        if (window) page = table.entry(first), next_page = table.entry(first + leap);
        if (Streams) return copy(first, page);
        tile.fill_keys(from(keys, first, page));
        tile.fill_values(from(values, first, page));
    }

    // Asks L2 for a tile.
    __device__ __forceinline__ void prefetch(int start, int own_page) const {
        const int lane = threadIdx.x % 32, rows = keys.stride == Dim && values.stride == Dim ? TILE_KEYS : 1;
        const T* row = lane < 16 ? keys.row(own_page, start + lane) : values.row(own_page, start + lane - 16);
        if (table.exists(own_page) && lane % rows == 0) mirgen::prefetch_to_l2(row, 2 * Dim * rows);
    }

    __device__ __forceinline__ void prefetch_passes(int passes) const {
        for (int start = first + leap; start < min(stored, first + (passes + 1) * leap); start += leap) prefetch(start, table.entry(start));
    }

    // Before the wait, the table and the length may still change, so they serve only as a hint.
    __device__ __forceinline__ void prefetch_first(const int* length, unsigned window) const {
#ifndef MIRGEN_EMULATOR
        const int likely = table.clamped(__ldcv(length));
        const int start = TILE_KEYS * (blockIdx.y * Warps + threadIdx.x / 32 + window_start(likely - 1, window) / TILE_KEYS);
        for (int i = 0, own = start; i <= Streams && own < likely; ++i, own += leap) prefetch(own, __ldcv(table.entries + own / PageSize));
#endif
#line 91 "templates/attention/step_attention.cu.j2"
    }

    __device__ __forceinline__ void clear(Shared& shared) const {
        for (int i = threadIdx.x; i < TILE_HEADS * Padded / 8; i += THREADS) {
            const int head = i / (Padded / 8), dim = i % (Padded / 8) * 8;
            if (head >= heads || dim >= Dim) mirgen::store(&shared.queries[head][dim], uint4{});
        }
    }

    // The next tile's keys are loaded while this one's values are used.
    __device__ __forceinline__ void attend(Shared& shared, float scale) {
        for (; first < end; first += leap) {
            const int fresh_row = stored < end ? stored - first : TILE_KEYS, after_next = table.entry(first + 2 * leap);
            if (Streams) {
                mirgen::wait_for_copies();
                __syncwarp();
                tile.fill_keys(from_stage(0));
                tile.fill_values(from_stage(HALF));
                __syncwarp();
                copy(first + leap, next_page);
            }
            const auto fresh = [=](const T* source) {
                return [=](uint4& run, int row, int dim) {
                    if (row == fresh_row && Tile::exists(dim)) run = mirgen::load<uint4>(source + dim);
                };
            };
            if (fresh_row < TILE_KEYS) tile.fill_keys(fresh(shared.key)), tile.fill_values(fresh(shared.value));
            float scores[4];
            tile.score(scores, shared.queries);
            const bool more = !Streams && first + leap < end;
            if (more) tile.fill_keys(from(keys, first + leap, next_page));
            tile.add(scores, scale * LOG2_E, begin - first, end - first);
            if (more) tile.fill_values(from(values, first + leap, next_page));
            next_page = after_next;
        }
        tile.leave(parts_of(threadIdx.x / 32));
        __syncthreads();
    }

    // A thread ends with two dimensions of one head at a time.
    static constexpr int ENDS = (HEADS * Dim / 2 + THREADS - 1) / THREADS;
    static __device__ __forceinline__ int head_of(int i) { return (threadIdx.x + i * THREADS) / (Dim / 2); }
    float sink_scores[ENDS];

    __device__ __forceinline__ void load_sinks(const unsigned short* sinks, int kind) {
#pragma unroll
        for (int i = 0; i < ENDS; ++i) sink_scores[i] = sinks && head_of(i) < heads ? number_at(sinks, kind, first_head + head_of(i)) : minus_infinity();
    }

    // Joins the warps' parts, into the output or else into the block's own part.
    template <bool Split>
    __device__ __forceinline__ void finish(T* output, float* parts) const {
#pragma unroll
        for (int i = 0; i < ENDS; ++i) {
            const int head = head_of(i), dim = (threadIdx.x + i * THREADS) % (Dim / 2) * 2;
            if (head >= heads) break;
            float top = NO_SCORE, total = 0.0f, sums[2] = {};
#pragma unroll
            for (int warp = 0; warp < Warps; ++warp) top = fmaxf(top, parts_of(warp)[head][Dim]);
#pragma unroll
            for (int warp = 0; warp < Warps; ++warp) {
                const float2 score = mirgen::load<float2>(&parts_of(warp)[head][Dim]), own = mirgen::load<float2>(&parts_of(warp)[head][dim]);
                const float weight = power_of_two(score.x - top);
                total += weight * score.y, sums[0] += weight * own.x, sums[1] += weight * own.y;
            }
            const long long row = sequence * (KvHeads * Group) + first_head + head;
            if (Split) {
                float* part = parts + (row * gridDim.y + blockIdx.y) * (Dim + 4);
                mirgen::store(part + dim, float2{sums[0], sums[1]});
                if (dim == 0) mirgen::store(part + Dim, float4{top, total, 0.0f, 0.0f});
            } else {
                const float factor = final_factor(top, total, sink_scores[i] * LOG2_E);
                store_some(output + row * Dim + dim, {sums[0] * factor, sums[1] * factor}, 2);
            }
        }
    }
};

template <class T>
using OwnStep = Step<T, head_dim, padded_dim, group, kv_heads, page_size, warps, warp_bytes, streams>;

#line 999 "_step_attention.cu"
#if defined(MIRGEN_ENTRY_StepAttention_attend_bf16)
#define MIRGEN_ENTRY StepAttention_attend_bf16
using query_type = __nv_bfloat16;
using keys_type = __nv_bfloat16;
using values_type = __nv_bfloat16;
using page_table_type = int;
using lengths_type = int;
using sinks_type = unsigned short;
using output_type = __nv_bfloat16;
using parts_type = float;
#elif defined(MIRGEN_ENTRY_StepAttention_attend_f16)
#define MIRGEN_ENTRY StepAttention_attend_f16
using query_type = __half;
using keys_type = __half;
using values_type = __half;
using page_table_type = int;
using lengths_type = int;
using sinks_type = unsigned short;
using output_type = __half;
using parts_type = float;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const query_type* query,
    const keys_type* keys,
    const values_type* values,
    const page_table_type* page_table,
    const lengths_type* lengths,
    const sinks_type* sinks,
    output_type* output,
    parts_type* parts,
    const float scale,
    const unsigned window,
    const unsigned sink_kind,
    const long long sequences,
    const long long pages,
    const long long width,
    const long long multiprocessors,
    const long long query_stride0,
    const long long query_stride1,
    const long long keys_stride0,
    const long long keys_stride1,
    const long long keys_stride2,
    const long long values_stride0,
    const long long values_stride1,
    const long long values_stride2,
    const long long page_table_stride0,
    const double decay,
    const double slowed,
    const double kept_base,
    const double kept_by_pair,
    const double kept_by_rate,
    const float magnitude) {
#line 183 "templates/attention/step_attention.cu.j2"
    using Own = OwnStep<query_type>;
#line 174 "templates/attention/step_attention.cu.j2"
    __shared__ typename Own::Shared shared;
    Own step;
    step.table = {page_table + step.sequence * page_table_stride0, width, pages};
    step.keys = {keys + step.kv_head * keys_stride1, keys_stride0, keys_stride2};
    step.values = {values + step.kv_head * values_stride1, values_stride0, values_stride2};
    step.clear(shared);
#line 184 "templates/attention/step_attention.cu.j2"
    step.prefetch_first(lengths + step.sequence, window);
    mirgen::wait_for_previous_kernel();
    mirgen::allow_next_kernel();
    constexpr int RUNS = head_dim / 8, OWN = (Own::HEADS * RUNS + Own::THREADS - 1) / Own::THREADS;
    const int length = lengths[step.sequence];
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
        const int head = (threadIdx.x + i * Own::THREADS) / RUNS, dim = (threadIdx.x + i * Own::THREADS) % RUNS * 8;
        if (head < step.heads) mirgen::copy_async(&shared.queries[head][dim], query + step.sequence * query_stride0 + (step.first_head + head) * query_stride1 + dim);
    }
    mirgen::commit_copies();
    step.start(length, window, 0);
    step.load_sinks(sinks, sink_kind);
    mirgen::wait_for_copies<streams>();
    __syncthreads();
    step.attend(shared, scale);
    step.template finish<split>(output, parts);
#line 1080 "_step_attention.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 203 "templates/attention/step_attention.cu.j2"
// All but the new token's own rows is loaded before the wait. The warps take turns at the query heads and the key.
#line 1087 "_step_attention.cu"
// Normalize and rotate the query and the key, append the key and the value, and attend.
#if defined(MIRGEN_ENTRY_StepAttention_advance_bf16)
#define MIRGEN_ENTRY StepAttention_advance_bf16
using query_type = __nv_bfloat16;
using keys_type = __nv_bfloat16;
using values_type = __nv_bfloat16;
using page_table_type = int;
using lengths_type = int;
using sinks_type = unsigned short;
using query_norm_type = unsigned short;
using key_norm_type = unsigned short;
using output_type = __nv_bfloat16;
using parts_type = float;
#elif defined(MIRGEN_ENTRY_StepAttention_advance_f16)
#define MIRGEN_ENTRY StepAttention_advance_f16
using query_type = __half;
using keys_type = __half;
using values_type = __half;
using page_table_type = int;
using lengths_type = int;
using sinks_type = unsigned short;
using query_norm_type = unsigned short;
using key_norm_type = unsigned short;
using output_type = __half;
using parts_type = float;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const query_type* query,
    keys_type* keys,
    values_type* values,
    const page_table_type* page_table,
    const lengths_type* lengths,
    const sinks_type* sinks,
    const query_norm_type* query_norm,
    const key_norm_type* key_norm,
    output_type* output,
    parts_type* parts,
    const float scale,
    const unsigned window,
    const unsigned sink_kind,
    const unsigned kind,
    const float eps,
    const float offset,
    const long long sequences,
    const long long pages,
    const long long width,
    const long long multiprocessors,
    const long long keys_stride0,
    const long long keys_stride1,
    const long long keys_stride2,
    const long long values_stride0,
    const long long values_stride1,
    const long long values_stride2,
    const long long page_table_stride0,
    const double decay,
    const double slowed,
    const double kept_base,
    const double kept_by_pair,
    const double kept_by_rate,
    const float magnitude) {
#line 205 "templates/attention/step_attention.cu.j2"
    using Own = OwnStep<query_type>;
#line 174 "templates/attention/step_attention.cu.j2"
    __shared__ typename Own::Shared shared;
    Own step;
    step.table = {page_table + step.sequence * page_table_stride0, width, pages};
    step.keys = {keys + step.kv_head * keys_stride1, keys_stride0, keys_stride2};
    step.values = {values + step.kv_head * values_stride1, values_stride0, values_stride2};
    step.clear(shared);
#line 206 "templates/attention/step_attention.cu.j2"
    constexpr int ROUNDS = (Own::HEADS + warps) / warps;
    const int length = lengths[step.sequence], warp = threadIdx.x / 32;
    step.start(length, window, 1);
    step.load_sinks(sinks, sink_kind);
    const int last_page = step.stored < 0 ? -1 : step.table.entry(step.stored);
    const Turn<head_dim> turn({decay, slowed, kept_base, kept_by_pair, kept_by_rate, magnitude}, step.stored);
    HeadShare<head_dim> weights[ROUNDS], own[ROUNDS];
#pragma unroll
    for (int i = 0; i < ROUNDS; ++i) {
        const unsigned short* norm = warp + i * warps < step.heads ? query_norm : key_norm;
        if (norm) weights[i].load([&](int index) { return number_at(norm, kind, index); });
    }
    if (!split) step.prefetch_passes(3);
    mirgen::wait_for_previous_kernel();
    mirgen::allow_next_kernel();

    const query_type* rows = query + step.sequence * (kv_heads * (group + 2) * head_dim);
    const int dim = 8 * (Own::THREADS - 1 - threadIdx.x);
    const uint4 new_value = dim < head_dim ? mirgen::load<uint4>(rows + (kv_heads * (group + 1) + step.kv_head) * head_dim + dim) : uint4{};
#pragma unroll
    for (int i = 0; i < ROUNDS; ++i) {
        const int item = warp + i * warps;
        const query_type* head = rows + (item < step.heads ? step.first_head + item : kv_heads * group + step.kv_head) * head_dim;
        if (item <= step.heads) own[i].load([&](int index) { return head[index]; });
    }
#pragma unroll
    for (int i = 0; i < ROUNDS; ++i) {
        const int item = warp + i * warps;
        if (item > step.heads) break;
        if (item < step.heads ? query_norm : key_norm) own[i].normalize(weights[i], eps, offset);
        turn(own[i]);
        own[i].store(item < step.heads ? shared.queries[item] : shared.key);
    }
    if (dim < head_dim) mirgen::store(shared.value + dim, new_value);
    __syncthreads();
    if (dim < head_dim && blockIdx.y == 0 && step.in_group == 0 && step.table.exists(last_page)) {
        mirgen::store(const_cast<query_type*>(step.keys.row(last_page, step.stored)) + dim, mirgen::load<uint4>(shared.key + dim));
        mirgen::store(const_cast<query_type*>(step.values.row(last_page, step.stored)) + dim, new_value);
    }
    step.attend(shared, scale);
    step.template finish<split>(output, parts);
#line 1200 "_step_attention.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 249 "templates/attention/step_attention.cu.j2"
// A thread owns one dimension of one head, and has the loads of 32 parts in flight.
#line 1207 "_step_attention.cu"
#if defined(MIRGEN_ENTRY_StepAttention_merge_bf16)
#define MIRGEN_ENTRY StepAttention_merge_bf16
using parts_type = float;
using output_type = __nv_bfloat16;
using sinks_type = unsigned short;
#elif defined(MIRGEN_ENTRY_StepAttention_merge_f16)
#define MIRGEN_ENTRY StepAttention_merge_f16
using parts_type = float;
using output_type = __half;
using sinks_type = unsigned short;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const parts_type* parts,
    output_type* output,
    const sinks_type* sinks,
    const unsigned sink_kind,
    const int heads,
    const long long rows,
    const long long splits,
    const double decay,
    const double slowed,
    const double kept_base,
    const double kept_by_pair,
    const double kept_by_rate,
    const float magnitude) {
#line 251 "templates/attention/step_attention.cu.j2"
    constexpr int PITCH = head_dim + 4;
    mirgen::wait_for_previous_kernel();
    mirgen::allow_next_kernel();
    const int lane = threadIdx.x % 32, dim = min(threadIdx.x, unsigned(head_dim - 1));
    const float sink = sinks ? number_at(sinks, sink_kind, blockIdx.x % heads) : minus_infinity();
    float top = NO_SCORE, total = 0.0f, sum = 0.0f;
    for (int first = 0; first < splits; first += 32) {
        const float* some = parts + (blockIdx.x * splits + first) * PITCH;
        const int count = splits - first;
        const float own_top = lane < count ? some[lane * PITCH + head_dim] : NO_SCORE, own_total = lane < count ? some[lane * PITCH + head_dim + 1] : 0.0f;
        float each[32];
#pragma unroll
        for (int i = 0; i < 32; ++i) each[i] = i < count ? some[i * PITCH + dim] : 0.0f;
        const float both = fmaxf(top, mirgen::warp_reduce(own_top, [](float a, float b) { return fmaxf(a, b); }));
        const float shrink = power_of_two(top - both), weight = power_of_two(own_top - both);
        top = both;
        total = total * shrink + mirgen::warp_sum(weight * own_total);
        sum *= shrink;
#pragma unroll
        for (int i = 0; i < 32; ++i) sum = fmaf(each[i], __shfl_sync(~0u, weight, i), sum);
    }
    if (threadIdx.x < head_dim) output[1ll * blockIdx.x * head_dim + dim] = output_type(sum * final_factor(top, total, sink * LOG2_E));
#line 1257 "_step_attention.cu"
}
#undef MIRGEN_ENTRY
#endif
