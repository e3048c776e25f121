// The state of one launch, shared by the scheduler and the memory checks.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../shim/harness.h"
#include "fiber.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

constexpr int MAX_THREADS = 1024, MAX_FRAMES = 16, MAX_STEPS = 8;
constexpr size_t MAX_DYNAMIC_SHARED = 227 * 1024, MAX_STATIC_SHARED = 48 * 1024;

// Region, Request and Outcome have twins in records.py.

// Memory that the kernel may touch. A strided buffer has gaps: from its largest stride down, an
// offset is taken modulo `stride`, and must then be inside `span`.
struct Region {
    const char *kernel, *name;
    uintptr_t start;
    size_t size;
    int writable;
    // The harness works these out: the kernel may write some of it, under any name, and a kernel
    // in flight has some of it.
    int changes, contested;
    int steps;
    size_t stride[MAX_STEPS], span[MAX_STEPS];

    bool holds(uintptr_t address, size_t bytes) const {
        return address - start < size && bytes <= size - (address - start);
    }

    bool in_gap(uintptr_t address, size_t bytes) const {
        size_t offset = address - start;
        for (int i = 0; i < steps; ++i) {
            offset %= stride[i];
            if (offset + bytes > span[i]) return true;
        }
        return false;
    }
};

struct Request {
    void (*kernel)(void**);
    void** arguments;
    Region* buffers;
    const Region* in_flight;  // The buffers of earlier kernels that may still be running.
    int buffer_count, in_flight_count, check_races;
    unsigned grid[3], block[3];
    size_t dynamic_shared;
};

struct Outcome {
    char text[512];  // Empty unless there is a fault.
    uint64_t block, other_block;
    int thread, other_thread;  // The other is -1 unless two threads are involved.
    // Return addresses, innermost first, as offsets into the kernel's library. 0 ends the list.
    uintptr_t frames[MAX_FRAMES], other_frame;
    int held_next;  // Some block let the next kernel start only after it had waited for the last.
};

// The other side of a fault that involves two threads.
struct Party {
    uint64_t block;
    int thread;
    void* at;
};
constexpr Party NOBODY = {0, -1, nullptr};

enum class Waiting { no, barrier, warp, exited };

struct Thread {
    Fiber fiber;
    Waiting waiting;
    void* waits_at;
    int index;
    unsigned coordinates[3];
    bool waited;  // For the kernels in flight.
    // At a barrier.
    const char* file;
    int line;
    // In a warp operation.
    const char* operation;
    unsigned mask, size, partners;
    int source;
    const void* value;
    void* result;
    // The sum of the addresses that it touched in its last time slice.
    uintptr_t last_slice;
};

// Orders events. An access is ordered after another if a barrier came between their times.
struct Clock {
    uint64_t now, barrier;
    uint64_t warp_sync[MAX_THREADS][32];  // When a thread last synchronised with each lane.
};

extern Request request;
extern Thread* current;
extern uint64_t running_block;
extern Clock order;
extern uintptr_t library_base;

// Ends the launch with a report about the running thread, at the return address `at`.
[[noreturn]] void fail(void* at, Party other, const char* format, ...) __attribute__((format(printf, 3, 4)));

inline bool writes(MirgenAccess kind) { return kind != MIRGEN_READ && kind != MIRGEN_READ_ONLY; }
inline const char* verb(MirgenAccess kind) {
    return !writes(kind) ? "a read" : kind == MIRGEN_WRITE ? "a write" : "an atomic update";
}

// Lets other threads run. `addresses` tells whether this one is getting anywhere.
void end_time_slice(uintptr_t addresses, void* at);

// In memory.cpp.
size_t map_library(void (*kernel)(void**));  // Returns its bytes of static shared memory.
void begin_launch();
void begin_block();
void settle_writes();
void check_access(const void* address, size_t size, MirgenAccess kind, void* at);

// In global.cpp.
void check_global(const Region& buffer, uintptr_t address, size_t size, MirgenAccess kind, void* at);
void forget_global_accesses();

// In crashes.cpp. Runs `work`, and returns false if it crashed.
bool survives(void (*work)());

// In copies.cpp.
void forget_copies(int thread);
