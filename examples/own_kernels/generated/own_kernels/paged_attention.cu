// paged_attention.cu: written by `mirgen build`. Do not edit.
// Its spec is specs/paged_attention.py
// Compile it with -DMIRGEN_ENTRY_<entry point>, and a -DMIRGEN_<name>=<value> for each constant.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

[[maybe_unused]] constexpr long long heads = MIRGEN_heads;
[[maybe_unused]] constexpr long long head_size = MIRGEN_head_size;
[[maybe_unused]] constexpr long long page_size = MIRGEN_page_size;
[[maybe_unused]] constexpr long long group = MIRGEN_group;

#line 1 "templates/paged_attention.cu.j2"
#include <cmath>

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

#line 5 "templates/paged_attention.cu.j2"
// A block owns one KV head of one sequence, and a warp one query head. The softmax is kept running.
#line 88 "paged_attention.cu"
// Attend to the first `lengths[b]` tokens of `page_ids[starts[b] : starts[b + 1]]`.
#if defined(MIRGEN_ENTRY_PagedAttention_decode_bf16)
#define MIRGEN_ENTRY PagedAttention_decode_bf16
using starts_type = int;
using lengths_type = int;
using page_ids_type = int;
using queries_type = __nv_bfloat16;
using keys_type = __nv_bfloat16;
using values_type = __nv_bfloat16;
using output_type = __nv_bfloat16;
#elif defined(MIRGEN_ENTRY_PagedAttention_decode_f16)
#define MIRGEN_ENTRY PagedAttention_decode_f16
using starts_type = int;
using lengths_type = int;
using page_ids_type = int;
using queries_type = __half;
using keys_type = __half;
using values_type = __half;
using output_type = __half;
#endif
#ifdef MIRGEN_ENTRY
extern "C" __global__ void __launch_bounds__(MIRGEN_BLOCK_THREADS, MIRGEN_RESIDENT_BLOCKS) MIRGEN_ENTRY(
    const starts_type* __restrict__ starts,
    const lengths_type* __restrict__ lengths,
    const page_ids_type* __restrict__ page_ids,
    const queries_type* __restrict__ queries,
    const keys_type* __restrict__ keys,
    const values_type* __restrict__ values,
    output_type* __restrict__ output,
    const long long batch,
    const long long pages,
    const long long listed,
    const float scale,
    const long long queries_stride0,
    const long long queries_stride1,
    const long long keys_stride0,
    const long long keys_stride1,
    const long long keys_stride2,
    const long long values_stride0,
    const long long values_stride1,
    const long long values_stride2) {
#line 7 "templates/paged_attention.cu.j2"
    constexpr int OWN = (head_size + 31) / 32;
    const long long sequence = blockIdx.x, head = blockIdx.y * group + threadIdx.x / 32;
    const auto load = [](const queries_type* vector, int i) {
        const int index = i * 32 + threadIdx.x % 32;
        return index < head_size ? float(vector[index]) : 0.0f;
    };
    float query[OWN], sum[OWN] = {}, largest = -INFINITY, total = 0;
#pragma unroll
    for (int i = 0; i < OWN; ++i) query[i] = load(queries + sequence * queries_stride0 + head * queries_stride1, i);

    // What comes from device memory has not been checked by the call.
    const long long first = max(starts[sequence], 0), end = min(1LL * starts[sequence + 1], listed);
    const long long length = min(1LL * lengths[sequence], (end - first) * page_size);
    for (long long token = 0; token < length; ++token) {
        const long long page = page_ids[first + token / page_size], slot = token % page_size;
        if (page < 0 || page >= pages) continue;
        const auto* key = keys + page * keys_stride0 + slot * keys_stride1 + blockIdx.y * keys_stride2;
        const auto* value = values + page * values_stride0 + slot * values_stride1 + blockIdx.y * values_stride2;
        float score = 0;
#pragma unroll
        for (int i = 0; i < OWN; ++i) score += query[i] * load(key, i);
        score = scale * mirgen::warp_sum(score);

        const float next = fmaxf(largest, score), kept = expf(largest - next), weight = expf(score - next);
        largest = next;
        total = total * kept + weight;
#pragma unroll
        for (int i = 0; i < OWN; ++i) sum[i] = sum[i] * kept + weight * load(value, i);
    }
    for (int i = 0, index = threadIdx.x % 32; index < head_size; ++i, index += 32) {
        output[(sequence * heads + head) * head_size + index] = output_type(total == 0 ? 0 : sum[i] / total);
    }
#line 163 "paged_attention.cu"
}
#undef MIRGEN_ENTRY
#endif
