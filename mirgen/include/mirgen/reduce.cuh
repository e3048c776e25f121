// Combines a value of each thread. The order is fixed, so every run gives the same bits.
#pragma once

namespace mirgen {

// Gives each lane the result of its group of Lanes neighbours. The whole warp must call it.
template <int Lanes = 32, class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
#pragma unroll
    for (int step = Lanes / 2; step > 0; step /= 2) value = combine(value, __shfl_xor_sync(~0u, value, step));
    return value;
}

template <int Lanes = 32, class T>
__device__ __forceinline__ T warp_sum(T value) {
    return warp_reduce<Lanes>(value, [](T a, T b) { return a + b; });
}

// Gives every thread the block's result. The whole block must call it, and be whole warps along x.
template <class T, class Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine) {
    __shared__ T shares[32];
    value = warp_reduce(value, combine);
    // An earlier call may still be reading.
    __syncthreads();
    if (threadIdx.x % 32 == 0) shares[threadIdx.x / 32] = value;
    __syncthreads();
    value = shares[0];
    for (unsigned warp = 1; warp < blockDim.x / 32; ++warp) value = combine(value, shares[warp]);
    return value;
}

template <class T>
__device__ __forceinline__ T block_sum(T value) {
    return block_reduce(value, [](T a, T b) { return a + b; });
}

}  // namespace mirgen
