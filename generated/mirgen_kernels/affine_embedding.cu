// affine_embedding.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/embedding/affine_embedding.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

[[maybe_unused]] constexpr long long THREADS = 128;
[[maybe_unused]] constexpr long long THREAD_RUNS = 2;
[[maybe_unused]] constexpr long long vocab = MIRGEN_vocab;
[[maybe_unused]] constexpr long long hidden = MIRGEN_hidden;
[[maybe_unused]] constexpr long long group_size = MIRGEN_group_size;
[[maybe_unused]] constexpr long long bits = MIRGEN_bits;
[[maybe_unused]] constexpr long long groups = MIRGEN_groups;
[[maybe_unused]] constexpr long long words = MIRGEN_words;
[[maybe_unused]] constexpr long long run = MIRGEN_run;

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

#line 3 "templates/embedding/affine_embedding.cu.j2"
constexpr int RUN_BITS = run * bits;
constexpr unsigned ROW_RUNS = hidden / run;

// The bits of one run of a row, at the low end. A run never touches more than two words.
__device__ __forceinline__ unsigned long long load_run(const unsigned* row, unsigned index) {
    const unsigned bit = index * RUN_BITS;
    const unsigned* word = row + bit / 32;
    const int shift = bit % 32;
    if constexpr (32 % (run * bits) == 0) {
        return word[0] >> shift;
    } else {
        const unsigned long long high = shift + RUN_BITS > 32 ? word[1] : 0;
        return (high << 32 | word[0]) >> shift;
    }
}

// The output is cut into runs of `run` values. A block owns THREADS * THREAD_RUNS neighbouring runs
// and its threads take turns at them. Each loads its ids, then its bits, and only then computes.
#line 143 "affine_embedding.cu"
// Write row `selected[selected_start + t]` as `(scale * q + bias) * output_scale`.
#if defined(MIRGEN_ENTRY_AffineEmbedding_execute_bf16_u32)
#define MIRGEN_ENTRY AffineEmbedding_execute_bf16_u32
using weight_type = unsigned;
using scales_type = __nv_bfloat16;
using biases_type = __nv_bfloat16;
using selected_type = unsigned;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_AffineEmbedding_execute_bf16_i32)
#define MIRGEN_ENTRY AffineEmbedding_execute_bf16_i32
using weight_type = unsigned;
using scales_type = __nv_bfloat16;
using biases_type = __nv_bfloat16;
using selected_type = int;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_AffineEmbedding_execute_bf16_i64)
#define MIRGEN_ENTRY AffineEmbedding_execute_bf16_i64
using weight_type = unsigned;
using scales_type = __nv_bfloat16;
using biases_type = __nv_bfloat16;
using selected_type = long long;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_AffineEmbedding_execute_f16_u32)
#define MIRGEN_ENTRY AffineEmbedding_execute_f16_u32
using weight_type = unsigned;
using scales_type = __half;
using biases_type = __half;
using selected_type = unsigned;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_AffineEmbedding_execute_f16_i32)
#define MIRGEN_ENTRY AffineEmbedding_execute_f16_i32
using weight_type = unsigned;
using scales_type = __half;
using biases_type = __half;
using selected_type = int;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_AffineEmbedding_execute_f16_i64)
#define MIRGEN_ENTRY AffineEmbedding_execute_f16_i64
using weight_type = unsigned;
using scales_type = __half;
using biases_type = __half;
using selected_type = long long;
using output_type = __nv_bfloat16;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const weight_type* __restrict__ weight,
    const scales_type* __restrict__ scales,
    const biases_type* __restrict__ biases,
    const selected_type* __restrict__ selected,
    output_type* __restrict__ output,
    const unsigned selected_start,
    const long long ids,
    const long long tokens,
    const float output_scale) {
#line 22 "templates/embedding/affine_embedding.cu.j2"
    constexpr int BLOCK_RUNS = THREADS * THREAD_RUNS;
    const unsigned long long first = blockIdx.x * static_cast<unsigned long long>(BLOCK_RUNS);
    const int runs = min(tokens * ROW_RUNS - first, static_cast<unsigned long long>(BLOCK_RUNS));
    // From here on, runs are counted from the start of the block's first token, in 32 bits.
    const selected_type* own_ids = selected + selected_start + first / ROW_RUNS;
    const unsigned start = first % ROW_RUNS + threadIdx.x;

    unsigned long long row[THREAD_RUNS];
#pragma unroll
    for (int i = 0; i < THREAD_RUNS; ++i) {
        const unsigned step = i * THREADS;
        // A negative id becomes a huge one.
        row[i] = threadIdx.x + step < runs ? static_cast<long long>(own_ids[(start + step) / ROW_RUNS]) : -1;
    }

    unsigned long long packed[THREAD_RUNS] = {};
    scales_type scale[THREAD_RUNS] = {}, bias[THREAD_RUNS] = {};
#pragma unroll
    for (int i = 0; i < THREAD_RUNS; ++i) {
        if (row[i] < static_cast<unsigned long long>(vocab)) {
            const unsigned position = (start + i * unsigned(THREADS)) % ROW_RUNS;
            const long long group = row[i] * groups + position / unsigned(group_size / run);
            packed[i] = load_run(weight + row[i] * words, position);
            scale[i] = scales[group];
            bias[i] = biases[group];
        }
    }

#pragma unroll
    for (int i = 0; i < THREAD_RUNS; ++i) {
        const int index = threadIdx.x + i * THREADS;
        if (index >= runs) break;
        const auto value = [&](int j) {
            const unsigned q = packed[i] >> (j * bits) & ((1 << bits) - 1);
            // 2^23 + q is exact, and cheaper than a conversion. So is scale * q: the fused
            // multiply-add rounds as the two operations would.
            const float level = __uint_as_float(0x4B000000 | q) - 8388608.0f;
            return fmaf(scale[i], level, bias[i]) * output_scale;
        };
        __nv_bfloat16* target = output + (first + index) * run;
        if constexpr (run == 8) {
            if (mirgen::is_aligned(output)) {
                mirgen::Vec<__nv_bfloat162> pairs;
#pragma unroll
                for (int j = 0; j < 4; ++j) pairs[j] = __floats2bfloat162_rn(value(2 * j), value(2 * j + 1));
                mirgen::store(target, pairs);
                continue;
            }
        }
#pragma unroll
        for (int j = 0; j < run; ++j) target[j] = __float2bfloat16_rn(value(j));
    }
#line 252 "affine_embedding.cu"
}
#undef MIRGEN_ENTRY
#endif
