// The state of one launch. The harness is compiled as one text, so all of its files see this one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "../ptx/machine.h"
#include "fiber.h"
#include "records.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)
#define EACH_LANE(lane, mask) for (unsigned rest = (mask), lane; rest && (lane = __builtin_ctz(rest), true); rest &= rest - 1)

constexpr int MAX_WARPS = 32, BARRIERS = 16, MAX_CLUSTER = 8;

// A block's agents are its threads, and then the engines that reach shared memory in the background: each
// warpgroup's tensor cores, the stores that each warp starts, and the loads onto each mbarrier.
// Those of a cluster's blocks follow each other.
constexpr int PRODUCTS = 0, STORES = PRODUCTS + MAX_WARPS / 4, LOADS = STORES + MAX_WARPS, ENGINES = LOADS + 64;

// The other side of a fault that involves two threads.
struct Party {
    uint64_t block;
    int thread;
    void* at;
};
constexpr Party NOBODY = {0, -1, nullptr};

// Each ends the launch with a report about the running thread, at the return address `at`. `defer` is
// for what C++ leaves undefined and the card does not, so that the launch is undone and run from PTX.
[[noreturn]] void fail(void* at, Party other, const char* format, ...) __attribute__((format(printf, 3, 4)));
[[noreturn]] void defer(void* at, const char* text);

#include "shadow.h"

inline bool writes(MirgenAccess kind) { return kind >= MIRGEN_WRITE; }
inline bool coherent(MirgenAccess kind) { return kind == MIRGEN_POLL || kind > MIRGEN_WRITE; }
inline const char* verb(MirgenAccess kind) {
    return !writes(kind) ? "a read" : kind < MIRGEN_ATOMIC ? "a write" : "an atomic update";
}

// The usual sizes need no call.
inline void copy_bytes(void* target, const void* source, size_t size) {
    if (size == 4) {
        memmove(target, source, 4);
    } else if (size == 16) {
        memmove(target, source, 16);
    } else {
        memmove(target, source, size);
    }
}

struct Copy {
    void *target, *at;
    char bytes[16];
    unsigned size, group;
};

// Finds out whether a thread reads one value over and over, among any others.
struct Poll {
    uintptr_t address;
    uint64_t value, since, patience;
    unsigned size, repeats;
};

// Registers that a wgmma in flight has.
struct Busy {
    uintptr_t start, end;
    uint64_t product;
    void* at;
    bool is_sum;
};

// A thread's part in its warpgroup's products, which count from 0.
struct Products {
    uint64_t started;
    std::vector<uint64_t> groups;  // Where each group in flight ends.
    std::vector<Busy> busy;
    uint32_t fences;
    std::vector<uint32_t> written;  // For each word from the top of the stack, the fences before its last write.
};

struct Thread;
struct Warp;
using Completion = void (*)(Thread* lanes, unsigned partners);

struct Thread {
    Fiber fiber;
    Warp* warp;
    int index;
    unsigned bit, coordinates[3];
    bool watched;            // Its accesses to its own stack matter, since it uses wgmma.
    bool waited;             // For the kernels in flight.
    uint64_t wrote, fenced;  // When it last did.
    void* waits_at;
    const char* live_stack;  // While it waits, all of its state is above this. Null if that is unknown.
    // Its time slice: the accesses that are left, and the sum of the addresses in it and in the last.
    int slice_left;
    uintptr_t slice, last_slice;
    uint64_t idle;  // The accesses of the slice that have been counted as idle.
    Poll poll;
    // At a barrier.
    const char* file;
    int line, votes;
    // In a warp operation.
    const char* operation;
    unsigned mask, size, partners;
    int source;
    const void* value;
    void* result;
    Completion complete;

    std::vector<Copy> copies;
    unsigned copy_group;
    bool lands_copies;
    uint64_t proxy_fenced;
    Products products;
    std::vector<uint64_t> store_groups;  // When each that is in flight was committed.
    void* last_store_at;                 // Null unless a bulk store is in flight.
    uint64_t last_store, cluster_arrivals;
    uintptr_t awaited;  // The mbarrier that it waits at, if any.
};

// Each mask is of lanes. A live lane that is in none of the other masks waits at a barrier.
struct Warp {
    Thread* lanes;
    unsigned live, ready;
    unsigned yielded, stalled;  // They go on in the next round. The stalled wait for another thread.
    unsigned arrived;           // At a warp operation.
    unsigned converging;        // They wait for as many lanes as will come to the same instruction.
    int operations_left, rounds_held;
    uint64_t synced;  // When all of its lanes last synchronised.
    uint64_t products;  // The wgmma that it has started.
};

struct Barrier {
    unsigned came[MAX_WARPS], waits[MAX_WARPS];
    unsigned whole_warps, threads;
    int votes;
};

// For each agent, the time before which its accesses are ordered before some event.
struct Clock {
    uintptr_t key;
    uint64_t time;
    std::vector<uint64_t> seen;
    bool waited;
    bool lasts;  // It knows of more than a barrier of the block does.
};

struct Access {
    uint64_t time;
    uint32_t site;
    uint32_t agent : 14, kind : 4;
    uint32_t needs_fence : 1;        // A plain store, which the engines may not see.
    uint32_t rank : 3, thread : 10;  // Who made the access, or started it.
};

// The history of a piece of shared memory. A write must be ordered after every reader, and two readers
// that are as far apart as possible stand for them all. So it is with atomic updates.
struct History {
    Access write, reads[2], updates[2];
};

struct Block {
    uint64_t index;
    unsigned coordinates[3];
    std::vector<Thread> threads;
    Warp warps[MAX_WARPS];
    unsigned live_warps;
    Barrier barriers[BARRIERS];
    bool allowed_early;  // It let the next kernel start before it had waited for the last.

    // In clusters.cpp.
    std::vector<char> saved_shared;
    int rank, first_agent;
    Block* peers[MAX_CLUSTER];
    struct { uint64_t phase; int live, came; } cluster_barrier;  // The first block has it.

    // In shared.cpp.
    uint64_t start_time, barrier_time;
    bool has_others;             // Its threads may know of an engine, or of another block.
    std::vector<Access> visits;  // The last access by each thread of another block, and by each engine of loads.
    std::vector<uintptr_t> mbarriers;  // Those that have had loads.
    uint64_t* seen;  // A row like a Clock's for each thread, once one is needed.
    std::vector<Clock> clocks;
    Shadow<History> histories;

    // In global.cpp.
    uint32_t era, last_era, last_fenced, acquired;

    // In progress.cpp.
    bool looked_outside, waits_outside, stuck;
    uint64_t changes_seen, quiet_rounds, anchor;
};

// A block's shared memory, at the address that the block itself knows.
struct Home {
    Block* owner;
    uintptr_t address;
};

// A write that has been checked and is about to be made. Whether it changes memory is known afterwards.
// If it does not, it is no progress, and no race.
struct PendingWrite {
    const char* address;
    size_t size;
    uint64_t before[2];
    void* at;
    char race[320];
    Party other;
    bool ends_launch;
};

inline Request request;
inline Outcome* outcome;
inline int thread_count, warp_count, cluster_size, block_agents, agent_count;
inline Block* block;
inline Thread outsider;  // Stands for the host, which runs a library's initialisers.
inline Thread* current = &outsider;
inline Fiber scheduler;
inline PendingWrite pending;
inline uintptr_t library_base;
inline uint64_t now;           // Advances at each synchronisation.
inline uint64_t changes;       // Counts all that could end a wait.
inline volatile bool host_due;  // Python should have a turn.

inline uint32_t site_of(void* at) { return uintptr_t(at) - library_base; }
inline void* address_of(uint32_t site) { return reinterpret_cast<void*>(library_base + site); }

struct NoTailCall {
    ~NoTailCall() { asm volatile(""); }
};

// PARKED ends an exported function that may wait. It runs its statements, which know the caller as `at`,
// with all the kernel's registers on the stack.
template <class Wait>
__attribute__((noinline)) auto below_registers(Wait wait) {
    current->live_stack = static_cast<const char*>(__builtin_dwarf_cfa());
    return wait();
}
#define PARKED(...)          \
    __builtin_unwind_init(); \
    void* const at = CALLER; \
    const NoTailCall stay;   \
    return below_registers([=] { __VA_ARGS__; })

// In launch.cpp.
// Reports a fault at the end of the launch, unless another comes first. A block that runs past its own row races
// with the next, but the last block's overrun says more.
void suspect(void* at, Party other, const char* text);
// `at` is where the current thread is, if that is known. It is kept for a launch that the host then ends.
void let_host_run(void* at = nullptr);
[[noreturn]] void fail_in(Thread& thread, Party other, const char* text);

// For the start of whatever may take long outside the kernel's own code, where a tick cannot stop it.
inline void heed_host() {
    if (host_due) let_host_run();
}

// In block.cpp.
void start_block();
void take_turn();
void suspend(void* at);
void yield(void* at);

// In clusters.cpp.
void enter(Block* next, bool resumes);
void place_block(uint64_t cluster, int rank);
void join_cluster(Block* const* blocks);
void leave_cluster();
bool is_stuck(const Block& first);  // All of its cluster is.
bool take_turns(Block& first);      // Returns whether its cluster has ended.
Home home_of(uintptr_t pointer);  // Any memory but another block's is the running block's.
uintptr_t pointer_to(Home home);
Block& peer_of(unsigned rank, void* at);
constexpr char EXITED[] = "missing barrier: this reaches the shared memory of a block that may have exited. End with a cluster_sync()";

// In barriers.cpp.
void leave_barriers(Warp& warp);
[[noreturn]] void report_barrier();

// In warps.cpp.
void leave_warp(Warp& warp);
void report_divergence(const Warp& warp);
unsigned converge(void* at);
bool release_converged(Warp& warp);
unsigned meet(void* at, const char* operation, unsigned mask, unsigned size, Completion complete);
void sync_warp(void* at, const char* operation, unsigned mask);

// In progress.cpp.
constexpr int SLICE = 5040;  // A thread's accesses. Any short loop's length divides it, so its slices look alike.
void forget_progress();
void end_slice(void* at);
void stall(void* at, bool outside, unsigned accesses);
void before_poll(uintptr_t address, void* at);
void after_poll(uintptr_t address, size_t size);
bool is_stuck();
bool repeats_itself(const void* context);
[[noreturn]] void report_endless_wait();

// In memory.cpp.
inline std::vector<Region> shared_regions, heap;
size_t map_library(void (*kernel)(void**));  // Returns its bytes of static shared memory.
void map_launch();
bool in_library(uintptr_t address);
bool is_shared(uintptr_t address);  // Of any block in the cluster.
uintptr_t operand_at(unsigned address);  // Undoes mirgen_operand_address.
void check_inside_shared(uintptr_t address, size_t size, MirgenAccess kind, void* at);
void settle_write();
void race(bool harmless, bool ends_launch, void* at, Party other, const char* format, ...) __attribute__((format(printf, 5, 6)));
void check_access(const volatile void* address, size_t size, MirgenAccess kind, void* at);
void check_alignment(uintptr_t address, size_t alignment, void* at);

// In shared.cpp.
void check_shared(Home home, size_t size, MirgenAccess kind, void* at);
// An access that the running thread starts and an engine makes. That engine's `time` orders it.
void check_engine(int engine, uint64_t time, Home home, size_t size, MirgenAccess kind, void* at);
void learn_of_engine(int engine, uint64_t time);  // Orders the running thread after its accesses before then.
void check_visits();  // When the block ends.
void order_block();
void order_lanes(Warp& warp, unsigned lanes);
Clock& release(const Thread& thread, uintptr_t key, Block& owner = *block);
void acquire(Thread& thread, uintptr_t key, Block& owner = *block);

// In global.cpp.
void check_global(const Region& buffer, uintptr_t address, size_t size, MirgenAccess kind, void* at);
void fence_device();
void release_globally();
void acquire_globally();
void undo_writes();
void forget_region(const Region& region);
void forget_global_accesses(bool free_them);

// In copies.cpp.
void finish_copies(size_t count);

// In mbarriers.cpp.
int loads_onto(uintptr_t mbarrier, void* at);  // Returns their engine.
void land_bytes(uintptr_t mbarrier, unsigned bytes, void* at);
void report_mbarrier();  // If a thread waits at one.

// In wgmma.cpp.
void check_register(uintptr_t address, size_t size, MirgenAccess kind, void* at);

// In signals.cpp.
void guarded(void (*work)());  // Runs it with the clock ticking, and reports a crash.
void drop_handlers();

// In libc.cpp.
inline std::vector<char> printed;
inline bool asked_for_grid;
void flush_printed();
void settle_heap(bool keep);  // At the end of a launch: keeps what it allocated, or frees it.

// In numbers.cpp.
uint64_t combine(MirgenOperation operation, MirgenType type, uint64_t a, uint64_t b);
int bits_of(MirgenType type);
double decode(MirgenType type, uint64_t bits);
uint64_t encode(MirgenType type, int mode, double value);
