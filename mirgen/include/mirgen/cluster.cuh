// The blocks of a cluster, which a launch asks for with `cluster=`. They need sm_90.
#pragma once

#include "mirgen/barriers.cuh"

namespace mirgen {

// This block's number in its cluster, along x first.
__device__ __forceinline__ unsigned cluster_rank() {
#ifdef MIRGEN_EMULATOR
    return mirgen_cluster_rank();
#else
    unsigned rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
#endif
}

__device__ __forceinline__ unsigned cluster_size() {
#ifdef MIRGEN_EMULATOR
    return mirgen_cluster_size();
#else
    unsigned size;
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
    return size;
#endif
}

// __syncthreads() for the whole cluster. One comes before any block reaches into another, so that it has started,
// and one after the last time, so that it has not exited.
__device__ __forceinline__ void cluster_sync() {
#ifdef MIRGEN_EMULATOR
    mirgen_cluster_arrive();
    mirgen_cluster_wait();
#else
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
}

// The same place in the shared memory of the block of that rank, for loads, stores and atomic updates.
template <class T>
__device__ __forceinline__ T* in_block(T* shared, unsigned rank) {
#ifdef MIRGEN_EMULATOR
    return reinterpret_cast<T*>(mirgen_in_block(reinterpret_cast<unsigned long>(shared), rank));
#else
    T* there;
    asm("mapa.u64 %0, %1, %2;" : "=l"(there) : "l"(shared), "r"(rank));
    return there;
#endif
}

// Arrives at the same mbarrier in the block of that rank. It hands back a stage that has been read. To hand over
// what has been stored, use cluster_sync.
__device__ __forceinline__ void arrive_in_block(Mbarrier& barrier, unsigned rank) {
#ifdef MIRGEN_EMULATOR
    in_block(&barrier, rank)->arrive();
#else
    asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [there]; }"
                 :: "r"(barrier.address()), "r"(rank) : "memory");
#endif
}

}  // namespace mirgen
