// Finds accesses to shared memory that nothing orders. Most order comes from barriers of the whole block
// or warp, and one time stands for each. The rest is kept in vector clocks.
#include "state.h"

namespace {

uint64_t* row_of(const Thread& thread) {
    if (!block->seen) block->seen = static_cast<uint64_t*>(calloc(thread_count * agent_count, sizeof(uint64_t)));
    if (!block->seen) fail(nullptr, NOBODY, "there is no memory for the order of the block's threads");
    return block->seen + thread.index * agent_count;
}

void merge(uint64_t* into, const uint64_t* from, int first, int end) {
    for (int i = first; i < end; ++i) into[i] = MOST(into[i], from[i]);
}

Clock* clock_of(uintptr_t key, Block& owner) {
    for (Clock& clock : owner.clocks) {
        if (clock.key == key) return &clock;
    }
    return nullptr;
}

inline bool is_own_thread(const Access& access) { return unsigned(access.agent - block->first_agent) < unsigned(thread_count); }

// It is negative for a thread.
int engine_of(const Access& access) { return access.agent % block_agents - thread_count; }

Access access_by(int agent, uint64_t time, MirgenAccess kind, bool needs_fence, void* at) {
    return {time, site_of(at), uint32_t(agent), kind, needs_fence, uint32_t(block->rank), uint32_t(current->index)};
}

inline bool unordered(const Access& earlier) {
    const Thread& thread = *current;
    if (earlier.time < block->start_time) return false;
    if (is_own_thread(earlier)) {
        if (earlier.time < block->barrier_time || earlier.thread == thread.index) return false;
        if (earlier.thread / 32 == thread.index / 32 && earlier.time < thread.warp->synced) return false;
    }
    return !block->seen || earlier.time >= block->seen[thread.index * agent_count + earlier.agent];
}

Party party_of(const Access& access) { return {block->peers[access.rank]->index, access.thread, address_of(access.site)}; }

// Reports an access that meets one of an engine's.
[[noreturn]] void meets_engine(MirgenAccess kind, void* at, const Access& earlier) {
    const int engine = engine_of(earlier);
    if (engine >= LOADS) {
        fail(at, party_of(earlier),
             "a stage is %s: a bulk copy may still be writing this shared memory. Wait for its mbarrier, "
             "with the right phase and the right count of bytes", writes(kind) ? "refilled while in use" : "read before it arrives");
    }
    fail(at, party_of(earlier), "a stage is refilled while in use: %s may still be reading this shared memory. Hand it back only after %s",
         engine >= STORES ? "a bulk store" : "a wgmma", engine >= STORES ? "wait_for_stores()" : "wgmma_wait()");
}

__attribute__((noinline)) void missing_barrier(
    bool harmless, MirgenAccess kind, void* at, const char* earlier_verb, const Access& earlier) {
    if (engine_of(earlier) >= 0) meets_engine(kind, at, earlier);
    race(harmless, true, at, party_of(earlier),
         "missing barrier: %s of shared memory that another thread %s, with no %s between them", verb(kind), earlier_verb,
         !is_own_thread(earlier)                      ? "cluster_sync()"
         : earlier.thread / 32 == current->index / 32 ? "__syncwarp() or __syncthreads()"
                                                      : "__syncthreads()");
}

inline void remember(Access (&pair)[2], const Access& access) {
    Access &last = pair[0], &far = pair[1];
    const bool keep_far = (is_own_thread(far) ? far.agent / 32 != access.agent / 32 : far.agent != access.agent) && unordered(far);
    if (!keep_far && last.agent != access.agent && unordered(last)) far = last;
    // A warp may be some products behind the others of its warpgroup.
    if (last.agent != access.agent || last.time <= access.time) last = access;
}

void note_visit(Block& owner, const Access& access) {
    owner.visits.resize(agent_count);
    owner.visits[access.agent] = access;
}

// The threads that a barrier has joined know of engines and other blocks all that any of them did.
void join_others() {
    const int first = cluster_size > 1 ? 0 : thread_count;
    uint64_t* joined = row_of(block->threads[0]);
    for (int i = 1; i < thread_count; ++i) merge(joined, row_of(block->threads[i]), first, agent_count);
    for (int i = 1; i < thread_count; ++i) merge(row_of(block->threads[i]), joined, first, agent_count);
}

}  // namespace

void check_shared(Home home, size_t size, MirgenAccess kind, void* at) {
    const Access access = access_by(block->first_agent + current->index, now, kind, !current->lands_copies, at);
    if (home.owner != block) note_visit(*home.owner, access);
    // A compare-and-swap loop starts with a plain read, so a swap counts as a read here.
    const bool alters = writes(kind) && kind != MIRGEN_SWAP;
    home.owner->histories.update(home.address, size, [&](History& history) {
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

void check_engine(int engine, uint64_t time, Home home, size_t size, MirgenAccess kind, void* at) {
    check_inside_shared(home.address, size, kind, at);
    if (!request.check_races) return;
    block->has_others = true;
    const Access access = access_by(home.owner->first_agent + thread_count + engine, time, kind, false, at);
    if (writes(kind) && !request.hand_written) note_visit(*home.owner, access);
    const auto after = [&](const Access& earlier, const char* earlier_verb) {
        if (!unordered(earlier)) return;
        if (engine_of(earlier) >= 0) meets_engine(kind, at, earlier);
        fail(at, party_of(earlier), "a stage is %s shared memory that another thread %s, with no barrier between them",
             writes(kind) ? "refilled while in use: a bulk copy writes" : engine < STORES ? "read before it arrives: a wgmma reads" : "read before it arrives: a bulk store reads",
             earlier_verb);
    };
    home.owner->histories.update(home.address, size, [&](History& history) {
        const Access& write = history.write;
        after(write, "wrote");
        for (const Access& earlier : history.updates) after(earlier, "updated");
        if (writes(kind)) {
            for (const Access& earlier : history.reads) after(earlier, "read");
            history.write = access;
            return;
        }
        if (write.needs_fence && write.time >= block->start_time &&
            write.time >= MOST(block->peers[write.rank]->threads[write.thread].proxy_fenced, current->proxy_fenced)) {
            fail(at, party_of(write), "missing fence: %s reads shared memory that a thread stored, with no fence_async_proxy() after the store",
                 engine < STORES ? "a wgmma" : "a bulk store");
        }
        remember(history.reads, access);
    });
}

void learn_of_engine(int engine, uint64_t time) {
    uint64_t& seen = row_of(*current)[block->first_agent + thread_count + engine];
    seen = MOST(seen, time);
}

EXPORT void mirgen_fence_proxy() { current->proxy_fenced = ++now; }

void order_block() {
    block->barrier_time = ++now;
    if (block->has_others) join_others();
}

void check_visits() {
    if (block->visits.empty()) return;
    join_others();
    for (const Access& visit : block->visits) {
        if (!visit.time || visit.time < row_of(block->threads[0])[visit.agent]) continue;
        Thread& visitor = block->peers[visit.rank]->threads[visit.thread];
        block = block->peers[visit.rank];
        visitor.waits_at = address_of(visit.site);
        fail_in(visitor, NOBODY, engine_of(visit) < 0 ? EXITED : "missing wait: a block exits while this bulk copy may still be writing its shared memory");
    }
}

void order_lanes(Warp& warp, unsigned lanes) {
    const uint64_t time = ++now;
    bool waited = false;
    EACH_LANE(lane, lanes) waited |= warp.lanes[lane].waited;
    EACH_LANE(lane, waited ? lanes : 0) warp.lanes[lane].waited = true;
    const bool alone = block->clocks.empty() && !block->has_others;
    if (lanes == warp.live) warp.synced = time;
    if ((lanes == warp.live && alone) || !request.check_races) return;
    // Until a clock is used, a lane knows only of its own warp.
    const int base = warp.lanes->index, first = alone ? base : 0, end = alone ? LEAST(base + 32, thread_count) : agent_count;
    uint64_t* joined = row_of(warp.lanes[__builtin_ctz(lanes)]);
    EACH_LANE(lane, lanes) {
        merge(joined, row_of(warp.lanes[lane]), first, end);
        joined[block->first_agent + base + lane] = time;
    }
    EACH_LANE(lane, lanes & (lanes - 1)) memcpy(row_of(warp.lanes[lane]) + first, joined + first, (end - first) * sizeof *joined);
}

// Orders all that a thread has done, or is ordered after, before whoever later acquires `key`.
Clock& release(const Thread& thread, uintptr_t key, Block& owner) {
    Clock* clock = clock_of(key, owner);
    if (!clock) {
        // Those that a barrier has outdated can be used again.
        for (Clock& other : owner.clocks) {
            if (other.time < owner.barrier_time && !other.lasts) clock = &other;
        }
        if (!clock) clock = &owner.clocks.emplace_back();
        clock->key = key;
        clock->waited = clock->lasts = false;
        clock->seen.assign(agent_count, 0);
    }
    merge(clock->seen.data(), row_of(thread), 0, agent_count);
    const int base = thread.warp->lanes->index;
    uint64_t* const own = clock->seen.data() + block->first_agent;
    for (int i = base; i < LEAST(base + 32, thread_count); ++i) own[i] = MOST(own[i], thread.warp->synced);
    // Another block knows nothing of this one's barriers.
    for (int i = 0; cluster_size > 1 && i < thread_count; ++i) own[i] = MOST(own[i], block->barrier_time);
    clock->time = own[thread.index] = ++now;
    clock->waited |= thread.waited;
    return *clock;
}

void acquire(Thread& thread, uintptr_t key, Block& owner) {
    if (const Clock* clock = clock_of(key, owner)) {
        merge(row_of(thread), clock->seen.data(), 0, agent_count);
        thread.waited |= clock->waited;
    }
}
