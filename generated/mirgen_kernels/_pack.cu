// _pack.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/linear/pack.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

enum class WeightFormat { row_major, column_major, mxfp4, nvfp4, fp8, integers, packed };
[[maybe_unused]] constexpr long long MOST_EXCEPTIONS = 5242;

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
#line 1 "templates/linear/packed.cuh"
// bf16 weights in 12 bits, with no bit lost.
//
// A weight keeps its low byte and its sign. The other seven bits of its high byte are one of eight values from
// its row's base on. Low bytes are laid out as 8-bit codes are, and a unit's 512 bytes of nibbles as its record.
// A line ends with a base for each row, and then its exceptions in order, filled up with NO_EXCEPTION.
#line 1 "templates/linear/staging.cuh"
// How a block brings a tile's weights and inputs into shared memory, a step of columns at a time.
#line 1 "templates/linear/formats.cuh"
// The quantized formats: how each is laid out once it is prepared, and how a lane decodes it.
//
// A prepared matrix has a line for each 16 rows: their codes, then a record of scales for each GROUP
// columns, and then perhaps an f32 factor for each row. The codes are in units of 64 columns. Of each
// 512 bytes of a unit, lane i has the 16 from 16i on, and in all it has just the codes of its own
// operands of four mma. Operand r of those holds two neighbouring columns of row g + 8 (r % 2).
//
// Every weight is decoded exactly. A scale that 16 bits cannot take in is applied to the f32 sum of
// each SPAN columns. `decode` gets the lane's codes, and its LANE_BYTES of the unit's first record.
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

#line 13 "templates/linear/formats.cuh"
// What a lane has of 16 rows by 64 columns. The scales and offsets are those of its two rows.
struct Unit {
    unsigned operands[4][4];
    float2 scales[4], offsets[4];
};

// One row of a weight as it ships.
template <class Scale>
struct ShippedRow {
    const Scale *scales, *offsets;
    const short* zeros;
    int groups;

    __device__ __forceinline__ Scale scale(int group) const { return group < groups ? scales[group] : Scale(0.0f); }
};

// What a row says of itself while it is prepared.
constexpr unsigned HAS_NAN = 1, UNUSUAL_SCALE = 2;

struct Unscaled {
    static constexpr int GROUP = 64, RECORD_BYTES = 0, LANE_BYTES = 0, SPAN = 0;
    // SHORT_SCALES are of the input's type, and have no offsets.
    static constexpr bool OFFSETS = false, ROW_FACTORS = false, SHORT_SCALES = false;
    static constexpr float FACTOR = 1.0f;

    template <class Row>
    static __device__ __forceinline__ unsigned inspect(unsigned code, const Row&, int column) { return 0; }
};

// Where the record of row `row` of a line is, among those of `Bytes` each: rows g and g + 8 are neighbours.
template <int Bytes>
__device__ __forceinline__ int row_place(int row) { return (row % 8 * 2 + row / 8) * Bytes; }

__device__ __forceinline__ int lane_row() { return threadIdx.x % 32 / 4; }

// E2M1 codes, eight to a word, with their bits placed so that few instructions move them into a float's.
template <class Input>
struct E2m1 : Unscaled {
    static constexpr int BITS = 4;
    // A code that is moved into an Input stands for this power of two less than its value.
    static constexpr int SHORTFALL = Pair<Input>::BIAS - 1;

    static __host__ __device__ constexpr int sign_at(int r) { return r == 0 ? 15 : r == 1 ? 12 : r == 2 ? 14 : 13; }
    static __host__ __device__ constexpr int size_at(int r) { return r == 0 ? 6 : r == 1 ? 3 : r == 2 ? 0 : 9; }

    static __device__ __forceinline__ void place(unsigned (&words)[4], int mma, int r, int half, unsigned code) {
        words[mma] |= ((code >> 3) << sign_at(r) | (code & 7) << size_at(r)) << 16 * half;
    }

    static __device__ __forceinline__ unsigned moved(unsigned word, int r) {
        constexpr int TO = Pair<Input>::FRACTION_BITS - 1;
        const int up = TO - size_at(r);
        if (up == 15 - sign_at(r)) return word << up & both(0x8000 | 7 << TO);
        return (word << (15 - sign_at(r)) & both(0x8000)) | ((up >= 0 ? word << up : word >> -up) & both(7 << TO));
    }
};

// A record is a byte of exponent for each 32 columns. With Folded, all that matter are from 64 to 144,
// and one bf16 product applies them.
template <class Input, bool Folded>
struct Mxfp4 : E2m1<Input> {
    using Codes = E2m1<Input>;
    static constexpr bool FOLDED = Folded && Pair<Input>::BIAS == 127;
    static constexpr int RECORD_BYTES = 32, LANE_BYTES = 4, SPAN = FOLDED ? 0 : 32, HEADROOM = 16;
    static constexpr float FACTOR = FOLDED ? 1 << HEADROOM : 1;

    template <class Row>
    static __device__ __forceinline__ unsigned inspect(unsigned code, const Row& row, int column) {
        const int exponent = int(row.scale(column / 32));
        return exponent > 128 + HEADROOM || (exponent < 64 && code & 7) ? UNUSUAL_SCALE : 0;
    }

    template <class Row>
    static __device__ __forceinline__ void write_record(char* record, int index, int own, const Row& row) {
        for (int i = 0; i < 2; ++i) record[row_place<2>(own) + i] = int(row.scale(2 * index + i));
    }

    static __device__ __forceinline__ float power(unsigned exponent) {
        const float value = __uint_as_float(max(exponent << 23, 1u << 22));
        return fmaf(value, 0.0f, value);  // 255 is NaN.
    }

    static __device__ __forceinline__ void decode(Unit& unit, const char* codes, const char* records) {
        const auto words = mirgen::load<mirgen::Vec<unsigned>>(codes);
        const unsigned exponents = mirgen::load<unsigned>(records);
#pragma unroll
        for (int mma = 0; mma < 4; ++mma) {
            const unsigned own = exponents >> mma / 2 * 8 & both(0xFF);
            const unsigned factors = FOLDED ? (own << 7) + both((Codes::SHORTFALL - HEADROOM) << 7) : two_to<Input>(Codes::SHORTFALL);
            unit.scales[mma / 2] = {power(own & 0xFF), power(own >> 16)};
#pragma unroll
            for (int r = 0; r < 4; ++r) unit.operands[mma][r] = times<Input>(Codes::moved(words[mma], r), spread(factors, r % 2));
        }
    }
};

// The E4M3 codes in the low or the high byte of each half of a word, as two Inputs that fall short of
// their values by 2^(BIAS - 7). NaN comes out as a number, so a row that has one gets it as its factor.
template <class Input>
__device__ __forceinline__ unsigned moved_e4m3(unsigned word, int byte) {
    constexpr int DOWN = 11 - Pair<Input>::FRACTION_BITS;
    if (byte) return (word & both(0x8000)) | (word >> DOWN & both(0x7F00 >> DOWN));
    return (word << 8 & both(0x8000)) | (word << (8 - DOWN) & both(0x7F00 >> DOWN));
}

// A record is an E4M3 scale for each 16 columns. A code times its scale fits either type exactly.
template <class Input>
struct Nvfp4 : E2m1<Input> {
    using Codes = E2m1<Input>;
    static constexpr int RECORD_BYTES = 64, LANE_BYTES = 8, HEADROOM = 8;
    static constexpr bool ROW_FACTORS = true;
    static constexpr float FACTOR = 1 << HEADROOM;

    template <class Row>
    static __device__ __forceinline__ unsigned inspect(unsigned, const Row& row, int column) {
        return (int(row.scale(column / 16)) & 0x7F) == 0x7F ? HAS_NAN : 0;
    }

    template <class Row>
    static __device__ __forceinline__ void write_record(char* record, int index, int own, const Row& row) {
        for (int i = 0; i < 4; ++i) record[own % 8 * 8 + i / 2 * 4 + own / 8 * 2 + i % 2] = int(row.scale(4 * index + i));
    }

    static __device__ __forceinline__ void decode(Unit& unit, const char* codes, const char* records) {
        const auto words = mirgen::load<mirgen::Vec<unsigned>>(codes);
        const auto scales = mirgen::load<mirgen::Vec<unsigned, 2>>(records);
#pragma unroll
        for (int mma = 0; mma < 4; ++mma) {
            const unsigned own = times<Input>(moved_e4m3<Input>(scales[mma / 2], mma % 2), two_to<Input>(Pair<Input>::BIAS - 7));
            const unsigned factors = times<Input>(own, two_to<Input>(Codes::SHORTFALL - HEADROOM));
#pragma unroll
            for (int r = 0; r < 4; ++r) unit.operands[mma][r] = times<Input>(Codes::moved(words[mma], r), spread(factors, r % 2));
        }
    }
};

__host__ __device__ constexpr int span_of(int group) { return group % 64 == 0 ? 64 : group % 32 == 0 ? 32 : 16; }

// Codes of whole bytes or nibbles, in the same place in both halves of a word.
template <int Bits>
struct PlainCodes : Unscaled {
    static constexpr int BITS = Bits, EACH = 16 / Bits;

    static __device__ __forceinline__ void place(unsigned (&words)[Bits], int mma, int r, int half, unsigned code) {
        words[(4 * mma + r) / EACH] |= code << (16 * half + r % EACH * Bits);
    }

    static __device__ __forceinline__ void load(unsigned (&words)[Bits], const char* codes) {
#pragma unroll
        for (int i = 0; i < Bits; ++i) words[i] = mirgen::load<mirgen::Vec<unsigned>>(codes + i / 4 * 512)[i % 4];
    }
};

// A record is an f32 scale for each row or, if Shared, one for all 16. With no Group, there are only factors.
template <class Input, int Group, bool Shared>
struct Fp8 : PlainCodes<8> {
    static constexpr int GROUP = Group ? Group : 64, SPAN = Group ? span_of(Group) : 0;
    static constexpr int RECORD_BYTES = !Group ? 0 : Shared ? 16 : 64, LANE_BYTES = Shared ? 0 : 8;
    static constexpr bool ROW_FACTORS = true;

    template <class Row>
    static __device__ __forceinline__ unsigned inspect(unsigned code, const Row&, int) { return (code & 0x7F) == 0x7F ? HAS_NAN : 0; }

    template <class Row>
    static __device__ __forceinline__ void write_record(char* record, int index, int own, const Row& row) {
        if (!Shared || own == 0) mirgen::store(record + row_place<4>(own), float(row.scale(index)));
    }

    static __device__ __forceinline__ void decode(Unit& unit, const char* codes, const char* records) {
        unsigned words[8];
        load(words, codes);
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            unit.operands[i / 4][i % 4] = times<Input>(moved_e4m3<Input>(words[i / 2], i % 2), two_to<Input>(Pair<Input>::BIAS - 7));
        }
#pragma unroll
        for (int span = 0; SPAN && span * SPAN < 64; ++span) {
            const char* record = records + span * RECORD_BYTES;
            unit.scales[span] = Shared ? float2{mirgen::load<float>(record), mirgen::load<float>(record)}
                                       : mirgen::load<float2>(record);
        }
    }
};

// A weight is (code - zero) * scale, or code * scale + offset. A lane's part of a record is its two
// scales, and then its zeros, as 16-bit integers, or its offsets. With neither, the zero is the middle code.
template <class Input, int Bits, int Group, class Scale, bool Zeros, bool Offsets>
struct Integers : PlainCodes<Bits> {
    using Codes = PlainCodes<Bits>;
    static constexpr int GROUP = Group, SPAN = span_of(Group), SECOND = 2 * sizeof(Scale);
    static constexpr int LANE_BYTES = SECOND + (Zeros ? 4 : Offsets ? SECOND : 0), RECORD_BYTES = 8 * LANE_BYTES;
    static constexpr bool OFFSETS = Offsets, SHORT_SCALES = !Offsets && IS_SAME<Scale, Input>;
    // A small integer in the low bits of this adds itself to it.
    static constexpr unsigned WHOLE = two_to<Input>(Pair<Input>::FRACTION_BITS);
    static constexpr bool TOO_WIDE = Bits > Pair<Input>::FRACTION_BITS;

    template <class Row>
    static __device__ __forceinline__ void write_record(char* record, int index, int own, const Row& row) {
        char* lane = record + own % 8 * LANE_BYTES;
        mirgen::store(lane + own / 8 * sizeof(Scale), Scale(float(row.scale(index))));
        const bool inside = index < row.groups;
        if (Zeros) mirgen::store(lane + SECOND + own / 8 * 2, short(inside ? row.zeros[index] : 0));
        if (Offsets) mirgen::store(lane + SECOND + own / 8 * sizeof(Scale), Scale(inside ? float(row.offsets[index]) : 0.0f));
    }

    static __device__ __forceinline__ float2 pair_at(const char* place, float) { return {mirgen::load<float>(place), mirgen::load<float>(place + 4)}; }
    template <class Short>
    static __device__ __forceinline__ float2 pair_at(const char* place, Short) {
        const unsigned pair = mirgen::load<unsigned>(place);
        return {Pair<Short>::low(pair), Pair<Short>::high(pair)};
    }

    static __device__ __forceinline__ void decode(Unit& unit, const char* codes, const char* records) {
        unsigned words[Bits];
        Codes::load(words, codes);
#pragma unroll
        for (int span = 0; span * SPAN < 64; ++span) {
            const char* record = records + span * RECORD_BYTES;
            unit.scales[span] = pair_at(record, Scale());
            if (Offsets) unit.offsets[span] = pair_at(record + SECOND, Scale());
            const unsigned zeros = Zeros ? mirgen::load<unsigned>(record + SECOND) : Offsets ? 0 : both(1 << (Bits - 1));
            const unsigned taken = TOO_WIDE ? less_128(zeros) : zeros + WHOLE;
#pragma unroll
            for (int i = span * SPAN / 4; i < (span + 1) * SPAN / 4; ++i) {
                const unsigned word = words[i / Codes::EACH] >> i % Codes::EACH * Bits;
                unsigned value = masked_or<both((1 << (Bits - TOO_WIDE)) - 1), WHOLE>(word);
                // That was 128 more than the low seven bits. Taking 256, or 128 for a top bit, leaves code - 128.
                if (TOO_WIDE) value = minus<Input>(value, masked_or<both(0x80), WHOLE>(~word));
                unit.operands[i / 4][i % 4] = TOO_WIDE && !Zeros && !Offsets ? value : minus<Input>(value, spread(taken, i % 2));
            }
        }
    }

    static __device__ __forceinline__ unsigned less_128(unsigned zeros) {
        return __byte_perm(__float_as_uint(float(int(zeros & 0xFFFF) - 128)), __float_as_uint(float(int(zeros >> 16) - 128)), 0x7632);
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

#line 6 "templates/linear/staging.cuh"
// A block's work. It owns Rows rows and Slots tokens. Its warps each take WarpTiles times 16 of the rows,
// one of SlotWarps shares of the tokens, and one of Split shares of each step, of Units times 64 columns.
// With Once, no other block reads its weights.
template <int Rows, int Slots, int WarpTiles, int SlotWarps, int Split, int Units, int Stages, bool Once>
struct Tiling {
    static constexpr int ROWS = Rows, SLOTS = Slots, WARP_TILES = WarpTiles, SLOT_WARPS = SlotWarps;
    static constexpr int SPLIT = Split, UNITS = Units, STAGES = Stages, FETCHED = 128;
    static constexpr int ROW_WARPS = Rows / 16 / WarpTiles, THREADS = 32 * ROW_WARPS * SlotWarps * Split;
    static constexpr int DEPTH = 64 * Units * Split, GROUPS = (Slots + 7) / 8 / SlotWarps;
    // A warp takes this many groups of 8 slots together, and takes turns at such bundles with others.
    static constexpr int BUNDLE = GROUPS > 1 ? 2 : 1;
    static constexpr bool ONCE = Once;

    static __device__ __forceinline__ unsigned share() { return threadIdx.x / 32 / SlotWarps / ROW_WARPS; }
    static __device__ __forceinline__ unsigned first_unit() { return share() * Units; }
    static __device__ __forceinline__ unsigned first_tile() { return threadIdx.x / 32 / SlotWarps % ROW_WARPS * WarpTiles; }
    static __host__ __device__ constexpr int slots_on(int group) { return 8 * (group / BUNDLE * SlotWarps * BUNDLE + group % BUNDLE); }
    static __device__ __forceinline__ int first_slot(int group) { return threadIdx.x / 32 % SlotWarps * 8 * BUNDLE + slots_on(group); }
};

// The rows from `first` up to `end` of a matrix, whose lines are `stride` bytes apart. `bias` may be null.
struct MatrixRows {
    const char* start;
    long long stride;
    int first, end;
    const unsigned short* bias;
};

// A block's rows: of one matrix or, if Paired, half of them from each of two.
template <int Rows, bool Paired>
struct TileRows {
    static constexpr int PARTS = Paired ? 2 : 1, EACH = Rows / PARTS;
    MatrixRows parts[2];

    // The matrix of one of the rows, with `first` moved to that row.
    __device__ __forceinline__ MatrixRows from(int row) const {
        MatrixRows own = Paired && row >= EACH ? parts[1] : parts[0];
        own.first += row % EACH;
        return own;
    }

    // The same, but past a matrix's end, its last row stands in.
    __device__ __forceinline__ MatrixRows clamped(int row) const {
        MatrixRows own = from(row);
        own.first = min(own.first, own.end - 1);
        return own;
    }
};

// Keeps a value in a register. The compiler would rather work it out anew at every step, which costs more
// than decoding does.
template <class T>
__device__ __forceinline__ T pinned(T value) {
#ifndef MIRGEN_EMULATOR
    asm volatile("" : "+r"(value));
#endif
#line 62 "templates/linear/staging.cuh"
    return value;
}

__device__ __forceinline__ const char* pinned(const char* pointer) {
#ifndef MIRGEN_EMULATOR
    asm volatile("" : "+l"(pointer));
#endif
#line 69 "templates/linear/staging.cuh"
    return pointer;
}

// Shares Lines lines of Chunks 16-byte chunks among a block's threads. Those and Chunks are powers of two. A
// thread's i-th chunk lies a constant number of lines and chunks after its first.
template <int Threads, int Lines, int Chunks>
struct Shares {
    static constexpr int COUNT = (Lines * Chunks + Threads - 1) / Threads;

    static __device__ __forceinline__ unsigned line() { return threadIdx.x / Chunks; }
    static __device__ __forceinline__ unsigned chunk() { return threadIdx.x % Chunks; }
    static __host__ __device__ constexpr int lines_on(int i) { return i * Threads / Chunks; }
    static __host__ __device__ constexpr int chunks_on(int i) { return i * Threads % Chunks; }
    static __device__ __forceinline__ bool takes_part(int i) { return (i + 1) * Threads <= Lines * Chunks || i * Threads + threadIdx.x < Lines * Chunks; }

    // The exclusive or spreads ldmatrix's eight lines over the banks.
    static __device__ __forceinline__ unsigned swizzled(unsigned line, unsigned chunk) { return 16 * (line * Chunks + (chunk ^ line % 8)); }
    static __device__ __forceinline__ unsigned swizzled_on(unsigned first, int i) { return (first ^ 16 * (lines_on(i) % 8)) + 16 * i * Threads; }
};

// The addresses of a thread's Count chunks, in few registers. They come from at most Arrays arrays, in equal
// runs, and lie multiples of Step bytes apart.
template <int Count, int Arrays, int Step = 16>
struct Sources {
    static constexpr int RUN = Count > Arrays ? Count / Arrays : 1;
    const char* starts[Count / RUN];
    int distances[Count];

    template <class Address>
    __device__ __forceinline__ explicit Sources(Address address) {
#pragma unroll
        for (int i = 0; i < Count; ++i) {
            if (i % RUN == 0) starts[i / RUN] = pinned(address(i));
            distances[i] = i % RUN ? pinned(int((address(i) - starts[i / RUN]) / Step)) : 0;
        }
    }

    __device__ __forceinline__ const char* operator[](int i) const { return starts[i / RUN] + (i % RUN ? 1ll * pinned(distances[i]) * Step : 0); }

    __device__ __forceinline__ void advance(int bytes) {
#pragma unroll
        for (int i = 0; i < Count / RUN; ++i) starts[i] += bytes;
    }
};

// Moves the first `count` elements of a chunk that is not aligned, and zeros for the rest.
__device__ __forceinline__ void move_elements(char* target, const char* source, int count) {
#pragma unroll 1
    for (int i = 0; i < 8; ++i) mirgen::store(target + 2 * i, i < count ? mirgen::load<short>(source + 2 * i) : short(0));
}

// Each kind of staging has BYTES of a stage, which is given as an offset into `staged`. `copy` starts the
// next step, and writes zeros past the last column. `prefetch` asks L2 for the first columns. `load` gives a lane
// its part of one of its warp's units, for one of its warp's tiles of 16 rows.

struct InPlace : Unscaled {
    static __device__ __forceinline__ float factor_of(const MatrixRows&, int) { return 1.0f; }
};

// 16-bit weights in place. If Ragged, their lines are not aligned.
template <class T, class Tile, class Rows, bool Ragged>
struct RowMajor : InPlace {
    using Weight = T;
    using Own = Shares<Tile::THREADS, Tile::ROWS, Tile::DEPTH / 8>;
    static constexpr int BYTES = 2 * Tile::ROWS * Tile::DEPTH;
    Sources<Own::COUNT, Rows::PARTS, Ragged ? 2 : 16> sources;
    unsigned target, operand;
    int left;

    __device__ __forceinline__ RowMajor(const Rows& rows, int columns)
        : sources([&](int i) {
              const MatrixRows own = rows.from(Own::line() + Own::lines_on(i));
              return own.start + min(own.first, own.end - 1) * own.stride + 16 * (Own::chunk() + Own::chunks_on(i));
          }) {
        const unsigned lane = threadIdx.x % 32;
        target = pinned(Own::swizzled(Own::line(), Own::chunk()));
        operand = pinned(Own::swizzled(16 * Tile::first_tile() + lane % 16, 8 * Tile::first_unit() + lane / 16));
        left = columns - 8 * Own::chunk();
    }

    static __device__ __forceinline__ void prefetch(const Rows& rows, int end) {
        const MatrixRows own = rows.from(threadIdx.x);
        if (!Ragged && threadIdx.x < Tile::ROWS && own.first < own.end) mirgen::prefetch_to_l2(own.start + own.first * own.stride, 2 * end);
    }

    __device__ __forceinline__ void copy(unsigned stage) {
#pragma unroll
        for (int i = 0; i < Own::COUNT; ++i) {
            char* place = staged + Own::swizzled_on(stage + target, i);
            if (!Ragged) copy_streaming<Tile::ONCE, Tile::FETCHED>(Own::swizzled_on(stage + target, i) - 16 * i * Tile::THREADS, target, 16 * i * Tile::THREADS, sources[i], left > 8 * Own::chunks_on(i));
            if (Ragged) move_elements(place, sources[i], left - 8 * Own::chunks_on(i));
        }
        sources.advance(2 * Tile::DEPTH);
        left -= Tile::DEPTH;
    }

    __device__ __forceinline__ void load(Unit& unit, unsigned stage, int tile, int index) const {
#pragma unroll
        for (int mma = 0; mma < 4; ++mma) {
            const uint4 words = mirgen::load_matrices(staged + ((stage + operand) ^ 32 * mma) + (32 * Tile::DEPTH * tile + 128 * index));
            memcpy(unit.operands[mma], &words, 16);
        }
    }
};

// The same with a line for each column. It differs only in its copy, and in the ldmatrix that reads it.
template <class T, class Tile, class Rows, bool Ragged>
struct ColumnMajor : InPlace {
    using Weight = T;
    using Own = Shares<Tile::THREADS, Tile::DEPTH, Tile::ROWS / 8>;
    static_assert(Tile::ROWS >= 64 && Tile::WARP_TILES <= 4, "the swizzle needs eight chunks in a line");
    static constexpr int BYTES = 2 * Tile::ROWS * Tile::DEPTH, LINES = Own::lines_on(1);
    const char* source;
    long long stride;
    unsigned target, operand;
    int rows_left, left;

    __device__ __forceinline__ ColumnMajor(const Rows& rows, int columns) {
        const MatrixRows own = rows.from(8 * Own::chunk());
        const unsigned lane = threadIdx.x % 32;
        source = own.start + Own::line() * own.stride + 2 * own.first;
        stride = LINES * own.stride;
        target = pinned(Own::swizzled(Own::line(), Own::chunk()));
        operand = pinned(Own::swizzled(64 * Tile::first_unit() + lane / 16 * 8 + lane % 8, 2 * Tile::first_tile() + lane / 8 % 2));
        rows_left = own.end - own.first;
        left = rows_left > 0 ? columns - Own::line() : 0;
    }

    static __device__ __forceinline__ void prefetch(const Rows& rows, int end) {
        const MatrixRows own = rows.from(threadIdx.x % (Tile::ROWS / 64) * 64);
        for (int column = threadIdx.x / (Tile::ROWS / 64); column < end && own.first < own.end; column += 64 * Tile::THREADS / Tile::ROWS) {
            mirgen::prefetch_to_l2(own.start + column * own.stride + 2 * own.first);
        }
    }

    __device__ __forceinline__ void copy(unsigned stage) {
#pragma unroll
        for (int i = 0; i < Own::COUNT; ++i, source += stride) {
            char* place = staged + Own::swizzled_on(stage + target, i);
            if (!Ragged) copy_streaming<Tile::ONCE>(Own::swizzled_on(stage + target, i) - 16 * i * Tile::THREADS, target, 16 * i * Tile::THREADS, source, left > i * LINES);
            if (Ragged) move_elements(place, source, left > i * LINES ? rows_left : 0);
        }
        left -= Tile::DEPTH;
    }

    __device__ __forceinline__ void load(Unit& unit, unsigned stage, int tile, int index) const {
#pragma unroll
        for (int mma = 0; mma < 4; ++mma) {
            const uint4 words = mirgen::load_matrices<true>(staged + ((stage + operand) ^ 32 * tile) + (4 * index + mma) * 32 * Tile::ROWS);
            memcpy(unit.operands[mma], &words, 16);
        }
    }
};

// Where the parts of a prepared line start.
template <class Format>
struct Line {
    static constexpr int UNIT_BYTES = 128 * Format::BITS;

    static __device__ __forceinline__ unsigned units(int columns) { return (columns + 63u) / 64; }
    static __device__ __forceinline__ unsigned records(int columns) { return units(columns) * UNIT_BYTES; }
    static __device__ __forceinline__ unsigned groups(int columns) { return (64 * units(columns) + Format::GROUP - 1) / Format::GROUP; }
    static __device__ __forceinline__ unsigned factors(int columns) { return records(columns) + groups(columns) * Format::RECORD_BYTES; }
};

// Quantized weights. A stage has a copy of the record of each span, or else of each unit.
template <class Format, class Input, class Tile, class Rows>
struct Prepared : Format {
    using Weight = Input;
    static constexpr int TILES = Tile::ROWS / 16, UNIT_BYTES = Line<Format>::UNIT_BYTES, RECORD = Format::RECORD_BYTES;
    static constexpr int COVERED = span_of(Format::GROUP), TILE_CODES = Tile::DEPTH / 64 * UNIT_BYTES;
    static constexpr int TILE_RECORDS = Tile::DEPTH / COVERED * RECORD;
    static constexpr int BYTES = (TILES * (TILE_CODES + TILE_RECORDS) + 127) / 128 * 128;
    // A record's chunks, rounded up to a power of two.
    static constexpr int PIECES = RECORD <= 16 ? 1 : RECORD == 96 ? 8 : RECORD / 16;
    using Codes = Shares<Tile::THREADS, TILES, TILE_CODES / 16>;
    using Records = Shares<Tile::THREADS, TILES, Tile::DEPTH / COVERED * PIECES>;
    Sources<Codes::COUNT, Rows::PARTS> codes;
    Sources<Records::COUNT, Rows::PARTS> records;
    unsigned code_target, record_target, own_codes, own_records;
    int codes_left, records_left;
    unsigned record_column;

    static __device__ __forceinline__ const char* line_of(const MatrixRows& own) {
        return own.start + min(own.first, own.end - 1) / 16u * own.stride;
    }

    static __device__ __forceinline__ float factor_of(const MatrixRows& own, int columns) {
        return mirgen::load<float>(line_of(own) + Line<Format>::factors(columns) + own.first % 16 * 4);
    }

    __device__ __forceinline__ Prepared(const Rows& rows, int columns)
        : codes([&](int i) { return line_of(rows.from(16 * (Codes::line() + Codes::lines_on(i)))) + 16 * (Codes::chunk() + Codes::chunks_on(i)); }),
          records([&](int i) {
              return line_of(rows.from(16 * (Records::line() + Records::lines_on(i)))) + Line<Format>::records(columns) + Records::chunk() % PIECES * 16;
          }) {
        const unsigned piece = Records::chunk() % PIECES, record = Records::chunk() / PIECES;
        code_target = pinned(16 * threadIdx.x);
        record_target = pinned(TILES * TILE_CODES + threadIdx.x / PIECES * RECORD + 16 * piece);
        own_codes = pinned(Tile::first_tile() * TILE_CODES + Tile::first_unit() * UNIT_BYTES + threadIdx.x % 32 * 16);
        own_records = pinned(TILES * TILE_CODES + Tile::first_tile() * TILE_RECORDS + Tile::first_unit() * (64 / COVERED * RECORD) +
                             lane_row() * Format::LANE_BYTES);
        codes_left = columns - Codes::chunk() / (UNIT_BYTES / 16) * 64;
        record_column = record * COVERED;
        records_left = columns;
    }

    static __device__ __forceinline__ void prefetch(const Rows&, int) {}

    __device__ __forceinline__ void copy(unsigned stage) {
#pragma unroll
        for (int i = 0; i < Codes::COUNT; ++i) {
            const bool inside = codes_left > Codes::chunks_on(i) / (UNIT_BYTES / 16) * 64;
            if (Codes::takes_part(i)) copy_streaming<Tile::ONCE>(stage + code_target, code_target, 16 * i * Tile::THREADS, codes[i], inside);
        }
        codes.advance(TILE_CODES);
        codes_left -= Tile::DEPTH;
        if (!RECORD || !Records::takes_part(0) || (16 * PIECES > RECORD && threadIdx.x % PIECES >= RECORD / 16)) return;
#pragma unroll
        for (int i = 0; i < Records::COUNT; ++i) {
            if (i && !Records::takes_part(i)) break;
            const unsigned column = record_column + Records::chunks_on(i) / PIECES * COVERED;
            copy_streaming<Tile::ONCE>(stage + record_target, record_target, i * Tile::THREADS / PIECES * RECORD,
                               records[i] + column / Format::GROUP * RECORD, int(column) < records_left);
        }
        record_column += Tile::DEPTH;
    }

    __device__ __forceinline__ void load(Unit& unit, unsigned stage, int tile, int index) const {
        Format::decode(unit, staged + (stage + own_codes) + (tile * TILE_CODES + index * UNIT_BYTES),
                       staged + (stage + own_records) + (tile * TILE_RECORDS + index * (64 / COVERED * RECORD)));
    }
};

// The inputs of a block's slots, each a row anywhere in memory.
template <class Tile>
struct Inputs {
    using Own = Shares<Tile::THREADS, Tile::SLOTS, Tile::DEPTH / 8>;
    static constexpr int BYTES = 2 * Tile::SLOTS * Tile::DEPTH;
    int left, lines_left;
    Sources<Own::COUNT, 1> sources;
    unsigned target, operand;

    template <class Batch>
    static __device__ __forceinline__ const char* row_of(const Batch& batch, int slot) {
        return reinterpret_cast<const char*>(batch.input + batch.input_row(slot) * batch.stride);
    }

    template <class Batch>
    static __device__ __forceinline__ bool is_aligned(const Batch& batch, int columns) {
        return mirgen::is_aligned(batch.input) && (batch.stride | columns) % 8 == 0;
    }

    template <class Batch>
    __device__ __forceinline__ Inputs(const Batch& batch, int columns)
        : lines_left(pinned(is_aligned(batch, columns) ? batch.count - int(Own::line()) : 0)), sources([&](int i) {
              const int slot = lines_left > Own::lines_on(i) ? Own::line() + Own::lines_on(i) : 0;
              return row_of(batch, slot) + 16 * (Own::chunk() + Own::chunks_on(i));
          }) {
        const unsigned lane = threadIdx.x % 32;
        target = pinned(Own::swizzled(Own::line(), Own::chunk()));
        operand = pinned(Own::swizzled(Tile::first_slot(0) + lane % 8 % Tile::SLOTS, 8 * Tile::first_unit() + lane / 8));
        left = columns - 8 * Own::chunk();
    }

    __device__ __forceinline__ void copy(unsigned stage) {
#pragma unroll
        for (int i = 0; i < Own::COUNT; ++i) {
            if (lines_left > Own::lines_on(i)) mirgen::copy_async(staged + Own::swizzled_on(stage + target, i), sources[i], left > 8 * Own::chunks_on(i));
        }
        sources.advance(2 * Tile::DEPTH);
        left -= Tile::DEPTH;
    }

    // For inputs that are not aligned, of which `copy` moves nothing.
    template <class Batch>
    static __device__ __forceinline__ void copy_slowly(unsigned stage, const Batch& batch, int column, int columns) {
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < batch.count * Tile::DEPTH; i += Tile::THREADS) {
            const int slot = i / Tile::DEPTH, own = i % Tile::DEPTH;
            const short value = column + own < columns ? mirgen::load<short>(row_of(batch, slot) + 2 * (column + own)) : short(0);
            mirgen::store(staged + stage + Own::swizzled(slot, own / 8) + own % 8 * 2, value);
        }
    }

    // A lane's operands for one of its warp's groups of eight slots, and half of one of its units.
    __device__ __forceinline__ uint4 load(unsigned stage, int group, int index, int half) const {
        return mirgen::load_matrices(staged + ((stage + operand) ^ 64 * half) + (Tile::slots_on(group) * 2 * Tile::DEPTH + 128 * index));
    }
};

#line 9 "templates/linear/packed.cuh"
struct PackedCodes : PlainCodes<8> {
    static constexpr int RECORD_BYTES = 512, BASES = 16;

    // An exception is coded as the base. Its entry has the unit, the lane, the place among the lane's 32 high
    // bytes, and the bits of that byte to flip.
    static constexpr unsigned NO_EXCEPTION = ~0u;
    static __device__ __forceinline__ unsigned entry(unsigned unit, unsigned lane, unsigned place, unsigned flips) { return unit << 17 | lane << 12 | place << 7 | flips; }
    static __device__ __forceinline__ unsigned unit_of(unsigned entry) { return entry >> 17; }

    static __device__ __forceinline__ void mend(unsigned (&highs)[8], unsigned entry) {
        const unsigned flips = (entry >> 12) % 32 == threadIdx.x % 32 ? (entry & 0x7F) << (entry >> 4 & 24) : 0;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            if ((entry & 7 << 9) == i << 9) highs[i] ^= flips;
        }
    }

    // Word i of a lane's bytes is of operands 2i and 2i + 1. A word of nibbles serves two: the first with the bits
    // 0x87 of each byte, and the second with those that a turn by four bits brings there.
    static __device__ __forceinline__ unsigned turned(unsigned word, int i) { return i % 2 ? __funnelshift_l(word, word, 4) : word; }
    static __device__ __forceinline__ unsigned turned_back(unsigned word, int i) { return i % 2 ? __funnelshift_r(word, word, 4) : word; }
};

// A warp has 32 exceptions of each of its lines at a time, one in each lane, and mends the operands as it decodes them.
template <class Input, class Tile, class Rows>
struct PackedRows : Prepared<PackedCodes, Input, Tile, Rows> {
    using Base = Prepared<PackedCodes, Input, Tile, Rows>;
    using Codes = PackedCodes;
    using Weight = Bf16;
    static constexpr int TILES = Tile::WARP_TILES;
    const char* ends[TILES];
    unsigned bases[TILES][2], entries[TILES], first_unit = Tile::first_unit();
    int places[TILES], room;

    __device__ __forceinline__ PackedRows(const Rows& rows, int columns) : Base(rows, columns), room(rows.parts[0].stride - Line<Codes>::factors(columns)) {
        this->own_records += threadIdx.x % 32 * 16;
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile) {
            ends[tile] = Base::line_of(rows.from(16 * (Tile::first_tile() + tile))) + Line<Codes>::factors(columns);
            for (int i = 0; i < 2; ++i) bases[tile][i] = mirgen::load<unsigned char>(ends[tile] + lane_row() + 8 * i);
            places[tile] = Codes::BASES + threadIdx.x % 32 * 4;
            take_entries(tile);
        }
    }

    __device__ __forceinline__ void take_entries(int tile) {
        entries[tile] = places[tile] < room ? mirgen::load<unsigned>(ends[tile] + places[tile]) : Codes::NO_EXCEPTION;
        places[tile] += 128;
        if (places[tile] < room && threadIdx.x % 8 == 7) mirgen::prefetch_to_l2(ends[tile] + places[tile]);
    }

    // Call it for every unit and tile in turn.
    __device__ __forceinline__ void load(Unit& unit, unsigned stage, int tile, int index) {
        unsigned lows[8], highs[8];
        Codes::load(lows, staged + (stage + this->own_codes) + (tile * Base::TILE_CODES + index * Base::UNIT_BYTES));
        const auto nibbles = mirgen::load<mirgen::Vec<unsigned>>(staged + (stage + this->own_records) + (tile * Base::TILE_RECORDS + index * Codes::RECORD_BYTES));
        const unsigned own = first_unit + index, added = __byte_perm(bases[tile][0], bases[tile][1], 0x4400);
#pragma unroll
        for (int i = 0; i < 8; ++i) highs[i] = (Codes::turned_back(nibbles[i / 2], i) & 0x87878787) + added;
        // The last lane also tells when the entries are used up.
        if (__any_sync(~0u, Codes::unit_of(entries[tile]) == own || (threadIdx.x % 32 == 31 && Codes::unit_of(entries[tile]) < own))) {
            for (;; take_entries(tile)) {
                for (unsigned left = __ballot_sync(~0u, Codes::unit_of(entries[tile]) == own); left; left &= left - 1) {
                    Codes::mend(highs, __shfl_sync(~0u, entries[tile], __ffs(left) - 1));
                }
                if (__any_sync(~0u, Codes::unit_of(entries[tile]) > own)) break;
            }
        }
#pragma unroll
        for (int i = 0; i < 16; ++i) unit.operands[i / 4][i % 4] = __byte_perm(lows[i / 2], highs[i / 2], i % 2 ? 0x7362 : 0x5140);
        if (tile == TILES - 1 && index == Tile::UNITS - 1) first_unit += Tile::DEPTH / 64;
    }
};

#line 4 "templates/linear/pack.cu.j2"
// A block owns a line. A warp first owns a row, to find its base, and then takes turns at the units.
#line 1289 "_pack.cu"
// `counts` gains the exceptions, and the lines that have no room for theirs.
#if defined(MIRGEN_ENTRY_Pack_execute)
#define MIRGEN_ENTRY Pack_execute
using weight_type = unsigned short;
using counts_type = unsigned;
using output_type = unsigned short;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const weight_type* __restrict__ weight,
    counts_type* __restrict__ counts,
    output_type* __restrict__ output,
    const int columns,
    const int words,
    const int lines,
    const long long matrices,
    const long long rows,
    const long long weight_stride0,
    const long long weight_stride1,
    const long long weight_stride2) {
#line 6 "templates/linear/pack.cu.j2"
    using Codes = PackedCodes;
    __shared__ unsigned tallies[16][128], bases[16], misses[16], found[MOST_EXCEPTIONS], count;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const long long first_row = blockIdx.x % lines * 16ll;
    const unsigned short* matrix = weight + blockIdx.x / lines * weight_stride0;
    const auto at = [&](int row, int column) -> unsigned {
        return first_row + row < rows && column < columns ? matrix[(first_row + row) * weight_stride1 + column * weight_stride2] : 0;
    };

    for (int i = lane; i < 128; i += 32) tallies[warp][i] = 0;
    __syncwarp();
#pragma unroll 8
    for (int column = lane; column < columns; column += 32) atomicAdd(&tallies[warp][at(warp, column) >> 8 & 0x7F], 1u);
    __syncwarp();
    unsigned best = 0;
    for (int base = lane; base <= 120; base += 32) {
        unsigned coded = 0;
        for (int i = 0; i < 8; ++i) coded += tallies[warp][base + i];
        best = max(best, coded << 7 | (127 - base));
    }
    best = __reduce_max_sync(~0u, best);
    const unsigned base = 127 - best % 128;
    if (lane == 0) bases[warp] = base, misses[warp] = columns - best / 128;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();

    char* line = reinterpret_cast<char*>(output + 1ll * blockIdx.x * words);
    char* end = line + Line<Codes>::factors(columns);
    const unsigned room = (2 * words - Line<Codes>::factors(columns) - Codes::BASES) / 4;
    const unsigned total = mirgen::warp_sum(lane < 16 ? misses[lane] : 0);
    if (threadIdx.x == 0 && total) atomicAdd(counts + (total > room), total > room ? 1 : total);
    if (total > room) return;
    if (lane == 0) end[warp] = base;

    for (int unit = warp; 64 * unit < columns; unit += 16) {
        unsigned lows[8] = {}, nibbles[4] = {};
#pragma unroll
        for (int i = 0; i < 32; ++i) {
            const int row = lane_row() + i / 2 % 2 * 8, column = 64 * unit + i / 4 * 8 + lane % 4 * 2 + i % 2;
            const unsigned own = at(row, column), high = own >> 8 & 0x7F, step = high - bases[row];
            lows[i / 4] |= (own & 0xFF) << i % 4 * 8;
            nibbles[i / 8] |= Codes::turned(((own >> 8 & 0x80) | (step < 8 ? step : 0)) << i % 4 * 8, i / 4);
            if (step >= 8 && column < columns) found[atomicAdd(&count, 1u)] = Codes::entry(unit, lane, i, high ^ bases[row]);
        }
        mirgen::store(line + 1024 * unit + 16 * lane, uint4{lows[0], lows[1], lows[2], lows[3]});
        mirgen::store(line + 1024 * unit + 512 + 16 * lane, uint4{lows[4], lows[5], lows[6], lows[7]});
        mirgen::store(line + Line<Codes>::records(columns) + 512 * unit + 16 * lane, uint4{nibbles[0], nibbles[1], nibbles[2], nibbles[3]});
    }
    __syncthreads();

    for (unsigned i = threadIdx.x; i < room; i += blockDim.x) {
        unsigned place = i < total ? 0 : i;
        for (unsigned other = 0; i < total && other < total; ++other) place += found[other] < found[i];
        mirgen::store(end + Codes::BASES + 4 * place, i < total ? found[i] : Codes::NO_EXCEPTION);
    }
#line 1366 "_pack.cu"
}
#undef MIRGEN_ENTRY
#endif
