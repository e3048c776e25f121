// Work that goes on in the background: copies into shared memory, and the launch of the next kernel.
#pragma once

namespace mirgen {

// Starts copying 16 aligned bytes from global to shared memory. Unless `valid`, it reads nothing and
// writes zeros. The bytes are this thread's after `wait_for_copies`, and others' after a barrier too.
__device__ __forceinline__ void copy_async(void* shared, const void* global, bool valid = true) {
#ifdef MIRGEN_EMULATOR
    mirgen_copy_async(shared, valid ? global : nullptr);
#else
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :: "r"(unsigned(__cvta_generic_to_shared(shared))), "l"(global), "r"(valid ? 16 : 0) : "memory");
#endif
}

// Makes a group of the copies that this thread has started since its last group.
__device__ __forceinline__ void commit_copies() {
#ifdef MIRGEN_EMULATOR
    mirgen_commit_copies();
#else
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but this thread's latest Pending groups.
template <int Pending = 0>
__device__ __forceinline__ void wait_for_copies() {
#ifdef MIRGEN_EMULATOR
    mirgen_wait_for_copies(Pending);
#else
    asm volatile("cp.async.wait_group %0;" :: "n"(Pending) : "memory");
#endif
}

// Asks L2 for the global memory at an address. It reads nothing, so it may come before any wait.
__device__ __forceinline__ void prefetch_to_l2(const void* global) {
#ifndef MIRGEN_EMULATOR
    asm volatile("prefetch.global.L2 [%0];" :: "l"(global));
#endif
}

// The same for a range of whole, aligned 16-byte chunks. From sm_90 on, that is one instruction.
__device__ __forceinline__ void prefetch_to_l2(const void* global, unsigned bytes) {
#if !defined(MIRGEN_EMULATOR) && __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(global), "r"(bytes));
#else
    for (unsigned offset = 0; offset < bytes; offset += 128) prefetch_to_l2(static_cast<const char*>(global) + offset);
#endif
}

// In a kernel whose launch has `overlap=True`: waits until the kernel before it has ended, and its
// writes can be seen. Every block must call it.
__device__ __forceinline__ void wait_for_previous_kernel() {
#ifdef MIRGEN_EMULATOR
    mirgen_wait_for_previous_kernel();
#elif __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Once every block has called this or exited, a next kernel with `overlap=True` may start. If they all
// do so before their wait, it may also run beside the kernels before this one.
__device__ __forceinline__ void allow_next_kernel() {
#ifdef MIRGEN_EMULATOR
    mirgen_allow_next_kernel();
#elif __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace mirgen
