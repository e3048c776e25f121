// What a kernel, compiled for the host, calls in the harness.
#pragma once

extern "C" {

// One axis of threadIdx (0), blockIdx (1), blockDim (2) or gridDim (3). It is constant for a thread.
__attribute__((const)) unsigned mirgen_coordinate(int which, int axis);

// Waits for the whole block at the barrier of one source line. Returns how many threads voted true.
int mirgen_barrier(const char* file, int line, int vote);

// Waits for the lanes of `mask` that have not exited, and returns them. Then copies `size` bytes of
// lane `source` to `result`, or those of all 32 lanes if `source` is negative. The bytes of a lane
// that took no part are 0xFF.
unsigned mirgen_exchange(
    const char* operation, unsigned mask, const void* value, unsigned size, void* result, int source);

// Orders the shared-memory accesses of the lanes of `mask`.
void mirgen_sync_warp(unsigned mask);

// Checks an access that the compiler's instrumentation does not see. MIRGEN_READ_ONLY is ld.global.nc.
enum MirgenAccess { MIRGEN_READ, MIRGEN_WRITE, MIRGEN_ATOMIC, MIRGEN_SWAP, MIRGEN_READ_ONLY };
void mirgen_access(const volatile void* address, unsigned long size, MirgenAccess kind);

// Checked versions of libc's functions.
void* __wrap_memcpy(void* target, const void* source, unsigned long size);
void* __wrap_memset(void* target, int byte, unsigned long size);

// The twins of cp.async, 16 bytes at a time. A null source gives zeros.
void mirgen_copy_async(void* target, const void* source);
void mirgen_commit_copies();
void mirgen_wait_for_copies(unsigned still_pending);

// The twins of griddepcontrol.
void mirgen_wait_for_previous_kernel();
void mirgen_allow_next_kernel();

[[noreturn]] void mirgen_fail(const char* text);

extern char mirgen_dynamic_shared[];
}
