// Included before a kernel's text, to make CUDA C++ compile on the host.
#pragma once

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <type_traits>
#include <utility>

// NVIDIA's own host versions of the vector and floating-point types.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "harness.h"

#define MIRGEN_EMULATOR 1
// Marks a function whose accesses need no checks, such as the twin of a PTX instruction.
#define MIRGEN_UNCHECKED __attribute__((noinline, no_sanitize("thread", "undefined")))
#define MIRGEN_INLINE inline __attribute__((always_inline))

// The paths that are tested are those of an H100.
#define __CUDA_ARCH__ 900
#define __CUDA_ARCH_LIST__ 900

#undef __global__
#undef __device__
#undef __host__
#undef __shared__
#undef __constant__
#undef __forceinline__
#undef __launch_bounds__
#undef __grid_constant__
// g++ does not check a struct that is passed to a function or returned from one, unless the call is inlined.
#define __global__ __attribute__((flatten))
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ MIRGEN_INLINE
#define __noinline__
// Other threads change memory at a barrier, whatever the pointers promise.
#define __restrict__
// This gathers a library's shared variables in one block that the harness can find.
#define __shared__ thread_local

#define MIRGEN_COORDINATES(which) \
    (uint3{mirgen_coordinate(which, 0), mirgen_coordinate(which, 1), mirgen_coordinate(which, 2)})
#define threadIdx MIRGEN_COORDINATES(0)
#define blockIdx MIRGEN_COORDINATES(1)
#define blockDim MIRGEN_COORDINATES(2)
#define gridDim MIRGEN_COORDINATES(3)
constexpr int warpSize = 32;

MIRGEN_INLINE int __syncthreads_count(int vote, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return mirgen_barrier(file, line, vote);
}
MIRGEN_INLINE int __syncthreads_or(int vote, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return mirgen_barrier(file, line, vote) != 0;
}
MIRGEN_INLINE int __syncthreads_and(int vote, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return mirgen_barrier(file, line, !vote) == 0;
}
MIRGEN_INLINE void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    mirgen_barrier(file, line, 0);
}
MIRGEN_INLINE void __threadfence() { mirgen_fence(true); }
MIRGEN_INLINE void __threadfence_block() { mirgen_fence(false); }
MIRGEN_INLINE void __threadfence_system() { mirgen_fence(true); }
MIRGEN_INLINE void cudaGridDependencySynchronize() { mirgen_wait_for_previous_kernel(); }
MIRGEN_INLINE void cudaTriggerProgrammaticLaunchCompletion() { mirgen_allow_next_kernel(); }
MIRGEN_INLINE void __nanosleep(unsigned time) { mirgen_sleep(time); }
[[noreturn]] MIRGEN_INLINE void __trap() { mirgen_fail("the kernel called __trap()"); }
#undef assert
#define assert(condition) ((condition) ? void() : mirgen_fail("an assertion failed: " #condition))
#define __builtin_assume(condition) assert(condition)

#include "intrinsics.h"
#include "half_math.h"
#include "atomics.h"
#include "warp.h"

namespace mirgen::emulator {

template <class... Parameters, size_t... Indices>
MIRGEN_UNCHECKED void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<Indices...>) {
    kernel(*static_cast<Parameters*>(arguments[Indices])...);
}

template <class... Parameters>
MIRGEN_UNCHECKED void call(void (*kernel)(Parameters...), void** arguments) {
    call(kernel, arguments, std::index_sequence_for<Parameters...>());
}

}  // namespace mirgen::emulator

// The compiler would otherwise expand the small ones in place, unchecked.
#define memcpy __wrap_memcpy
#define memset __wrap_memset
#define __builtin_memcpy __wrap_memcpy
#define __builtin_memset __wrap_memset

// Names that libc takes and CUDA leaves free.
#define div mirgen_div
#define finite mirgen_finite
#define gamma mirgen_gamma
#define index mirgen_index
#define rand mirgen_rand
#define random mirgen_random
#define remove mirgen_remove
#define select mirgen_select

// Text that has any of these is left to NVRTC.
#pragma GCC poison asm __asm __asm__ clock remquo remquof __CUDACC__ __CUDACC_RTC__ __NVCC__ __CUDACC_VER_MAJOR__ __CUDACC_VER_MINOR__
