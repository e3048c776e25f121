// rms_norm.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/rms_norm.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

[[maybe_unused]] constexpr long long width = MIRGEN_width;
[[maybe_unused]] constexpr long long threads = MIRGEN_threads;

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

#line 5 "templates/rms_norm.cu.j2"
// A streaming store, since the rows are too many to stay in L2.
template <class Vector>
__device__ void stream_out(void* pointer, const Vector& value) {
    __stcs(static_cast<uint4*>(pointer), mirgen::bit_cast<uint4>(value));
}

// A block owns a row, and a thread OWN vectors of 16 bytes. Each byte is read or written once.
#line 279 "rms_norm.cu"
// Add x to the residual, in place, and return the normalized sum times the weight.
#if defined(MIRGEN_ENTRY_RmsNorm_execute_bf16)
#define MIRGEN_ENTRY RmsNorm_execute_bf16
using x_type = __nv_bfloat16;
using residual_type = __nv_bfloat16;
using weight_type = __nv_bfloat16;
using y_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_RmsNorm_execute_f16)
#define MIRGEN_ENTRY RmsNorm_execute_f16
using x_type = __half;
using residual_type = __half;
using weight_type = __half;
using y_type = __half;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const x_type* x,
    residual_type* residual,
    const weight_type* weight,
    y_type* y,
    const long long rows,
    const float epsilon) {
#line 13 "templates/rms_norm.cu.j2"
    using Vector = mirgen::Vec<x_type>;
    constexpr int OWN = (width / 8 + threads - 1) / threads;
    const long long row = blockIdx.x * width;
    const auto column = [](int i) { return 8 * (i * threads + threadIdx.x); };
    // Known at compile time for all but a ragged last vector, so no branch holds the loads back.
    const auto inside = [&](int i) { return i < width / 8 / threads || column(i) < width; };
    mirgen::wait_for_previous_kernel();
    mirgen::allow_next_kernel();

    Vector added[OWN] = {}, sum[OWN] = {};
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
        if (!inside(i)) continue;
        added[i] = mirgen::load_streaming<Vector>(x + row + column(i));
        sum[i] = mirgen::load<Vector>(residual + row + column(i));
    }

    float squares = 0;
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
#pragma unroll
        for (int j = 0; j < 8; ++j) {
            sum[i][j] = x_type(float(sum[i][j]) + float(added[i][j]));
            squares += float(sum[i][j]) * float(sum[i][j]);
        }
    }
    const float scale = rsqrtf(mirgen::block_sum(squares) / width + epsilon);

    // DRAM is fastest when a row is written in one burst.
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
        if (inside(i)) stream_out(residual + row + column(i), sum[i]);
    }
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
        if (!inside(i)) continue;
        Vector result = mirgen::load<Vector>(weight + column(i));
#pragma unroll
        for (int j = 0; j < 8; ++j) result[j] = x_type(float(sum[i][j]) * scale * float(result[j]));
        stream_out(y + row + column(i), result);
    }
#line 344 "rms_norm.cu"
}
#undef MIRGEN_ENTRY
#endif
