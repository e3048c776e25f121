// dense_cast.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/cast/dense_cast.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

[[maybe_unused]] constexpr long long THREADS = 256;
[[maybe_unused]] constexpr long long THREAD_ELEMENTS = 8;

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

#line 3 "templates/cast/dense_cast.cu.j2"
// A block owns THREADS * THREAD_ELEMENTS neighbouring elements, and its threads take turns at them
// in 16-byte loads. The last block, and every block of a misaligned array, goes element by element.
template <class From>
__device__ __forceinline__ void cast_block(
    const From* __restrict__ input, __nv_bfloat16* __restrict__ output, long long elements) {
    constexpr int WIDTH = 16 / sizeof(From), LOADS = THREAD_ELEMENTS / WIDTH;
    constexpr int BLOCK_ELEMENTS = THREADS * THREAD_ELEMENTS;
    const long long first = static_cast<long long>(blockIdx.x) * BLOCK_ELEMENTS;
    input += first;
    output += first;

    if (first + BLOCK_ELEMENTS <= elements && mirgen::is_aligned(input) &&
        mirgen::is_aligned(output, 2 * WIDTH)) {
        mirgen::Vec<From> values[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            values[i] = mirgen::load<mirgen::Vec<From>>(input + (i * THREADS + threadIdx.x) * WIDTH);
        }
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            mirgen::Vec<__nv_bfloat162, WIDTH / 2> pairs;
#pragma unroll
            for (int j = 0; j < WIDTH / 2; ++j) {
                pairs[j] = __floats2bfloat162_rn(values[i][2 * j], values[i][2 * j + 1]);
            }
            mirgen::store(output + (i * THREADS + threadIdx.x) * WIDTH, pairs);
        }
    } else {
        float values[THREAD_ELEMENTS];
#pragma unroll
        for (int i = 0; i < THREAD_ELEMENTS; ++i) {
            const int index = i * THREADS + threadIdx.x;
            values[i] = first + index < elements ? static_cast<float>(input[index]) : 0.0f;
        }
#pragma unroll
        for (int i = 0; i < THREAD_ELEMENTS; ++i) {
            const int index = i * THREADS + threadIdx.x;
            if (first + index < elements) output[index] = __float2bfloat16_rn(values[i]);
        }
    }
}

#line 160 "dense_cast.cu"
// Convert f32 to bf16.
#if defined(MIRGEN_ENTRY_DenseCast_f32_to_bf16)
#define MIRGEN_ENTRY DenseCast_f32_to_bf16
using input_type = float;
using output_type = __nv_bfloat16;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* __restrict__ input,
    output_type* __restrict__ output,
    const long long elements) {
#line 46 "templates/cast/dense_cast.cu.j2"
    cast_block(input, output, elements);
#line 174 "dense_cast.cu"
}
#undef MIRGEN_ENTRY
#endif

// Convert f16 to bf16.
#if defined(MIRGEN_ENTRY_DenseCast_f16_to_bf16)
#define MIRGEN_ENTRY DenseCast_f16_to_bf16
using input_type = __half;
using output_type = __nv_bfloat16;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* __restrict__ input,
    output_type* __restrict__ output,
    const long long elements) {
#line 46 "templates/cast/dense_cast.cu.j2"
    cast_block(input, output, elements);
#line 192 "dense_cast.cu"
}
#undef MIRGEN_ENTRY
#endif
