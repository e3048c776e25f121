// The state of one launch, shared by the scheduler and the memory checks.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../shim/harness.h"
#include "fiber.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

constexpr int MAX_THREADS = 1024, MAX_FRAMES = 16, MAX_STEPS = 8;
constexpr size_t MAX_DYNAMIC_SHARED = 227 * 1024, MAX_STATIC_SHARED = 48 * 1024;

// Region, Request and Fault have twins in program.py.

// Memory that the kernel may touch. A strided buffer has gaps: from its largest stride down, an
// offset is taken modulo `stride`, and must then be inside `span`.
struct Region {
    const char* name;
    uintptr_t start;
    size_t size;
    int writable, steps;
    size_t stride[MAX_STEPS], span[MAX_STEPS];
};

struct Request {
    void (*kernel)(void**);
    void** arguments;
    const Region* buffers;
    int buffer_count, check_races;
    unsigned grid[3], block[3];
    size_t dynamic_shared;
};

struct Fault {
    char text[512];
    unsigned block[3];
    int thread, other_thread;  // The other is -1 unless two threads are involved.
    // Return addresses, innermost first, as offsets into the kernel's library. 0 ends the list.
    uintptr_t frames[MAX_FRAMES], other_frame;
};

enum class Waiting { no, barrier, warp, exited };

struct Thread {
    Fiber fiber;
    Waiting waiting;
    void* waits_at;
    int index;
    unsigned coordinates[3];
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
extern Clock order;
extern uintptr_t library_base;

// Ends the launch with a report about the running thread, at the return address `at`.
[[noreturn]] void fail(void* at, int other_thread, void* other_at, const char* format, ...)
    __attribute__((format(printf, 4, 5)));

// Lets other threads run. `addresses` tells whether this one is getting anywhere.
void end_time_slice(uintptr_t addresses, void* at);

// In memory.cpp.
size_t map_library(void (*kernel)(void**));  // Returns its bytes of static shared memory.
void begin_block();
void settle_writes();
void check_access(const void* address, size_t size, MirgenAccess kind, void* at);

// In crashes.cpp. Runs `work`, and returns false if it crashed.
bool survives(void (*work)());

// In copies.cpp.
void forget_copies(int thread);
