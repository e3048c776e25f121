// Finds accesses to shared memory that nothing orders. Most order comes from barriers of the whole block
// or warp, and one time stands for each. The rest is kept in vector clocks.
#include "state.h"

namespace {

uint64_t* row_of(const Thread& thread) {
    if (!block->seen) block->seen = static_cast<uint64_t*>(calloc(thread_count * thread_count, sizeof(uint64_t)));
    if (!block->seen) fail(nullptr, NOBODY, "there is no memory for the order of the block's threads");
    return block->seen + thread.index * thread_count;
}

void merge(uint64_t* into, const uint64_t* from, int first, int end) {
    for (int i = first; i < end; ++i) into[i] = MOST(into[i], from[i]);
}

Clock* clock_of(uintptr_t key) {
    for (Clock& clock : block->clocks) {
        if (clock.key == key) return &clock;
    }
    return nullptr;
}

inline bool unordered(const Access& earlier) {
    if (earlier.time < block->barrier_time) return false;
    const Thread& thread = *current;
    if (earlier.thread == thread.index) return false;
    if (earlier.thread / 32 == thread.index / 32 && earlier.time < thread.warp->synced) return false;
    return !block->seen || earlier.time >= block->seen[thread.index * thread_count + earlier.thread];
}

__attribute__((noinline)) void missing_barrier(
    bool harmless, MirgenAccess kind, void* at, const char* earlier_verb, const Access& earlier) {
    race(harmless, true, at, {block->index, earlier.thread, address_of(earlier.site)},
         "missing barrier: %s of shared memory that another thread %s, with no %s between them", verb(kind), earlier_verb,
         earlier.thread / 32 == current->index / 32 ? "__syncwarp() or __syncthreads()" : "__syncthreads()");
}

inline void remember(Access (&pair)[2], const Access& access) {
    Access &last = pair[0], &far = pair[1];
    const bool keep_far = far.thread / 32 != access.thread / 32 && unordered(far);
    if (!keep_far && unordered(last)) far = last;
    last = access;
}

}  // namespace

void check_shared(uintptr_t address, size_t size, MirgenAccess kind, void* at) {
    const Access access = {now, site_of(at), uint16_t(current->index), uint16_t(kind)};
    // A compare-and-swap loop starts with a plain read, so a swap counts as a read here.
    const bool alters = writes(kind) && kind != MIRGEN_SWAP;
    block->histories.update(address, size, [&](History& history) {
        // Threads may write the same value at once, and each go on to read it.
        const bool rewrites = unordered(history.write);
        if (rewrites) missing_barrier(kind == MIRGEN_WRITE || kind == MIRGEN_SIGNAL, kind, at, "wrote", history.write);
        for (const Access& earlier : history.reads) {
            if (alters && unordered(earlier) && !(coherent(kind) && coherent(MirgenAccess(earlier.kind)))) {
                missing_barrier(rewrites, kind, at, "read", earlier);
            }
        }
        for (const Access& earlier : history.updates) {
            if (!coherent(kind) && unordered(earlier)) {
                missing_barrier(false, kind, at, earlier.kind == MIRGEN_SIGNAL ? "wrote" : "updated", earlier);
            }
        }
        if (kind == MIRGEN_WRITE) {
            history.write = access;
        } else {
            remember(alters ? history.updates : history.reads, access);
        }
    });
}

void order_lanes(Warp& warp, unsigned lanes) {
    const uint64_t time = ++now;
    bool waited = false;
    EACH_LANE(lane, lanes) waited |= warp.lanes[lane].waited;
    EACH_LANE(lane, waited ? lanes : 0) warp.lanes[lane].waited = true;
    const bool alone = block->clocks.empty();
    if (lanes == warp.live) warp.synced = time;
    if ((lanes == warp.live && alone) || !request.check_races) return;
    // Until a clock is used, a lane knows only of its own warp.
    const int base = warp.lanes->index, first = alone ? base : 0, end = alone ? LEAST(base + 32, thread_count) : thread_count;
    uint64_t* joined = row_of(warp.lanes[__builtin_ctz(lanes)]);
    EACH_LANE(lane, lanes) {
        merge(joined, row_of(warp.lanes[lane]), first, end);
        joined[base + lane] = time;
    }
    EACH_LANE(lane, lanes & (lanes - 1)) memcpy(row_of(warp.lanes[lane]) + first, joined + first, (end - first) * sizeof *joined);
}

// Orders all that a thread has done, or is ordered after, before whoever later acquires `key`.
void release(const Thread& thread, uintptr_t key) {
    Clock* clock = clock_of(key);
    if (!clock) {
        // Those that a barrier has outdated can be used again.
        for (Clock& other : block->clocks) {
            if (other.time < block->barrier_time) clock = &other;
        }
        if (!clock) clock = &block->clocks.emplace_back();
        clock->key = key;
        clock->waited = false;
        clock->seen.assign(thread_count, 0);
    }
    merge(clock->seen.data(), row_of(thread), 0, thread_count);
    const int base = thread.warp->lanes->index;
    for (int i = base; i < LEAST(base + 32, thread_count); ++i) clock->seen[i] = MOST(clock->seen[i], thread.warp->synced);
    clock->time = clock->seen[thread.index] = ++now;
    clock->waited |= thread.waited;
}

void acquire(Thread& thread, uintptr_t key) {
    if (const Clock* clock = clock_of(key)) {
        merge(row_of(thread), clock->seen.data(), 0, thread_count);
        thread.waited |= clock->waited;
    }
}
