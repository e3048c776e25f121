// Copies by the copy engine, which one thread starts for its whole block. They need sm_90.
//
// A load's bytes count towards the present phase of `arrived`. A multicast goes to each block of the cluster
// whose rank has its bit in `blocks`, and there to the same place and onto the same mbarrier.
#pragma once

#include "mirgen/barriers.cuh"

namespace mirgen {

// What a spec's TensorMap is to a kernel. Pass it on by reference: a copy is no map.
struct alignas(64) TensorMap {
    unsigned long long bits[16];
};

namespace detail {

#ifdef MIRGEN_EMULATOR
__forceinline__ unsigned long shared_address(const void* shared) { return reinterpret_cast<unsigned long>(shared); }
#else
__device__ __forceinline__ unsigned shared_address(const void* shared) { return __cvta_generic_to_shared(shared); }
#endif

// A tile's start as the instructions take it, with the contiguous axis first.
struct Start {
    int at[5] = {};

    template <class... Indices>
    __device__ __forceinline__ Start(Indices... indices) {
        static_assert(sizeof...(Indices) >= 1 && sizeof...(Indices) <= 5, "a tile has 1 to 5 axes");
        int axis = sizeof...(Indices);
        ((at[--axis] = int(indices)), ...);
    }
};

}  // namespace detail

// Starts copying whole, aligned 16-byte chunks.
__device__ __forceinline__ void copy_bulk(void* shared, const void* global, unsigned bytes, Mbarrier& arrived) {
#ifdef MIRGEN_EMULATOR
    mirgen_copy_bulk(detail::shared_address(shared), reinterpret_cast<unsigned long>(global), bytes, arrived.address(), -1);
#else
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :: "r"(detail::shared_address(shared)), "l"(global), "r"(bytes), "r"(arrived.address()) : "memory");
#endif
}

__device__ __forceinline__ void multicast_bulk(void* shared, const void* global, unsigned bytes, Mbarrier& arrived, unsigned short blocks) {
#ifdef MIRGEN_EMULATOR
    mirgen_copy_bulk(detail::shared_address(shared), reinterpret_cast<unsigned long>(global), bytes, arrived.address(), blocks);
#else
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], %4;"
                 :: "r"(detail::shared_address(shared)), "l"(global), "r"(bytes), "r"(arrived.address()), "h"(blocks) : "memory");
#endif
}

#ifndef MIRGEN_EMULATOR
// `before` and `after` are the text around the coordinates. The map is %5, the tile %6, and the rest follow.
#define MIRGEN_OF_RANK(rank, coordinates, before, after, ...)                                                           \
    if constexpr (sizeof...(start) == rank)                                                                             \
        asm volatile("cp.async.bulk.tensor." #rank "d." before "[%5, {" coordinates "}]" after                          \
                     :: "r"(first.at[0]), "r"(first.at[1]), "r"(first.at[2]), "r"(first.at[3]), "r"(first.at[4]), "l"(&map), \
                        __VA_ARGS__ : "memory")
#define MIRGEN_COPY_TILE(...)                         \
    MIRGEN_OF_RANK(1, "%0", __VA_ARGS__);             \
    MIRGEN_OF_RANK(2, "%0, %1", __VA_ARGS__);         \
    MIRGEN_OF_RANK(3, "%0, %1, %2", __VA_ARGS__);     \
    MIRGEN_OF_RANK(4, "%0, %1, %2, %3", __VA_ARGS__); \
    MIRGEN_OF_RANK(5, "%0, %1, %2, %3, %4", __VA_ARGS__)
#endif

// Starts loading the map's box from the element at `start`, which has an index for each of the buffer's axes.
// The last is a multiple of 16 bytes. What lies outside the buffer becomes zeros, and its bytes count too.
// `shared` is a multiple of 128 bytes, and of 8 rows if there is a swizzle.
template <class... Indices>
__device__ __forceinline__ void load_tile(void* shared, const TensorMap& map, Mbarrier& arrived, Indices... start) {
    const detail::Start first(start...);
#ifdef MIRGEN_EMULATOR
    mirgen_load_tile(&map, sizeof...(start), first.at, detail::shared_address(shared), arrived.address(), -1);
#else
    MIRGEN_COPY_TILE("shared::cluster.global.mbarrier::complete_tx::bytes [%6], ", ", [%7];",
                     "r"(detail::shared_address(shared)), "r"(arrived.address()));
#endif
}

template <class... Indices>
__device__ __forceinline__ void multicast_tile(void* shared, const TensorMap& map, Mbarrier& arrived, unsigned short blocks, Indices... start) {
    const detail::Start first(start...);
#ifdef MIRGEN_EMULATOR
    mirgen_load_tile(&map, sizeof...(start), first.at, detail::shared_address(shared), arrived.address(), blocks);
#else
    MIRGEN_COPY_TILE("shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%6], ", ", [%7], %8;",
                     "r"(detail::shared_address(shared)), "r"(arrived.address()), "h"(blocks));
#endif
}

// Starts the opposite copy, of what `fence_async_proxy` has made ready. No index is negative, and what would lie
// past the buffer is dropped.
template <class... Indices>
__device__ __forceinline__ void store_tile(const TensorMap& map, const void* shared, Indices... start) {
    const detail::Start first(start...);
#ifdef MIRGEN_EMULATOR
    mirgen_store_tile(&map, sizeof...(start), first.at, detail::shared_address(shared));
#else
    MIRGEN_COPY_TILE("global.shared::cta.bulk_group ", ", [%6];", "r"(detail::shared_address(shared)));
#endif
}

#undef MIRGEN_OF_RANK
#undef MIRGEN_COPY_TILE

// Makes a group of the stores that this thread has started since its last group.
__device__ __forceinline__ void commit_stores() {
#ifdef MIRGEN_EMULATOR
    mirgen_commit_stores();
#else
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
#endif
}

// Waits until all but this thread's latest Pending groups have read their shared memory. Only later kernels
// may count on what they write.
template <int Pending = 0>
__device__ __forceinline__ void wait_for_stores() {
#ifdef MIRGEN_EMULATOR
    mirgen_wait_for_stores(Pending);
#else
    asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(Pending) : "memory");
#endif
}

}  // namespace mirgen
