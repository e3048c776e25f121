// _hopper_attention.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/attention/hopper_attention.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

[[maybe_unused]] constexpr long long TILE_KEYS = 16;
[[maybe_unused]] constexpr long long WARPGROUP = 128;
[[maybe_unused]] constexpr long long head_dim = MIRGEN_head_dim;
[[maybe_unused]] constexpr long long kv_heads = MIRGEN_kv_heads;
[[maybe_unused]] constexpr long long page_size = MIRGEN_page_size;
[[maybe_unused]] constexpr long long group = MIRGEN_group;
[[maybe_unused]] constexpr long long padded_dim = MIRGEN_padded_dim;
[[maybe_unused]] constexpr long long consumers = MIRGEN_consumers;
[[maybe_unused]] constexpr long long step_keys = MIRGEN_step_keys;
[[maybe_unused]] constexpr long long key_stages = MIRGEN_key_stages;
[[maybe_unused]] constexpr long long query_stages = MIRGEN_query_stages;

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
#line 1 "templates/attention/ring.cuh"
// Stages of shared memory that one warpgroup fills with rows of heads, and others multiply.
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
#line 1 "mirgen/wgmma.cuh"
// Products by a warpgroup: four warps, the first of which is a multiple of four. They need sm_90a.
//
// An operand in shared memory is made of panels. A panel's rows have Swizzle bytes, or 16 with no swizzle,
// and follow each other. A TMA load writes just that, and so do stores at `swizzled` offsets.

#line 7 "mirgen/wgmma.cuh"
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#line 1 "mirgen/barriers.cuh"
// Barriers for warps that have different jobs. They need sm_90.

#line 4 "mirgen/barriers.cuh"
namespace mirgen {

// A barrier in shared memory. A phase ends when all its arrivals have come, and all the bytes that they
// announced have landed. The next then begins. Phases count from 0, and their parity names them.
struct Mbarrier {
    unsigned long long bits;

    // By one thread. Others may use it after a barrier of the block, or of the cluster.
    __device__ __forceinline__ void init(unsigned arrivals) {
#ifdef MIRGEN_EMULATOR
        mirgen_mbarrier_init(address(), arrivals);
#else
#line 16 "mirgen/barriers.cuh"
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;"
                     :: "r"(address()), "r"(arrivals) : "memory");
#endif
#line 19 "mirgen/barriers.cuh"
    }

    __device__ __forceinline__ void arrive() {
#ifdef MIRGEN_EMULATOR
        mirgen_mbarrier_arrive(address(), 1, 0, false);
#else
#line 25 "mirgen/barriers.cuh"
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(address()) : "memory");
#endif
#line 27 "mirgen/barriers.cuh"
    }

    // Arrives, and makes the phase wait for this many more bytes of the copies in tma.cuh.
    __device__ __forceinline__ void arrive_expecting(unsigned bytes) {
#ifdef MIRGEN_EMULATOR
        mirgen_mbarrier_arrive(address(), 1, bytes, false);
#else
#line 34 "mirgen/barriers.cuh"
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(address()), "r"(bytes) : "memory");
#endif
#line 36 "mirgen/barriers.cuh"
    }

    // Arrives once this thread's `copy_async` so far have landed, and does not wait for that.
    __device__ __forceinline__ void arrive_after_copies() {
#ifdef MIRGEN_EMULATOR
        mirgen_mbarrier_copies(address(), 1);
#else
#line 43 "mirgen/barriers.cuh"
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(address()) : "memory");
#endif
#line 45 "mirgen/barriers.cuh"
    }

    // Waits while the present phase has this parity. So on a new barrier, wait(1) returns at once.
    __device__ __forceinline__ void wait(unsigned parity) {
#ifdef MIRGEN_EMULATOR
        mirgen_mbarrier_wait(address(), parity);
#else
#line 52 "mirgen/barriers.cuh"
        asm volatile("{ .reg .pred over;\n"
                     "again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
                     "@!over bra again; }" :: "r"(address()), "r"(parity) : "memory");
#endif
#line 56 "mirgen/barriers.cuh"
    }

#ifdef MIRGEN_EMULATOR
    __forceinline__ unsigned long address() const { return reinterpret_cast<unsigned long>(this); }
#else
#line 61 "mirgen/barriers.cuh"
    __device__ __forceinline__ unsigned address() const { return __cvta_generic_to_shared(this); }
#endif
#line 63 "mirgen/barriers.cuh"
};

// Waits until `threads` threads, in whole warps, have come to the barrier `number`, from 1 to 15.
__device__ __forceinline__ void barrier_sync(unsigned number, unsigned threads) {
#ifdef MIRGEN_EMULATOR
    mirgen_named_barrier(number, threads, true, 0);
#else
#line 70 "mirgen/barriers.cuh"
    asm volatile("bar.sync %0, %1;" :: "r"(number), "r"(threads) : "memory");
#endif
#line 72 "mirgen/barriers.cuh"
}

// Counts among those threads, and goes on.
__device__ __forceinline__ void barrier_arrive(unsigned number, unsigned threads) {
#ifdef MIRGEN_EMULATOR
    mirgen_named_barrier(number, threads, false, 0);
#else
#line 79 "mirgen/barriers.cuh"
    asm volatile("bar.arrive %0, %1;" :: "r"(number), "r"(threads) : "memory");
#endif
#line 81 "mirgen/barriers.cuh"
}

// `wgmma` and the copy engine reach shared memory by a path of their own. A thread that has stored what
// they will read calls this, before the barrier that hands it over.
__device__ __forceinline__ void fence_async_proxy() {
#ifdef MIRGEN_EMULATOR
    mirgen_fence_proxy();
#else
#line 89 "mirgen/barriers.cuh"
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
#line 91 "mirgen/barriers.cuh"
}

// Where a swizzle keeps the byte at `offset` of a tile whose rows have Swizzle bytes: 32, 64 or 128, or 0
// for none. It shuffles the 16-byte chunks of each row. The tile starts at a multiple of 8 * Swizzle bytes.
template <int Swizzle>
__device__ __forceinline__ constexpr unsigned swizzled(unsigned offset) {
    static_assert(Swizzle == 0 || Swizzle == 32 || Swizzle == 64 || Swizzle == 128, "a swizzle is 0, 32, 64 or 128 bytes");
    return Swizzle ? offset ^ (offset >> 3 & (Swizzle - 16)) : offset;
}

}  // namespace mirgen

#line 12 "mirgen/wgmma.cuh"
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
#line 36 "mirgen/wgmma.cuh"
    // In a cluster, the higher bits tell the block.
    const unsigned address = unsigned(__cvta_generic_to_shared(start)) & 0x3FFFF;
#endif
#line 39 "mirgen/wgmma.cuh"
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
#line 84 "mirgen/wgmma.cuh"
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

#line 191 "mirgen/wgmma.cuh"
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
#line 230 "mirgen/wgmma.cuh"
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#endif
#line 232 "mirgen/wgmma.cuh"
}

// Makes a group of the products that have been started since the last group.
__device__ __forceinline__ void wgmma_commit() {
#ifdef MIRGEN_EMULATOR
    mirgen_wgmma_commit();
#else
#line 239 "mirgen/wgmma.cuh"
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
#endif
#line 241 "mirgen/wgmma.cuh"
}

// Waits for all but the latest Pending groups. It takes the arrays of sums that are then complete. Any thread
// of the warpgroup may then hand those groups' shared memory back.
template <int Pending = 0, class... Arrays>
__device__ __forceinline__ void wgmma_wait(Arrays&... sums) {
#ifdef MIRGEN_EMULATOR
    mirgen_wgmma_wait(Pending);
#else
#line 250 "mirgen/wgmma.cuh"
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(Pending) : "memory");
#endif
#line 252 "mirgen/wgmma.cuh"
    (detail::pin(sums), ...);
}

// A warpgroup gives up all but this many registers of each thread. The launch needs `resident`.
template <int Registers>
__device__ __forceinline__ void shrink_registers() {
    static_assert(Registers % 8 == 0 && Registers >= 24 && Registers <= 256, "registers are a multiple of 8 from 24 to 256");
#ifndef MIRGEN_EMULATOR
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(Registers));
#endif
#line 262 "mirgen/wgmma.cuh"
}

// A warpgroup waits until others have given up enough for each of its threads to have this many.
template <int Registers>
__device__ __forceinline__ void grow_registers() {
    static_assert(Registers % 8 == 0 && Registers >= 24 && Registers <= 256, "registers are a multiple of 8 from 24 to 256");
#ifndef MIRGEN_EMULATOR
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(Registers));
#endif
#line 271 "mirgen/wgmma.cuh"
}

}  // namespace mirgen

#line 6 "templates/attention/ring.cuh"
// A stage is Rows rows of Padded 16-bit elements, in swizzled panels of 64. Each thread has its own Ring, and goes
// through the stages in order.
template <int Stages, int Rows, int Dim, int Padded>
struct Ring {
    static constexpr int PANEL_BYTES = 128 * Rows, STAGE_BYTES = Padded / 64 * PANEL_BYTES, BYTES = Stages * STAGE_BYTES;
    static constexpr int BARRIERS = 2 * Stages;
    char* start;
    mirgen::Mbarrier* barriers;
    unsigned used = 0;

    __device__ __forceinline__ unsigned offset() const { return used % Stages * STAGE_BYTES; }
    __device__ __forceinline__ mirgen::Mbarrier& full() const { return barriers[used % Stages]; }
    __device__ __forceinline__ mirgen::Mbarrier& empty() const { return barriers[Stages + used % Stages]; }

    __device__ __forceinline__ void init(int reading_warps) const {
        for (int i = 0; i < BARRIERS; ++i) barriers[i].init(i < Stages ? 128 : reading_warps);
    }

    // For the block's first warpgroup. `source(i, row)` sets `row` to row `16 * i + threadIdx.x / 8`, or returns false for zeros.
    template <int Unrolled, class T, class Source>
    __device__ __forceinline__ void fill(Source source) {
        char* target = start + offset() + mirgen::swizzled<128>(16 * threadIdx.x);
        empty().wait(used / Stages % 2 ^ 1);
#pragma unroll Unrolled
        for (int i = 0; i < Rows / 16; ++i) {
            const T* row;
            const bool exists = source(i, row);
#pragma unroll
            for (int panel = 0; panel < Padded / 64; ++panel) {
                const int column = 64 * panel + threadIdx.x % 8 * 8;
                mirgen::copy_async(target + panel * PANEL_BYTES + 16 * 128 * i, row + column, exists && (Dim == Padded || column < Dim));
            }
        }
        full().arrive_after_copies();
        ++used;
    }

    __device__ __forceinline__ void wait() const { full().wait(used / Stages % 2); }

    __device__ __forceinline__ void release() {
        if (threadIdx.x % 32 == 0) empty().arrive();
        ++used;
    }

    // Where a stage has the elements from 16 * k on.
    static __device__ __forceinline__ constexpr unsigned columns(int k) { return k / 4 * PANEL_BYTES + k % 4 * 32; }
};

#line 6 "templates/attention/hopper_attention.cu.j2"
extern __shared__ __align__(1024) char staged[];

constexpr int CONSUMERS = consumers, ROWS = 64 * CONSUMERS, KEYS = step_keys, TILE = TILE_KEYS, DIM = head_dim, PADDED = padded_dim, GROUP = group;
using QueryRing = Ring<query_stages, ROWS, DIM, PADDED>;
using KeyRing = Ring<key_stages, KEYS, DIM, PADDED>;

// ROWS rows that share their keys. Row r of a KV head is head r % GROUP of its group, for query r / GROUP.
struct Task {
    int sequence, kv_head, first_row;
    // The position of the sequence's first query, and the keys that any row sees.
    int position, begin, end;

    __device__ __forceinline__ int first_key() const { return begin / TILE * TILE; }
    __device__ __forceinline__ int position_of(unsigned row) const { return position + row / GROUP; }
};

// The running softmax of a thread's two rows, in powers of two.
struct Softmax {
    float tops[2] = {NO_SCORE, NO_SCORE}, totals[2] = {}, shrinks[2];

    // Turns scores, which are still to be multiplied by a positive factor, into weights.
    __device__ __forceinline__ void weigh(float (&scores)[KEYS / 2], float factor) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const auto score = [&](int j) -> float& { return scores[j / 2 * 4 + 2 * half + j % 2]; };
            float most[2] = {score(0), score(1)};
#pragma unroll
            for (int j = 2; j < KEYS / 4; ++j) most[j % 2] = fmaxf(most[j % 2], score(j));
            const float own = mirgen::warp_reduce<4>(fmaxf(most[0], most[1]), [](float a, float b) { return fmaxf(a, b); });
            const float top = fmaxf(tops[half], own * factor);
            shrinks[half] = power_of_two(tops[half] - top);
            tops[half] = top;
            totals[half] *= shrinks[half];
#pragma unroll
            for (int j = 0; j < KEYS / 4; ++j) totals[half] += score(j) = power_of_two(fmaf(score(j), factor, -top));
        }
    }
};

// Among four neighbouring lanes, word i of lane t becomes word t of lane i.
__device__ __forceinline__ void transpose(mirgen::Vec<unsigned>& words) {
#pragma unroll
    for (int bit = 1; bit <= 2; bit *= 2) {
        const bool upper = threadIdx.x & bit;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            if (i & bit) continue;
            const unsigned other = __shfl_xor_sync(~0u, upper ? words[i] : words[i | bit], bit);
            words[i] = upper ? other : words[i];
            words[i | bit] = upper ? words[i | bit] : other;
        }
    }
}

// A block takes one task after another. Its first warpgroup only copies, and each other owns 64 of a task's rows.
// They take turns at the tensor cores, and each weighs a step's scores while the last step's values are summed.
#line 1150 "_hopper_attention.cu"
#if defined(MIRGEN_ENTRY_HopperAttention_attend_bf16)
#define MIRGEN_ENTRY HopperAttention_attend_bf16
using query_type = __nv_bfloat16;
using keys_type = __nv_bfloat16;
using values_type = __nv_bfloat16;
using page_table_type = int;
using lengths_type = int;
using sinks_type = unsigned short;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_HopperAttention_attend_f16)
#define MIRGEN_ENTRY HopperAttention_attend_f16
using query_type = __half;
using keys_type = __half;
using values_type = __half;
using page_table_type = int;
using lengths_type = int;
using sinks_type = unsigned short;
using output_type = __half;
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
    const float scale,
    const unsigned window,
    const unsigned sink_kind,
    const long long sequences,
    const long long queries,
    const long long pages,
    const long long width,
    const long long multiprocessors,
    const long long query_stride0,
    const long long query_stride1,
    const long long query_stride2,
    const long long keys_stride0,
    const long long keys_stride1,
    const long long keys_stride2,
    const long long values_stride0,
    const long long values_stride1,
    const long long values_stride2,
    const long long page_table_stride0) {
#line 63 "templates/attention/hopper_attention.cu.j2"
    using T = query_type;
    constexpr int HEADS = kv_heads * GROUP;
    auto* barriers = reinterpret_cast<mirgen::Mbarrier*>(staged + QueryRing::BYTES + 2 * KeyRing::BYTES);
    QueryRing query_ring = {staged, barriers};
    KeyRing key_ring = {staged + QueryRing::BYTES, barriers + QueryRing::BARRIERS};
    KeyRing value_ring = {key_ring.start + KeyRing::BYTES, key_ring.barriers + KeyRing::BARRIERS};
    if (threadIdx.x == 0) query_ring.init(4 * CONSUMERS), key_ring.init(4 * CONSUMERS), value_ring.init(4 * CONSUMERS);
    __syncthreads();
    mirgen::wait_for_previous_kernel();
    mirgen::allow_next_kernel();

    // The last rows see most keys, so they come first. Tasks are dealt to the blocks back and forth, which evens their sums.
    const unsigned rows = queries * GROUP, tiles = (rows + ROWS - 1) / ROWS, tasks = sequences * tiles * kv_heads;
    const auto next_index = [](unsigned index) { return index + 2 * (gridDim.x - index % gridDim.x) - 1; };
    const auto table_of = [&](int sequence) { return PageRow<page_size>{page_table + sequence * page_table_stride0, width, pages}; };
    const auto task_at = [&](unsigned index) {
        const unsigned tile = index / unsigned(kv_heads);
        Task task = {int(tile / tiles), int(index % unsigned(kv_heads)), int(tiles - 1 - tile % tiles) * ROWS};
        task.position = table_of(task.sequence).clamped(lengths[task.sequence]) - queries;
        task.begin = window_start(task.position_of(task.first_row), window);
        task.end = max(0, task.position_of(min(unsigned(task.first_row + ROWS), rows) - 1) + 1);
        return task;
    };
    // Shuffles from lane 0 tell the compiler that a warp agrees, so descriptors stay in uniform registers.
    const int lane = threadIdx.x % 32, consumer = __shfl_sync(~0u, threadIdx.x / WARPGROUP, 0) - 1;

    if (consumer < 0) {
        mirgen::shrink_registers<CONSUMERS == 3 ? 32 : 56>();
        for (unsigned index = blockIdx.x; index < tasks; index = next_index(index)) {
            const Task task = task_at(index);
            const auto table = table_of(task.sequence);
            // Lane i finds the page of a step's tile i.
            const auto tile_at = [&](unsigned start) { return (start / TILE + unsigned(lane) % (KEYS / TILE)) * TILE; };
            const auto find_pages = [&](int start) { return table.entry(tile_at(start)); };
            const auto copy = [&](KeyRing& ring, const T* head, long long page_stride, long long stride, int start, int found) {
                const HeadCache<const T, page_size> cache = {head, page_stride, stride};
                const bool exists = table.exists(found);
                const T* tile = cache.row(exists ? found : 0, tile_at(start));
                // A bit for each tile, where this thread's row is one that the task sees.
                const int key = start + threadIdx.x / 8, before_end = min(max(task.end - key + TILE - 1, 0), KEYS) / TILE;
                const unsigned seen = __ballot_sync(~0u, exists) & ((1u << before_end) - 1) & ~unsigned(key < task.begin);
                ring.fill<KEYS / TILE, T>([&](int i, const T*& row) {
                    row = reinterpret_cast<const T*>(__shfl_sync(~0u, reinterpret_cast<unsigned long long>(tile), i)) + threadIdx.x / 8 * stride;
                    return seen >> i & 1;
                });
            };
            const auto copy_keys = [&](int start, int found) {
                copy(key_ring, keys + task.kv_head * keys_stride1, keys_stride0, keys_stride2, start, found);
            };
            int start = task.first_key(), found = find_pages(start), next = find_pages(start + KEYS);
            query_ring.fill<1, T>([&](int i, const T*& row) {
                const unsigned own = task.first_row + 16 * i + threadIdx.x / 8;
                row = query + task.sequence * query_stride0 + own / GROUP * query_stride1 + (task.kv_head * GROUP + own % GROUP) * query_stride2;
                return own < rows;
            });
            copy_keys(start, found);
            // Keys are used a step ahead of values.
            do {
                const int later = find_pages(start + 2 * KEYS);
                if (start + KEYS < task.end) copy_keys(start + KEYS, next);
                copy(value_ring, values + task.kv_head * values_stride1, values_stride0, values_stride2, start, found);
                found = next, next = later, start += KEYS;
            } while (start < task.end);
        }
        mirgen::commit_copies();
        mirgen::wait_for_copies();
    } else {
        mirgen::grow_registers<CONSUMERS == 3 ? 160 : 224>();
        const auto take_turn = [&] { mirgen::barrier_sync(1 + consumer, 2 * WARPGROUP); };
        const auto pass_turn = [&] { mirgen::barrier_arrive(consumer == CONSUMERS - 1 ? 1 : 2 + consumer, 2 * WARPGROUP); };
        if (consumer == CONSUMERS - 1) pass_turn();
        const float scale2 = scale * LOG2_E;
        for (unsigned index = blockIdx.x; index < tasks; index = next_index(index)) {
            const Task task = task_at(index);
            const int end = __shfl_sync(~0u, task.end, 0);
            const int warp_row = task.first_row + (threadIdx.x - WARPGROUP) / 32 * 16;
            // Every row of the warp sees all of a step that starts between these. Its scores may be scaled after their
            // largest is found, unless that would turn their order, or magnify the largest's rounding.
            const int plain_from = window_start(task.position_of(warp_row + 15), window);
            const int plain_to = 0.0f < scale2 && scale2 < 4.0f ? task.position_of(warp_row) - (KEYS - 1) : -1;
            float sums[PADDED / 2] = {}, scores[KEYS / 2];
            unsigned weights[KEYS / 16][4];
            Softmax softmax;

            const auto start_scores = [&] {
                const auto a = mirgen::describe<128>(query_ring.start + 64 * 128 * consumer) + query_ring.offset();
                const auto b = mirgen::describe<128>(key_ring.start) + key_ring.offset();
                mirgen::wgmma_fence(scores);
#pragma unroll
                for (int k = 0; k < DIM / 16; ++k) mirgen::wgmma<T>(scores, a + QueryRing::columns(k), b + KeyRing::columns(k), k > 0);
                mirgen::wgmma_commit();
            };
            const auto start_sums = [&] {
                const auto b = mirgen::describe_transposed<128>(value_ring.start, KeyRing::PANEL_BYTES) + value_ring.offset();
                value_ring.wait();
                mirgen::wgmma_fence(sums, weights);
#pragma unroll
                for (int k = 0; k < KEYS / 16; ++k) mirgen::wgmma<T>(sums, weights[k], b + 16 * 128 * k);
                mirgen::wgmma_commit();
            };
            const auto weigh = [&](int start) {
                key_ring.release();
                if (start + KEYS >= end) query_ring.release();
                const bool plain = plain_from <= start && start <= plain_to;
                if (!plain) {
#pragma unroll
                    for (int half = 0; half < 2; ++half) {
                        const int own = task.position_of(warp_row + 8 * half + lane / 4), before = start + lane % 4 * 2;
                        const int low = window_start(own, window) - before, high = own - before;
#pragma unroll
                        for (int j = 0; j < KEYS / 4; ++j) {
                            float& score = scores[j / 2 * 4 + 2 * half + j % 2];
                            score = low <= j / 2 * 8 + j % 2 && j / 2 * 8 + j % 2 <= high ? score * scale2 : minus_infinity();
                        }
                    }
                }
                softmax.weigh(scores, plain ? scale2 : 1.0f);
            };
            const auto round_weights = [&] {
#pragma unroll
                for (int i = 0; i < KEYS / 4; ++i) weights[i / 4][i % 4] = pair_of<T>(scores[2 * i], scores[2 * i + 1]);
            };

            int start = __shfl_sync(~0u, task.first_key(), 0);
            query_ring.wait();
            key_ring.wait();
            start_scores();
            mirgen::wgmma_wait(scores);
            weigh(start);
            round_weights();
            if (start + KEYS < end) key_ring.wait();
            while ((start += KEYS) < end) {
                take_turn();
                start_scores();
                start_sums();
                pass_turn();
                mirgen::wgmma_wait<1>(scores);
                weigh(start);
                // Without a branch here, the compiler would wait for the sums before it weighs.
                if (start + KEYS < end) key_ring.wait();
                mirgen::wgmma_wait(sums);
                value_ring.release();
                round_weights();
#pragma unroll
                for (int i = 0; i < PADDED / 2; ++i) sums[i] *= softmax.shrinks[i % 4 / 2];
            }
            start_sums();
            mirgen::wgmma_wait(sums);
            value_ring.release();

#pragma unroll
            for (int half = 0; half < 2; ++half) {
                const unsigned row = warp_row + 8 * half + lane / 4, head = task.kv_head * GROUP + row % GROUP;
                const float sink = sinks ? number_at(sinks, sink_kind, head) * LOG2_E : minus_infinity();
                const float factor = final_factor(softmax.tops[half], mirgen::warp_sum<4>(softmax.totals[half]), sink);
                T* target = output + ((task.sequence * queries + row / GROUP) * HEADS + head) * DIM + lane % 4 * 8;
#pragma unroll
                for (int column = 0; column < DIM; column += 32) {
                    const float* own = sums + column / 2 + 2 * half;
                    mirgen::Vec<unsigned> words;
#pragma unroll
                    for (int i = 0; i < 4; ++i) words[i] = pair_of<T>(own[4 * i] * factor, own[4 * i + 1] * factor);
                    transpose(words);
                    if (row < rows && column + lane % 4 * 8 < DIM) mirgen::store(target + column, words);
                }
            }
        }
        if (consumer == 0) take_turn();
    }
#line 1367 "_hopper_attention.cu"
}
#undef MIRGEN_ENTRY
#endif
