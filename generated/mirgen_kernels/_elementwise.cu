// _elementwise.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/linear/elementwise.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

enum class Activation { silu, gelu_tanh, clamped_silu };
[[maybe_unused]] constexpr long long THREADS = 256;
[[maybe_unused]] constexpr Activation activation = static_cast<Activation>(MIRGEN_activation);

#line 1 "templates/linear/gates.cuh"
// How gate and up are combined.

#line 4 "templates/linear/gates.cuh"
__device__ __forceinline__ float times_sigmoid(float value, float argument) {
    return value / (1.0f + expf(-argument));
}

// The clamps let a NaN through.
template <Activation Kind>
struct Gate {
    float alpha, limit, up_shift;

    __device__ __forceinline__ float operator()(float gate, float up) const {
        if (Kind == Activation::clamped_silu) {
            gate = gate > limit ? limit : gate;
            up = up > limit ? limit : up < -limit ? -limit : up;
            return times_sigmoid(gate, alpha * gate) * (up + up_shift);
        }
        if (Kind == Activation::gelu_tanh) {
            // (1 + tanh(z)) / 2 is sigmoid(2z), which does not cancel for negative z.
            return times_sigmoid(gate, 1.5957691216f * (gate + 0.044715f * gate * gate * gate)) * up;
        }
        return times_sigmoid(gate, gate) * up;
    }
};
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

#line 5 "templates/linear/elementwise.cu.j2"
// A block owns some columns of one slot.
#line 308 "_elementwise.cu"
// Write each slot's input in the order of its expert, or of the only one. -1 gives 0.
#if defined(MIRGEN_ENTRY_Elementwise_gather_bf16)
#define MIRGEN_ENTRY Elementwise_gather_bf16
using input_type = __nv_bfloat16;
using order_type = int;
using selected_type = unsigned;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_Elementwise_gather_f16)
#define MIRGEN_ENTRY Elementwise_gather_f16
using input_type = __half;
using order_type = int;
using selected_type = unsigned;
using output_type = __half;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const input_type* input,
    const order_type* order,
    const selected_type* selected,
    output_type* output,
    const unsigned sharers,
    const unsigned id_words,
    const long long inputs,
    const long long columns,
    const long long orders,
    const long long width,
    const long long input_stride0,
    const float alpha,
    const float limit,
    const float up_shift) {
#line 7 "templates/linear/elementwise.cu.j2"
    mirgen::wait_for_previous_kernel();
    mirgen::allow_next_kernel();
    const int expert = selected ? ExpertIds{selected, id_words > 1, unsigned(orders)}[blockIdx.x] : 0;
    if (expert < 0) return;
    const input_type* row = input + blockIdx.x / sharers * input_stride0;
    int sources[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int column = (4 * blockIdx.y + i) * THREADS + threadIdx.x;
        sources[i] = column < width ? order[expert * width + column] : -1;
    }
    input_type values[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = sources[i] >= 0 && sources[i] < columns ? row[sources[i]] : input_type(0.0f);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int column = (4 * blockIdx.y + i) * THREADS + threadIdx.x;
        if (column < width) output[blockIdx.x * width + column] = values[i];
    }
#line 359 "_elementwise.cu"
}
#undef MIRGEN_ENTRY
#endif

#if defined(MIRGEN_ENTRY_Elementwise_gate_bf16)
#define MIRGEN_ENTRY Elementwise_gate_bf16
using gates_type = __nv_bfloat16;
using ups_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_Elementwise_gate_f16)
#define MIRGEN_ENTRY Elementwise_gate_f16
using gates_type = __half;
using ups_type = __half;
using output_type = __half;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const gates_type* gates,
    const ups_type* ups,
    output_type* output,
    const long long rows,
    const long long features,
    const float alpha,
    const float limit,
    const float up_shift) {
#line 29 "templates/linear/elementwise.cu.j2"
    mirgen::wait_for_previous_kernel();
    mirgen::allow_next_kernel();
    const long long index = 1ll * blockIdx.x * THREADS + threadIdx.x;
    if (index < rows * features) output[index] = output_type(Gate<activation>{alpha, limit, up_shift}(gates[index], ups[index]));
#line 390 "_elementwise.cu"
}
#undef MIRGEN_ENTRY
#endif
