// Combines a value of each thread: a number, or a plain struct. The order is fixed, so every run
// gives the same bits. `combine(a, b)` must equal `combine(b, a)`.
#pragma once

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
