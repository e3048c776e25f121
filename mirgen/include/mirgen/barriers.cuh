// Barriers for warps that have different jobs. They need sm_90.
#pragma once

namespace mirgen {

// A barrier in shared memory. A phase ends when all its arrivals have come, and all the bytes that they
// announced have landed. The next then begins. Phases count from 0, and their parity names them.
struct Mbarrier {
    unsigned long long bits;

    // By one thread. Others may use it after a barrier of the block, or of the cluster.
    __device__ __forceinline__ void init(unsigned arrivals) {
#ifdef MIRGEN_EMULATOR
        mirgen_mbarrier_init(address(), arrivals);
#else
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;"
                     :: "r"(address()), "r"(arrivals) : "memory");
#endif
    }

    __device__ __forceinline__ void arrive() {
#ifdef MIRGEN_EMULATOR
        mirgen_mbarrier_arrive(address(), 1, 0, false);
#else
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(address()) : "memory");
#endif
    }

    // Arrives, and makes the phase wait for this many more bytes of the copies in tma.cuh.
    __device__ __forceinline__ void arrive_expecting(unsigned bytes) {
#ifdef MIRGEN_EMULATOR
        mirgen_mbarrier_arrive(address(), 1, bytes, false);
#else
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(address()), "r"(bytes) : "memory");
#endif
    }

    // Arrives once this thread's `copy_async` so far have landed, and does not wait for that.
    __device__ __forceinline__ void arrive_after_copies() {
#ifdef MIRGEN_EMULATOR
        mirgen_mbarrier_copies(address(), 1);
#else
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(address()) : "memory");
#endif
    }

    // Waits while the present phase has this parity. So on a new barrier, wait(1) returns at once.
    __device__ __forceinline__ void wait(unsigned parity) {
#ifdef MIRGEN_EMULATOR
        mirgen_mbarrier_wait(address(), parity);
#else
        asm volatile("{ .reg .pred over;\n"
                     "again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
                     "@!over bra again; }" :: "r"(address()), "r"(parity) : "memory");
#endif
    }

#ifdef MIRGEN_EMULATOR
    __forceinline__ unsigned long address() const { return reinterpret_cast<unsigned long>(this); }
#else
    __device__ __forceinline__ unsigned address() const { return __cvta_generic_to_shared(this); }
#endif
};

// Waits until `threads` threads, in whole warps, have come to the barrier `number`, from 1 to 15.
__device__ __forceinline__ void barrier_sync(unsigned number, unsigned threads) {
#ifdef MIRGEN_EMULATOR
    mirgen_named_barrier(number, threads, true, 0);
#else
    asm volatile("bar.sync %0, %1;" :: "r"(number), "r"(threads) : "memory");
#endif
}

// Counts among those threads, and goes on.
__device__ __forceinline__ void barrier_arrive(unsigned number, unsigned threads) {
#ifdef MIRGEN_EMULATOR
    mirgen_named_barrier(number, threads, false, 0);
#else
    asm volatile("bar.arrive %0, %1;" :: "r"(number), "r"(threads) : "memory");
#endif
}

// `wgmma` and the copy engine reach shared memory by a path of their own. A thread that has stored what
// they will read calls this, before the barrier that hands it over.
__device__ __forceinline__ void fence_async_proxy() {
#ifdef MIRGEN_EMULATOR
    mirgen_fence_proxy();
#else
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// Where a swizzle keeps the byte at `offset` of a tile whose rows have Swizzle bytes: 32, 64 or 128, or 0
// for none. It shuffles the 16-byte chunks of each row. The tile starts at a multiple of 8 * Swizzle bytes.
template <int Swizzle>
__device__ __forceinline__ constexpr unsigned swizzled(unsigned offset) {
    static_assert(Swizzle == 0 || Swizzle == 32 || Swizzle == 64 || Swizzle == 128, "a swizzle is 0, 32, 64 or 128 bytes");
    return Swizzle ? offset ^ (offset >> 3 & (Swizzle - 16)) : offset;
}

}  // namespace mirgen
