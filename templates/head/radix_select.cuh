// Finds a block's k largest keys.
#pragma once
#include "mirgen/memory.cuh"
#include "mirgen/reduce.cuh"

using Key = unsigned long long;

// For one warp: the last of 256 bins that has fewer than k keys before it, packed as the bin (8 bits), the
// keys wanted from it (23), and whether those are all that it has (1).
__device__ __forceinline__ unsigned find_bin(const unsigned* counts, unsigned k) {
    const int lane = threadIdx.x;
    const mirgen::Vec<unsigned> own[2] = {mirgen::load<mirgen::Vec<unsigned>>(counts + 8 * lane),
                                          mirgen::load<mirgen::Vec<unsigned>>(counts + 8 * lane + 4)};
    unsigned total = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) total += own[i / 4][i % 4];
    unsigned running = total;
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
        const unsigned earlier = __shfl_up_sync(~0u, running, step);
        if (lane >= step) running += earlier;
    }
    running -= total;
    unsigned found = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        const unsigned count = own[i / 4][i % 4];
        if (running < k) found = (8 * lane + i) << 24 | (k - running) << 1 | (k - running == count);
        running += count;
    }
    return __reduce_max_sync(~0u, found);
}

// Returns a threshold that exactly k keys reach. `for_each(visit)` visits this thread's keys, and is
// called once for each byte that has to be looked at. The keys must all differ, there must be at
// least k, and the whole block must call this, once.
template <class ForEach>
__device__ __forceinline__ Key kth_largest(unsigned k, ForEach for_each) {
    __shared__ uint4 histograms[8][64];
    __shared__ unsigned found;
    for (int i = threadIdx.x; i < 8 * 64; i += blockDim.x) histograms[i / 64][i % 64] = {0, 0, 0, 0};
    __syncthreads();

    Key threshold = 0, settled = 0;
#pragma unroll 1
    for (int pass = 0; pass < 8; ++pass) {
        const int shift = 56 - 8 * pass;
        unsigned* counts = &histograms[pass][0].x;
        // Bin 0 holds the largest byte.
        for_each([&](Key key) {
            if ((key & settled) == threshold) atomicAdd(counts + (~key >> shift & 255), 1u);
        });
        __syncthreads();
        // The block is bound by its instructions, so a barrier costs less than every warp searching.
        if (threadIdx.x < 32) {
            const unsigned bin = find_bin(counts, k);
            if (threadIdx.x == 0) found = bin;
        }
        __syncthreads();
        threshold |= Key(~found >> 24) << shift;
        settled |= Key(255) << shift;
        k = found >> 1 & 0x7FFFFF;
        if (found & 1) break;
    }
    return threshold;
}

// Writes the k largest keys to `best`, in no particular order.
template <class ForEach>
__device__ __forceinline__ void select_largest(Key* best, unsigned k, ForEach for_each) {
    __shared__ unsigned filled;
    if (threadIdx.x == 0) filled = 0;
    const Key threshold = kth_largest(k, for_each);
    for_each([&](Key key) {
        if (key >= threshold) best[atomicAdd(&filled, 1u)] = key;
    });
}

// Calls `place(position, key)` for each of the k largest of `count` keys, the largest at position 0.
// The whole block must call it, once.
template <int Threads, int MaxK, class Place>
__device__ __forceinline__ void sort_largest(const Key* keys, int count, unsigned k, Place place) {
    constexpr int FEW = 256;
    __shared__ Key best[MaxK > FEW ? MaxK : FEW];
    Key own[16];
    bool held = false;
    const auto for_each = [&](auto visit) {
        for (int first = threadIdx.x; first < count; first += 16 * Threads) {
            if (!held) {
#pragma unroll
                for (int i = 0; i < 16; ++i) own[i] = first + i * Threads < count ? keys[first + i * Threads] : 0;
            }
            held = count <= 16 * Threads;
#pragma unroll
            for (int i = 0; i < 16; ++i) {
                if (first + i * Threads < count) visit(own[i]);
            }
        }
    };
    if (k == 1) {
        Key largest = 0;
        for_each([&](Key key) { largest = max(largest, key); });
        largest = mirgen::block_reduce<Threads>(largest, [](Key a, Key b) { return max(a, b); });
        if (threadIdx.x == 0) place(0, largest);
        return;
    }
    // A few keys are sorted sooner than they are selected.
    static_assert(Threads >= FEW);
    const int kept = count <= FEW ? count : k;
    if (count > FEW) {
        select_largest(best, k, for_each);
    } else if (threadIdx.x < count) {
        best[threadIdx.x] = keys[threadIdx.x];
    }
    __syncthreads();
    for (int i = threadIdx.x; i < kept; i += Threads) {
        const Key key = best[i];
        unsigned position = 0;
#pragma unroll 16
        for (int j = 0; j < kept; ++j) position += best[j] > key;
        if (position < k) place(position, key);
    }
}
