// Combines one value of each thread of a block, in a fixed order.
#pragma once

// Gives every thread the result. Each `Combine` has its own shared memory, so a lambda that is
// written at the call needs no barrier after it.
template <int Threads, class T, class Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine) {
    __shared__ T shares[Threads / 32];
#pragma unroll
    for (int step = 16; step > 0; step /= 2) value = combine(value, __shfl_xor_sync(~0u, value, step));
    if (threadIdx.x % 32 == 0) shares[threadIdx.x / 32] = value;
    __syncthreads();
    value = shares[0];
#pragma unroll
    for (int warp = 1; warp < Threads / 32; ++warp) value = combine(value, shares[warp]);
    return value;
}
