// _page_writer.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/attention/page_writer.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

[[maybe_unused]] constexpr long long head_dim = MIRGEN_head_dim;
[[maybe_unused]] constexpr long long kv_heads = MIRGEN_kv_heads;
[[maybe_unused]] constexpr long long page_size = MIRGEN_page_size;

#line 1 "templates/attention/page_writer.cu.j2"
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

#line 258 "_page_writer.cu"
#if defined(MIRGEN_ENTRY_PageWriter_append_bf16)
#define MIRGEN_ENTRY PageWriter_append_bf16
using key_type = __nv_bfloat16;
using value_type = __nv_bfloat16;
using keys_type = __nv_bfloat16;
using values_type = __nv_bfloat16;
using page_table_type = int;
using lengths_type = int;
#elif defined(MIRGEN_ENTRY_PageWriter_append_f16)
#define MIRGEN_ENTRY PageWriter_append_f16
using key_type = __half;
using value_type = __half;
using keys_type = __half;
using values_type = __half;
using page_table_type = int;
using lengths_type = int;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const key_type* key,
    const value_type* value,
    keys_type* keys,
    values_type* values,
    const page_table_type* page_table,
    const lengths_type* lengths,
    const long long sequences,
    const long long queries,
    const long long pages,
    const long long width,
    const long long key_stride0,
    const long long key_stride1,
    const long long key_stride2,
    const long long value_stride0,
    const long long value_stride1,
    const long long value_stride2,
    const long long keys_stride0,
    const long long keys_stride1,
    const long long keys_stride2,
    const long long values_stride0,
    const long long values_stride1,
    const long long values_stride2,
    const long long page_table_stride0) {
#line 9 "templates/attention/page_writer.cu.j2"
    constexpr int CHUNKS = head_dim / 8;
    mirgen::wait_for_previous_kernel();
    mirgen::allow_next_kernel();
    const long long sequence = blockIdx.y, token = blockIdx.x, position = lengths[sequence] - queries + token;
    const PageRow<page_size> table = {page_table + sequence * page_table_stride0, width, pages};
    const int page = position < 0 ? -1 : table.entry(position);
    if (!table.exists(page)) return;
    for (int i = threadIdx.x; i < kv_heads * CHUNKS; i += blockDim.x) {
        const int head = i / CHUNKS, first = i % CHUNKS * 8;
        const uint4 new_key = mirgen::load<uint4>(key + sequence * key_stride0 + token * key_stride1 + head * key_stride2 + first);
        const uint4 new_value = mirgen::load<uint4>(value + sequence * value_stride0 + token * value_stride1 + head * value_stride2 + first);
        mirgen::store(keys + page * keys_stride0 + head * keys_stride1 + position % page_size * keys_stride2 + first, new_key);
        mirgen::store(values + page * values_stride0 + head * values_stride1 + position % page_size * values_stride2 + first, new_value);
    }
#line 316 "_page_writer.cu"
}
#undef MIRGEN_ENTRY
#endif
