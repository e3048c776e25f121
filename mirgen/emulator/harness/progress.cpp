// Tells a thread that waits from one that works, and a wait that can never end from a long one.
#include "state.h"

namespace {

// Accesses that repeat earlier ones, with no change to memory, after which a loop is taken to be endless.
constexpr uint64_t MAX_IDLE = 110'000'000;
// A poll is surer to be a wait than a plain read is, and takes longer here.
constexpr unsigned POLLS_BEFORE_STALL = 4, POLL_WEIGHT = 10;
constexpr uint64_t FIRST_WATCHED_ROUND = 16;
constexpr int TICKS_REMEMBERED = 32, TICKS_TO_BE_SURE = 4;

uint64_t idle, idle_since, clock_time, clock_reads, rounds;
uint64_t tick_states[TICKS_REMEMBERED];
int ticks, ticks_alike;

uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15;
    return hash ^ hash >> 29;
}

uint64_t mix_stack(uint64_t hash, const void* from, const Thread& thread) {
    for (const char* at = static_cast<const char*>(from); at < thread.fiber.top(); at += 8) {
        uint64_t word;
        memcpy(&word, at, 8);
        hash = mix(hash, word);
    }
    return hash;
}

// Stands for the registers and local memory of all the block's threads. It is 0 if some are unknown.
uint64_t block_state() {
    uint64_t hash = mix(1, clock_reads);
    for (int i = 0; i < warp_count; ++i) {
        const Warp& warp = block->warps[i];
        hash = mix(mix(hash, uint64_t(warp.yielded) << 32 | warp.converging), warp.rounds_held);
        EACH_LANE(lane, warp.live) {
            const Thread& thread = warp.lanes[lane];
            if (!thread.live_stack) return 0;
            hash = mix_stack(mix(hash, thread.votes), thread.live_stack, thread);
        }
    }
    return hash;
}

void add_idle(uint64_t accesses, void* at) {
    if (idle_since != changes) idle = 0;
    idle_since = changes;
    if ((idle += accesses) < MAX_IDLE) return;
    current->waits_at = at;
    report_endless_wait();
}

uint64_t value_at(uintptr_t address, size_t size) {
    uint64_t value = 0;
    memcpy(&value, reinterpret_cast<const void*>(address), LEAST(size, sizeof value));
    return value;
}

}  // namespace

void forget_progress() { idle = clock_time = ticks = ticks_alike = 0; }

void end_slice(void* at) {
    Thread& thread = *current;
    const bool same = thread.slice == thread.last_slice;
    const uint64_t counted = thread.idle;
    thread.last_slice = thread.slice;
    thread.slice = thread.idle = 0;
    thread.slice_left = SLICE;
    if (same) {
        add_idle(SLICE - LEAST(counted, SLICE), at);
        block->waits_outside |= block->looked_outside && idle > MAX_IDLE / 1000;
    } else {
        idle = 0;
    }
    thread.live_stack = nullptr;
    yield(at);
}

// Lets the others run. `outside` says that what the thread waits for may be another block's doing.
// The wait so far counts as that many idle `accesses`.
void stall(void* at, bool outside, unsigned accesses) {
    current->idle += accesses;
    add_idle(accesses, at);
    block->waits_outside |= outside;
    current->warp->stalled |= current->bit;
    yield(at);
}

void before_poll(uintptr_t address, void* at) {
    Poll& poll = current->poll;
    if (address != poll.address) return;
    poll.patience = 2 * poll.since + 2;
    poll.since = 0;
    const uint64_t value = value_at(address, poll.size);
    poll.repeats = value == poll.value ? poll.repeats + 1 : 0;
    poll.value = value;
    if (poll.repeats < POLLS_BEFORE_STALL) return;
    poll.repeats = 0;
    stall(at, !is_shared(address), POLLS_BEFORE_STALL * POLL_WEIGHT);
}

// Brent's way to find a cycle: watch one address, and move on to another after ever longer times.
void after_poll(uintptr_t address, size_t size) {
    Poll& poll = current->poll;
    if (address != poll.address && ++poll.since > poll.patience) {
        poll = {address, value_at(address, size), 0, 2 * poll.patience + 1, unsigned(size), 0};
    }
}

// A block whose threads are as they were some rounds ago, with memory the same, will be so for ever.
bool is_stuck() {
    ++rounds;
    if (block->changes_seen != changes) {
        block->changes_seen = changes;
        block->quiet_rounds = 0;
        return block->stuck = block->looked_outside = false;
    }
    const uint64_t quiet = ++block->quiet_rounds, start = uint64_t(1) << HIGHEST_BIT(quiet);
    if (quiet < FIRST_WATCHED_ROUND || quiet - start > MOST(FIRST_WATCHED_ROUND, start / 16)) return false;
    const uint64_t state = block_state();
    if (quiet == start) {
        block->anchor = state;
        return block->looked_outside = false;
    }
    if (!state || state != block->anchor) return false;
    if (!block->looked_outside && cluster_size == 1) report_endless_wait();
    return block->stuck = true;
}

// At a tick of the clock: tells whether the running thread is in a loop that changes nothing at all.
// `context` is its saved registers, which lie below the rest of its stack.
bool repeats_itself(const void* context) {
    uint64_t state = mix(mix(mix(mix(rounds, changes), clock_reads), current->slice_left), current->warp->operations_left);
    state = mix_stack(mix(state, uintptr_t(current)), context, *current);
    bool known = false;
    for (int i = 0; i < LEAST(ticks, TICKS_REMEMBERED); ++i) known |= tick_states[i] == state;
    tick_states[ticks++ % TICKS_REMEMBERED] = state;
    ticks_alike = known ? ticks_alike + 1 : 0;
    return ticks_alike == TICKS_TO_BE_SURE;
}

void report_endless_wait() {
    report_mbarrier();
    Thread* thread = nullptr;
    // A thread that keeps reading says more than those that wait for it at a barrier.
    for (int i = warp_count; i--;) {
        const Warp& warp = block->warps[i];
        if (warp.stalled) thread = warp.lanes + __builtin_ctz(warp.stalled);
    }
    for (int i = 0; i < warp_count && !thread; ++i) {
        const Warp& warp = block->warps[i];
        if (const unsigned going = warp.yielded | warp.ready) thread = warp.lanes + __builtin_ctz(going);
    }
    if (current->warp->ready & current->bit || !thread) thread = current;
    const uint64_t blocks = uint64_t(request.grid[0]) * request.grid[1] * request.grid[2];
    char text[300];
    const int length = snprintf(
        text, sizeof text, "a loop never ends. If it waits for another block or thread, it is an endless wait, since none changes memory");
    if (block->looked_outside && blocks > request.resident) {
        snprintf(text + length, sizeof text - length, ". An H100 runs at most %zu of these blocks at once", request.resident);
    }
    fail_in(*thread, NOBODY, text);
}

EXPORT void mirgen_sleep(unsigned nanoseconds) {
    clock_time += nanoseconds;
    PARKED(stall(at, block->looked_outside, 1));
}

// Time passes only as it is looked at, or slept away, so every run is the same.
EXPORT u64 mirgen_clock() {
    ++clock_reads;
    return clock_time += 1000;
}
