// _prompt_attention.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/attention/prompt_attention.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

[[maybe_unused]] constexpr long long TILE_KEYS = 16;
[[maybe_unused]] constexpr long long PROMPT_WARPS = 4;
[[maybe_unused]] constexpr long long head_dim = MIRGEN_head_dim;
[[maybe_unused]] constexpr long long kv_heads = MIRGEN_kv_heads;
[[maybe_unused]] constexpr long long page_size = MIRGEN_page_size;
[[maybe_unused]] constexpr long long group = MIRGEN_group;
[[maybe_unused]] constexpr long long padded_dim = MIRGEN_padded_dim;
[[maybe_unused]] constexpr long long block_queries = MIRGEN_block_queries;
[[maybe_unused]] constexpr long long step_keys = MIRGEN_step_keys;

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

#line 6 "templates/attention/prompt_attention.cu.j2"
extern __shared__ __align__(128) char staged[];

// Rows of Padded elements in shared memory. A row's runs of eight are shuffled, so that eight rows meet no bank twice.
template <int Rows, int Dim, int Padded, int Threads>
struct Staged {
    static constexpr int RUNS = Padded / 8, AT_ONCE = Threads / RUNS, BYTES = 2 * Rows * Padded;
    unsigned start;

    __device__ __forceinline__ char* at(int row, int run) const { return staged + start + 16 * (row * RUNS + (run ^ row % 8)); }

    // `source(first, more)` gives row `first + more`, or null for zeros. `first` is a constant, in the same 16 rows.
    template <class T, class Source>
    __device__ __forceinline__ void copy(const T* anywhere, Source source) const {
        const int run = threadIdx.x % RUNS, more = threadIdx.x / RUNS;
#pragma unroll
        for (int first = 0; first < Rows; first += AT_ONCE) {
            const T* row = source(first, more);
            const bool valid = row && (Dim == Padded || 8 * run < Dim);
            mirgen::copy_async(at(first + more, run), valid ? row + 8 * run : anywhere, valid);
        }
        mirgen::commit_copies();
    }
};

// A block owns some queries of one head, and each warp TILES times 16 of them. A step's values arrive while its
// keys are used, and the next keys while its values are. The last queries see most keys, so they start first.
#line 661 "_prompt_attention.cu"
#if defined(MIRGEN_ENTRY_PromptAttention_attend_bf16)
#define MIRGEN_ENTRY PromptAttention_attend_bf16
using query_type = __nv_bfloat16;
using keys_type = __nv_bfloat16;
using values_type = __nv_bfloat16;
using page_table_type = int;
using lengths_type = int;
using sinks_type = unsigned short;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_PromptAttention_attend_f16)
#define MIRGEN_ENTRY PromptAttention_attend_f16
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
#line 33 "templates/attention/prompt_attention.cu.j2"
    using T = query_type;
    constexpr int QUERIES = block_queries, KEYS = step_keys, DIM = head_dim, THREADS = 32 * PROMPT_WARPS;
    constexpr int TILES = QUERIES / PROMPT_WARPS / 16, HEADS = kv_heads * group;
    using Queries = Staged<QUERIES, DIM, padded_dim, THREADS>;
    using Keys = Staged<KEYS, DIM, padded_dim, THREADS>;
    const Queries own_queries = {0};
    const Keys own_keys = {Queries::BYTES}, own_values = {Queries::BYTES + Keys::BYTES};
    const long long sequence = blockIdx.x / HEADS;
    const int head = blockIdx.x % HEADS, first_query = (gridDim.y - 1 - blockIdx.y) * QUERIES, count = min(queries - first_query, 1ll * QUERIES);
    const int lane = threadIdx.x % 32, warp_row = threadIdx.x / 32 * 16 * TILES;
    const PageRow<page_size> table = {page_table + sequence * page_table_stride0, width, pages};
    const HeadCache<const T, page_size> key_cache = {keys + head / group * keys_stride1, keys_stride0, keys_stride2};
    const HeadCache<const T, page_size> value_cache = {values + head / group * values_stride1, values_stride0, values_stride2};
    mirgen::wait_for_previous_kernel();
    mirgen::allow_next_kernel();

    const T* query_rows = query + sequence * query_stride0 + first_query * query_stride1 + head * query_stride2;
    own_queries.copy(query, [&](int first, int more) { return first + more < count ? query_rows + (first + more) * query_stride1 : nullptr; });
    const int position = table.clamped(lengths[sequence]) - queries + first_query, begin = window_start(position, window), end = position + count;
    int step_pages[KEYS / TILE_KEYS], next_pages[KEYS / TILE_KEYS];
    const auto find_pages = [&](int (&found)[KEYS / TILE_KEYS], int start) {
#pragma unroll
        for (int i = 0; i < KEYS / TILE_KEYS; ++i) found[i] = table.entry(start + i * TILE_KEYS);
    };
    const auto copy = [&](const Keys& target, const HeadCache<const T, page_size>& cache, int start) {
        target.copy(query, [&](int first, int more) {
            const int key = start + first + more, page = step_pages[first / TILE_KEYS];
            return begin <= key && key < end && table.exists(page) ? cache.row(page, key) : nullptr;
        });
    };
    find_pages(step_pages, begin / KEYS * KEYS);
    copy(own_keys, key_cache, begin / KEYS * KEYS);

    float sums[TILES][DIM / 8][4] = {}, tops[TILES][2], totals[TILES][2] = {};
#pragma unroll
    for (int i = 0; i < 2 * TILES; ++i) tops[i / 2][i % 2] = NO_SCORE;
    const float scale2 = scale * LOG2_E;
    for (int start = begin / KEYS * KEYS; start < end; start += KEYS) {
        mirgen::wait_for_copies();
        __syncthreads();
        copy(own_values, value_cache, start);
        find_pages(next_pages, start + KEYS);
        const int lowest = position + warp_row, highest = lowest + 16 * TILES - 1;
        const bool needed = warp_row < count && start <= highest && start + KEYS > window_start(lowest, window);
        float scores[TILES][KEYS / 8][4] = {};
        if (needed) {
#pragma unroll
            for (int k = 0; k < DIM / 16; ++k) {
                uint4 a[TILES];
#pragma unroll
                for (int m = 0; m < TILES; ++m) a[m] = mirgen::load_matrices(own_queries.at(warp_row + 16 * m + lane % 16, 2 * k + lane / 16));
#pragma unroll
                for (int n = 0; n < KEYS / 16; ++n) {
                    const uint4 b = mirgen::load_matrices(own_keys.at(16 * n + lane / 16 * 8 + lane % 8, 2 * k + lane / 8 % 2));
#pragma unroll
                    for (int m = 0; m < TILES; ++m) {
                        multiply<T, T>(scores[m][2 * n], {a[m].x, a[m].y, a[m].z, a[m].w}, b.x, b.y);
                        multiply<T, T>(scores[m][2 * n + 1], {a[m].x, a[m].y, a[m].z, a[m].w}, b.z, b.w);
                    }
                }
            }
        }
        mirgen::wait_for_copies();
        __syncthreads();
#pragma unroll
        for (int i = 0; i < KEYS / TILE_KEYS; ++i) step_pages[i] = next_pages[i];
        if (start + KEYS < end) copy(own_keys, key_cache, start + KEYS);
        if (!needed) continue;

        const bool on_an_edge = start + KEYS - 1 > lowest || start < window_start(highest, window);
#pragma unroll
        for (int i = 0; i < 2 * TILES; ++i) {
            const int m = i / 2, half = i % 2, own = lowest + 8 * i + lane / 4, before = start + lane % 4 * 2;
            const auto score = [&](int j) -> float& { return scores[m][j / 2][2 * half + j % 2]; };
#pragma unroll
            for (int j = 0; j < KEYS / 4; ++j) score(j) *= scale2;
            if (on_an_edge) {
                const int low = window_start(own, window) - before, high = own - before;
#pragma unroll
                for (int j = 0; j < KEYS / 4; ++j) score(j) = low <= j / 2 * 8 + j % 2 && j / 2 * 8 + j % 2 <= high ? score(j) : minus_infinity();
            }
            float top = tops[m][half];
#pragma unroll
            for (int j = 0; j < KEYS / 4; ++j) top = fmaxf(top, score(j));
            top = mirgen::warp_reduce<4>(top, [](float a, float b) { return fmaxf(a, b); });
            const float shrink = power_of_two(tops[m][half] - top);
            tops[m][half] = top;
            totals[m][half] *= shrink;
#pragma unroll
            for (int j = 0; j < KEYS / 4; ++j) totals[m][half] += score(j) = power_of_two(score(j) - top);
#pragma unroll
            for (auto& sum : sums[m]) sum[2 * half] *= shrink, sum[2 * half + 1] *= shrink;
        }
#pragma unroll
        for (int k = 0; k < KEYS / 16; ++k) {
            unsigned a[TILES][4];
#pragma unroll
            for (int i = 0; i < 4 * TILES; ++i) {
                const float (&four)[4] = scores[i / 4][2 * k + i % 4 / 2];
                a[i / 4][i % 4] = pair_of<T>(four[i % 2 * 2], four[i % 2 * 2 + 1]);
            }
#pragma unroll
            for (int n = 0; n < DIM / 16; ++n) {
                const uint4 b = mirgen::load_matrices<true>(own_values.at(16 * k + lane % 16, 2 * n + lane / 16));
#pragma unroll
                for (int m = 0; m < TILES; ++m) multiply<T, T>(sums[m][2 * n], a[m], b.x, b.y), multiply<T, T>(sums[m][2 * n + 1], a[m], b.z, b.w);
            }
        }
    }
    mirgen::wait_for_copies();

    const float sink = sinks ? number_at(sinks, sink_kind, head) * LOG2_E : minus_infinity();
#pragma unroll
    for (int i = 0; i < 2 * TILES; ++i) {
        const int m = i / 2, half = i % 2, row = warp_row + 8 * i + lane / 4;
        const float factor = final_factor(tops[m][half], mirgen::warp_sum<4>(totals[m][half]), sink);
        T* target = output + ((sequence * queries + first_query + row) * HEADS + head) * DIM + lane % 4 * 2;
#pragma unroll
        for (int n = 0; n < DIM / 8; ++n) {
            if (row < count) mirgen::store(target + 8 * n, pair_of<T>(sums[m][n][2 * half] * factor, sums[m][n][2 * half + 1] * factor));
        }
    }
#line 830 "_prompt_attention.cu"
}
#undef MIRGEN_ENTRY
#endif
