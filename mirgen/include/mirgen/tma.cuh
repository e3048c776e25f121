// Copies by the copy engine, which one thread starts for its whole block. They need sm_90.
#pragma once

#include "mirgen/barriers.cuh"

namespace mirgen {

// Starts copying whole, aligned 16-byte chunks. Their bytes count towards the present phase of `arrived`.
__device__ __forceinline__ void copy_bulk(void* shared, const void* global, unsigned bytes, Mbarrier& arrived) {
#ifdef MIRGEN_EMULATOR
    mirgen_copy_bulk(reinterpret_cast<unsigned long>(shared), reinterpret_cast<unsigned long>(global), bytes, arrived.address(), 0);
#else
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :: "r"(unsigned(__cvta_generic_to_shared(shared))), "l"(global), "r"(bytes), "r"(arrived.address()) : "memory");
#endif
}

}  // namespace mirgen
