// Dynamic shared memory, and copies into it of what is read only once.
#pragma once
#include "mirgen/pipeline.cuh"

extern __shared__ __align__(128) char staged[];

// Copies 16 bytes to `staged + offset + more`. With Once, L2 fetches that many bytes, gives them up first, and so keeps
// the kernels' code and activations. NVIDIA's assembler makes an illegal instruction of such a copy if it can
// split a uniform part off the address, which the idle minimum with the thread's own `hidden` prevents.
template <bool Once, int Fetched = 128>
__device__ __forceinline__ void copy_streaming(unsigned offset, unsigned hidden, unsigned more, const char* source, bool valid) {
#ifndef MIRGEN_EMULATOR
    if (Once) {
        unsigned long long policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
        const unsigned address = min(unsigned(__cvta_generic_to_shared(staged)) + offset, ~hidden) + more;
        asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::%4B [%0], [%1], 16, %2, %3;"
                     :: "r"(address), "l"(source), "r"(valid ? 16 : 0), "l"(policy), "n"(Fetched) : "memory");
        return;
    }
#endif
    mirgen::copy_async(staged + offset + more, source, valid);
}
