// _expert_routes.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/moe/expert_routes.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

[[maybe_unused]] constexpr long long MAX_GROUPED = 4096;
[[maybe_unused]] constexpr long long GROUP_THREADS = 1024;
[[maybe_unused]] constexpr long long GROUP_SLOTS = 1024;
[[maybe_unused]] constexpr long long COMBINE_THREADS = 128;
[[maybe_unused]] constexpr long long hidden = MIRGEN_hidden;
[[maybe_unused]] constexpr long long expert_count = MIRGEN_expert_count;
[[maybe_unused]] constexpr long long selected_count = MIRGEN_selected_count;

#line 1 "templates/moe/batches.cuh"
// The slots, each a token's choice of an expert, that one block multiplies by that expert's weights.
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

#line 5 "templates/moe/batches.cuh"
// Ids of 32 or, if `wide`, of 64 bits.
struct ExpertIds {
    const unsigned* words;
    bool wide;
    unsigned experts;

    // The expert that a slot selects, or -1.
    __device__ __forceinline__ int operator[](unsigned slot) const {
        const unsigned low = words[slot << wide], high = wide ? words[2 * slot + 1] : 0;
        return low < experts && !high ? low : -1;
    }
};

// There is nothing to do if `count` is 0. `sharers` neighbouring slots have one row of the input.
template <class Input, int Slots>
struct ExpertBatch {
    const Input* input;
    long long stride;
    unsigned sharers;
    int expert, count;

    static __device__ __forceinline__ unsigned* list() {
        __shared__ unsigned slots[Slots];
        return slots;
    }
    __device__ __forceinline__ unsigned output_row(int index) const { return Slots == 1 ? blockIdx.y : list()[index]; }
    __device__ __forceinline__ unsigned input_row(int index) const { return output_row(index) / sharers; }

    // Takes an entry of what `ExpertRoutes.group` wrote.
    __device__ __forceinline__ void read(const unsigned* schedule) {
        const uint4 entry = mirgen::load<uint4>(schedule + 4 * blockIdx.y);
        expert = entry.x;
        count = entry.z;
        for (int i = threadIdx.x; i < count; i += blockDim.x) list()[i] = schedule[4 * gridDim.y + entry.y + i];
        __syncthreads();
    }

    // With few slots, a block is launched for each. It has a batch if its slot is the first of one.
    template <int Most>
    __device__ __forceinline__ void find(const ExpertIds& ids) {
        expert = ids[blockIdx.y];
        count = expert >= 0;
        if (Slots == 1) return;
        const unsigned lane = threadIdx.x % 32;
        int others[(Most + 31) / 32], earlier = 0, later = 0;
#pragma unroll
        for (int i = 0; 32 * i < Most; ++i) others[i] = 32 * i + lane < gridDim.y ? ids[32 * i + lane] : -1;
#pragma unroll
        for (int i = 0; 32 * i < Most; ++i) {
            const unsigned slot = 32 * i + lane;
            const bool same = count && others[i] == expert, joins = same && slot >= blockIdx.y;
            const unsigned joining = __ballot_sync(~0u, joins), place = later + __popc(joining & ((1u << lane) - 1));
            if (joins && place < Slots && threadIdx.x < 32) list()[place] = slot;
            earlier += __popc(__ballot_sync(~0u, same && !joins));
            later += __popc(joining);
        }
        count = earlier % Slots ? 0 : min(later, Slots);
        __syncthreads();
    }
};

// A tile's prologue that gives each slot the factor of its token.
template <bool Given, int Selected>
struct GivenFactors {
    static constexpr bool SCALES = Given;
    const float* given;

    template <class Tile, class Batch>
    __device__ __forceinline__ void operator()(Tile, const Batch& batch, float* factors) const {
        for (int slot = threadIdx.x; Given && slot < batch.count; slot += Tile::THREADS) factors[slot] = given[batch.output_row(slot) / Selected];
    }
};
#line 1 "templates/linear/operands.cuh"
// Pairs of 16-bit numbers, as the tensor cores take them.
#line 3 "templates/linear/operands.cuh"
#include <cuda_bf16.h>
#include <cuda_fp16.h>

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

#line 5 "templates/moe/expert_routes.cu.j2"
// Sorts by counting. Each block counts all slots, and in the high halves of its counters those before its own, which
// it then places. The order within an expert varies from run to run, but a slot's results do not depend on that.
#line 593 "_expert_routes.cu"
// Write the schedule: four words for each batch, and then the slots in order of expert.
#if defined(MIRGEN_ENTRY_ExpertRoutes_group)
#define MIRGEN_ENTRY ExpertRoutes_group
using selected_type = unsigned;
using schedule_type = unsigned;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const selected_type* selected,
    schedule_type* schedule,
    const unsigned slots,
    const unsigned batch_slots,
    const unsigned id_words,
    const unsigned batches) {
#line 8 "templates/moe/expert_routes.cu.j2"
    constexpr int EXPERTS = expert_count < MAX_GROUPED ? expert_count : MAX_GROUPED;
    __shared__ unsigned next[EXPERTS];
    __shared__ uint2 totals;
    const ExpertIds ids = {selected, id_words > 1, EXPERTS};
    unsigned* sorted = schedule + 4 * batches;
    for (int expert = threadIdx.x; expert < EXPERTS; expert += GROUP_THREADS) next[expert] = 0;
    mirgen::wait_for_previous_kernel();
    mirgen::allow_next_kernel();
    __syncthreads();

    const int first_own = blockIdx.x * GROUP_SLOTS;
    const auto for_each_slot = [&](int start, int end, auto visit) {
        for (int first = start + threadIdx.x; first < end; first += 8 * GROUP_THREADS) {
            int experts[8];
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                const int slot = first + i * GROUP_THREADS;
                experts[i] = slot < end ? ids[slot] : -1;
            }
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                if (experts[i] >= 0) visit(first + i * GROUP_THREADS, experts[i]);
            }
        }
    };
    for_each_slot(0, slots, [&](int slot, int expert) { atomicAdd(&next[expert], slot < first_own ? 0x10001u : 1u); });
    __syncthreads();

    // The first warp turns the counts into positions, 32 experts at a time.
    if (threadIdx.x < 32) {
        uint2 done = {0, 0};
        for (int first = 0; first < EXPERTS; first += 32) {
            const unsigned expert = first + threadIdx.x, counts = expert < EXPERTS ? next[expert] : 0, count = counts & 0xFFFF;
            const unsigned own = (count + batch_slots - 1) / batch_slots;
            uint2 end = {count, own};
#pragma unroll
            for (int step = 1; step < 32; step *= 2) {
                const uint2 earlier = {__shfl_up_sync(~0u, end.x, step), __shfl_up_sync(~0u, end.y, step)};
                if (threadIdx.x >= step) end = {end.x + earlier.x, end.y + earlier.y};
            }
            const unsigned start = done.x + end.x - count;
            if (expert < EXPERTS) next[expert] = start + (counts >> 16);
            // An expert's batches are of about the same size, in steps of 16.
            const unsigned size = own > 1 ? min(((count - 1) / own + 16) / 16 * 16, unsigned(batch_slots)) : count;
            for (unsigned i = 0; blockIdx.x == 0 && i < own; ++i) {
                const uint4 entry = {expert, start + i * size, min(count - i * size, size), 0};
                mirgen::store(schedule + 4 * (done.y + end.y - own + i), entry);
            }
            done = {done.x + __shfl_sync(~0u, end.x, 31), done.y + __shfl_sync(~0u, end.y, 31)};
        }
        if (threadIdx.x == 0) totals = done;
    }
    __syncthreads();

    for (unsigned i = totals.y + threadIdx.x; blockIdx.x == 0 && i < batches; i += GROUP_THREADS) {
        mirgen::store(schedule + 4 * i, uint4{0, 0, 0, 0});
    }
    for_each_slot(first_own, min(first_own + int(GROUP_SLOTS), int(slots)), [&](int slot, int expert) { sorted[atomicAdd(&next[expert], 1u)] = slot; });
#line 667 "_expert_routes.cu"
}
#undef MIRGEN_ENTRY
#endif

#line 68 "templates/moe/expert_routes.cu.j2"
// A thread owns eight hidden features of one token, and loads up to eight of its slots at a time.
#line 674 "_expert_routes.cu"
// Sum each token's projections with its routing weights.
#if defined(MIRGEN_ENTRY_ExpertRoutes_combine_bf16_bf16)
#define MIRGEN_ENTRY ExpertRoutes_combine_bf16_bf16
using routing_type = __nv_bfloat16;
using input_type = __nv_bfloat16;
using selected_type = unsigned;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_ExpertRoutes_combine_bf16_f16)
#define MIRGEN_ENTRY ExpertRoutes_combine_bf16_f16
using routing_type = __nv_bfloat16;
using input_type = __half;
using selected_type = unsigned;
using output_type = __half;
#elif defined(MIRGEN_ENTRY_ExpertRoutes_combine_f16_bf16)
#define MIRGEN_ENTRY ExpertRoutes_combine_f16_bf16
using routing_type = __half;
using input_type = __nv_bfloat16;
using selected_type = unsigned;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_ExpertRoutes_combine_f16_f16)
#define MIRGEN_ENTRY ExpertRoutes_combine_f16_f16
using routing_type = __half;
using input_type = __half;
using selected_type = unsigned;
using output_type = __half;
#elif defined(MIRGEN_ENTRY_ExpertRoutes_combine_f32_bf16)
#define MIRGEN_ENTRY ExpertRoutes_combine_f32_bf16
using routing_type = float;
using input_type = __nv_bfloat16;
using selected_type = unsigned;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_ExpertRoutes_combine_f32_f16)
#define MIRGEN_ENTRY ExpertRoutes_combine_f32_f16
using routing_type = float;
using input_type = __half;
using selected_type = unsigned;
using output_type = __half;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const routing_type* routing,
    const input_type* input,
    const selected_type* selected,
    output_type* output,
    const unsigned id_words,
    const long long tokens) {
#line 70 "templates/moe/expert_routes.cu.j2"
    constexpr int HIDDEN = hidden, SELECTED = selected_count, TOGETHER = SELECTED < 8 ? SELECTED : 8, EIGHTS = (HIDDEN + 7) / 8;
    const ExpertIds ids = {selected, id_words > 1, expert_count};
    const unsigned index = blockIdx.x * COMBINE_THREADS + threadIdx.x, token = index / EIGHTS;
    const int feature = index % EIGHTS * 8;
    float totals[8] = {};
    for (int first = 0; first < SELECTED; first += TOGETHER) {
        const unsigned slot = token * SELECTED + first;
        bool used[TOGETHER];
        float weights[TOGETHER];
#pragma unroll
        for (int i = 0; i < TOGETHER; ++i) {
            const bool exists = token < tokens && first + i < SELECTED;
            used[i] = exists && ids[slot + i] >= 0;
            weights[i] = exists ? float(routing[slot + i]) : 0.0f;
        }
        mirgen::wait_for_previous_kernel();
        mirgen::allow_next_kernel();
        mirgen::Vec<input_type> terms[TOGETHER] = {};
#pragma unroll
        for (int i = 0; i < TOGETHER; ++i) {
            const input_type* own = input + 1ll * (slot + i) * HIDDEN + feature;
            if (used[i] && HIDDEN % 8 == 0) terms[i] = mirgen::load<mirgen::Vec<input_type>>(own);
#pragma unroll
            for (int j = 0; HIDDEN % 8 && j < 8; ++j) {
                if (used[i] && feature + j < HIDDEN) terms[i][j] = own[j];
            }
        }
#pragma unroll
        for (int i = 0; i < TOGETHER; ++i) {
#pragma unroll
            for (int j = 0; j < 8; ++j) totals[j] += used[i] ? __fmul_rn(terms[i][j], weights[i]) : 0.0f;
        }
    }
    if (token < tokens) store_some(output + 1ll * token * HIDDEN + feature, totals, HIDDEN - feature);
#line 756 "_expert_routes.cu"
}
#undef MIRGEN_ENTRY
#endif
