// _quantize.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/linear/quantize.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

enum class WeightFormat { row_major, column_major, mxfp4, nvfp4, fp8, integers, packed };
[[maybe_unused]] constexpr WeightFormat weight_format = static_cast<WeightFormat>(MIRGEN_weight_format);
[[maybe_unused]] constexpr long long weight_bits = MIRGEN_weight_bits;
[[maybe_unused]] constexpr bool has_zeros = MIRGEN_has_zeros;

#line 1 "templates/linear/quantize.cu.j2"
#include <cuda_fp8.h>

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

#line 5 "templates/linear/quantize.cu.j2"
// A thread's eight weights.
struct Eight {
    long long row, matrix, block;
    int column, count;
    bool leads;
    float values[8];

    template <class T>
    __device__ __forceinline__ Eight(const T* source, long long matrices, long long rows, long long columns, unsigned block_rows, unsigned block_columns) {
        const long long index = 1ll * blockIdx.x * blockDim.x + threadIdx.x, eights = (columns + 7) / 8;
        row = index / eights;
        matrix = row / rows;
        column = index % eights * 8;
        count = matrix < matrices ? min(8ll, columns - column) : 0;
        block = (matrix * ((rows + block_rows - 1) / block_rows) + row % rows / block_rows) * ((columns + block_columns - 1) / block_columns) + column / block_columns;
        leads = row % rows % block_rows == 0 && column % block_columns == 0;
        load_some(values, source + row * columns + column, count);
    }
};

// Magnitudes are compared as integers, so a NaN wins and reaches the scale.
#line 450 "_quantize.cu"
// Write the f32 bits of how far each block reaches above zero, and how far below.
#if defined(MIRGEN_ENTRY_Quantize_measure_bf16)
#define MIRGEN_ENTRY Quantize_measure_bf16
using source_type = __nv_bfloat16;
using reaches_type = unsigned;
#elif defined(MIRGEN_ENTRY_Quantize_measure_f16)
#define MIRGEN_ENTRY Quantize_measure_f16
using source_type = __half;
using reaches_type = unsigned;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const source_type* __restrict__ source,
    reaches_type* __restrict__ reaches,
    const unsigned block_rows,
    const unsigned block_columns,
    const long long matrices,
    const long long rows,
    const long long columns) {
#line 27 "templates/linear/quantize.cu.j2"
    const Eight own(source, matrices, rows, columns, block_rows, block_columns);
    unsigned sides[2] = {};
#pragma unroll
    for (int i = 0; i < 16; ++i) {
        const unsigned bits = __float_as_uint(own.values[i / 2]);
        if (bits >> 31 == i % 2) sides[i % 2] = max(sides[i % 2], bits & 0x7FFFFFFF);
    }
    for (int side = 0; side < 2; ++side) {
        if (sides[side]) atomicMax(reaches + 2 * own.block + side, sides[side]);
    }
#line 481 "_quantize.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 39 "templates/linear/quantize.cu.j2"
__device__ __forceinline__ unsigned nearest_e4m3(float value) { return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3); }

// Ties go to the even code.
__device__ __forceinline__ unsigned nearest_e2m1(float value) {
    const float size = fabsf(value);
    const unsigned code = (size > 0.25f) + (size >= 0.75f) + (size > 1.25f) + (size >= 1.75f) + (size > 2.5f) + (size >= 3.5f) + (size > 5.0f);
    return __float_as_uint(value) >> 31 << 3 | code;
}

__device__ __forceinline__ float largest(const unsigned* reaches) { return __uint_as_float(max(reaches[0], reaches[1])); }
__device__ __forceinline__ float share_of(float size, float top) { return size == 0.0f ? 1.0f : __fdiv_rn(size, top); }

// A block with an infinity or a NaN gets the scale NaN.
#line 500 "_quantize.cu"
// Write the codes and the scales. NVFP4 also needs the reaches of each whole matrix.
#if defined(MIRGEN_ENTRY_Quantize_encode_bf16_u8)
#define MIRGEN_ENTRY Quantize_encode_bf16_u8
using source_type = __nv_bfloat16;
using reaches_type = unsigned;
using scales_type = unsigned char;
using whole_type = unsigned;
using codes_type = unsigned char;
using zeros_type = short;
using global_scales_type = float;
#elif defined(MIRGEN_ENTRY_Quantize_encode_bf16_bf16)
#define MIRGEN_ENTRY Quantize_encode_bf16_bf16
using source_type = __nv_bfloat16;
using reaches_type = unsigned;
using scales_type = __nv_bfloat16;
using whole_type = unsigned;
using codes_type = unsigned char;
using zeros_type = short;
using global_scales_type = float;
#elif defined(MIRGEN_ENTRY_Quantize_encode_bf16_f32)
#define MIRGEN_ENTRY Quantize_encode_bf16_f32
using source_type = __nv_bfloat16;
using reaches_type = unsigned;
using scales_type = float;
using whole_type = unsigned;
using codes_type = unsigned char;
using zeros_type = short;
using global_scales_type = float;
#elif defined(MIRGEN_ENTRY_Quantize_encode_f16_u8)
#define MIRGEN_ENTRY Quantize_encode_f16_u8
using source_type = __half;
using reaches_type = unsigned;
using scales_type = unsigned char;
using whole_type = unsigned;
using codes_type = unsigned char;
using zeros_type = short;
using global_scales_type = float;
#elif defined(MIRGEN_ENTRY_Quantize_encode_f16_bf16)
#define MIRGEN_ENTRY Quantize_encode_f16_bf16
using source_type = __half;
using reaches_type = unsigned;
using scales_type = __nv_bfloat16;
using whole_type = unsigned;
using codes_type = unsigned char;
using zeros_type = short;
using global_scales_type = float;
#elif defined(MIRGEN_ENTRY_Quantize_encode_f16_f32)
#define MIRGEN_ENTRY Quantize_encode_f16_f32
using source_type = __half;
using reaches_type = unsigned;
using scales_type = float;
using whole_type = unsigned;
using codes_type = unsigned char;
using zeros_type = short;
using global_scales_type = float;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const source_type* __restrict__ source,
    const reaches_type* __restrict__ reaches,
    scales_type* __restrict__ scales,
    const whole_type* __restrict__ whole,
    codes_type* __restrict__ codes,
    zeros_type* __restrict__ zeros,
    global_scales_type* __restrict__ global_scales,
    const unsigned block_rows,
    const unsigned block_columns,
    const long long matrices,
    const long long rows,
    const long long columns) {
#line 53 "templates/linear/quantize.cu.j2"
    const Eight own(source, matrices, rows, columns, block_rows, block_columns);
    if (own.count == 0) return;
    const unsigned* reach = reaches + 2 * own.block;
    const float size = largest(reach) + 0.0f * largest(reach);
    constexpr int TOP = (1 << weight_bits) - 1;
    float scale;
    int zero = (TOP + 1) / 2;
    if (weight_format == WeightFormat::mxfp4) {
        // The least power of two that clips nothing.
        const unsigned bits = __float_as_uint(size), exponent = size != size ? 255 : max(2u, (bits + 0x3FFFFF) >> 23) - 2;
        scale = __uint_as_float(max(exponent << 23, 1u << 22));
        if (own.leads) scales[own.block] = float(exponent);
    } else if (weight_format == WeightFormat::nvfp4) {
        const float global = share_of(largest(whole + 2 * own.matrix), 6.0f * 448.0f);
        const unsigned code = nearest_e4m3(__fdiv_rn(__fdiv_rn(size, 6.0f), global));
        scale = __fmul_rn(__half2float(__half(__nv_cvt_fp8_to_halfraw(code, __NV_E4M3))), global);
        if (own.leads) scales[own.block] = float(code);
        if (own.row % rows == 0 && own.column == 0) global_scales[own.matrix] = global;
    } else if (weight_format == WeightFormat::fp8) {
        scale = share_of(size, 448.0f);
        if (own.leads) scales[own.block] = scale;
    } else {
        // The scale rounds up, so that it clips nothing.
        const float below = __uint_as_float(reach[1]);
        const float exact = has_zeros ? share_of(0.5f * __uint_as_float(reach[0]) + 0.5f * below + 0.0f * size, 0.5f * TOP) : share_of(size, TOP / 2);
        scale = __bfloat162float(__float2bfloat16_ru(exact));
        if (has_zeros) zero = scale == scale ? min(TOP, __float2int_rn(__fdiv_rn(below, scale))) : 0;
        if (own.leads) scales[own.block] = scale;
        if (own.leads && has_zeros) zeros[own.block] = zero;
    }

    unsigned long long stream = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        const float level = scale > 0.0f ? __fdiv_rn(own.values[i], scale) : 0.0f;
        const unsigned long long code = weight_format == WeightFormat::integers ? max(0, min(TOP, __float2int_rn(level) + zero))
                                        : weight_format == WeightFormat::fp8    ? nearest_e4m3(level)
                                                                                : nearest_e2m1(level);
        if (i < own.count) stream |= code << i * weight_bits;
    }
    unsigned char* place = codes + own.row * ((columns * weight_bits + 7) / 8) + own.column / 8 * weight_bits;
    for (int i = 0; 8 * i < own.count * weight_bits; ++i) place[i] = stream >> 8 * i;
#line 614 "_quantize.cu"
}
#undef MIRGEN_ENTRY
#endif
