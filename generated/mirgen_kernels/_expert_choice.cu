// _expert_choice.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/moe/expert_choice.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

[[maybe_unused]] constexpr long long CHOICE_WARPS = 4;
[[maybe_unused]] constexpr long long expert_count = MIRGEN_expert_count;
[[maybe_unused]] constexpr long long selected_count = MIRGEN_selected_count;

#line 1 "templates/moe/choice.cuh"
// A warp chooses one token's experts.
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

#line 5 "templates/moe/choice.cuh"
// Another block of the same kernel may have written the logits, so they are read from L2.
template <int Experts, int Selected>
__device__ __forceinline__ void choose_experts(const float* logits, bool normalize, int* ids, float* routing) {
    constexpr int OWN = (Experts + 31) / 32;
    const unsigned lane = threadIdx.x % 32;
    // Keys are in the logits' order, with 1 for NaN and 0 for what is not to be had.
    float values[OWN];
    unsigned keys[OWN];
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
        const bool exists = 32 * i + lane < Experts;
        values[i] = exists ? __ldcg(logits + 32 * i + lane) + 0.0f : __uint_as_float(0xFF800000);
        const unsigned bits = __float_as_uint(values[i]);
        keys[i] = !exists ? 0 : values[i] != values[i] ? 1 : bits >> 31 ? ~bits : bits | 0x80000000;
    }

    unsigned own_key = 0, own_id = 0;
#pragma unroll
    for (int rank = 0; rank < Selected; ++rank) {
        unsigned best = 0, id = 0;
#pragma unroll
        for (int i = 0; i < OWN; ++i) {
            if (keys[i] > best) best = keys[i], id = 32 * i + lane;
        }
        const unsigned top = __reduce_max_sync(~0u, best);
        id = __reduce_min_sync(~0u, best == top ? id : ~0u);
#pragma unroll
        for (int i = 0; i < OWN; ++i) keys[i] = id == 32 * i + lane ? 0 : keys[i];
        if (lane == rank) own_key = top, own_id = id;
    }

    const float logit = __uint_as_float(own_key >> 31 ? own_key & 0x7FFFFFFF : ~own_key), top = __shfl_sync(~0u, logit, 0);
    const float weight = lane < Selected ? __expf(logit - top) : 0.0f;
    float total = normalize ? weight : 0.0f;
#pragma unroll
    for (int i = 0; !normalize && i < OWN; ++i) total += __expf(values[i] - top);
    total = mirgen::warp_sum(total);
    if (lane < Selected) ids[lane] = own_id, routing[lane] = weight / total;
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

#line 208 "_expert_choice.cu"
// The routing is the softmax over the chosen logits or, unless `normalize`, over all.
#if defined(MIRGEN_ENTRY_ExpertChoice_choose)
#define MIRGEN_ENTRY ExpertChoice_choose
using logits_type = float;
using ids_type = int;
using routing_type = float;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const logits_type* logits,
    ids_type* ids,
    routing_type* routing,
    const bool normalize,
    const long long tokens) {
#line 5 "templates/moe/expert_choice.cu.j2"
    mirgen::wait_for_previous_kernel();
    mirgen::allow_next_kernel();
    const long long token = 1ll * blockIdx.x * CHOICE_WARPS + threadIdx.x / 32, first = token * selected_count;
    if (token < tokens) choose_experts<expert_count, selected_count>(logits + token * expert_count, normalize, ids + first, routing + first);
#line 228 "_expert_choice.cu"
}
#undef MIRGEN_ENTRY
#endif
