// A block's sixteen barriers. As on the card, a warp counts as 32 threads once all its live lanes have come.
#include "state.h"

namespace {

unsigned barriers_used;  // By any block of any launch.

Party party_of(const Thread& thread) { return {block->index, thread.index, thread.waits_at}; }

Thread* first_waiting(const Barrier& barrier) {
    for (int i = 0; i < warp_count; ++i) {
        if (barrier.waits[i]) return block->warps[i].lanes + __builtin_ctz(barrier.waits[i]);
    }
    return nullptr;
}

// __syncthreads() is for all threads at one line. Hand-written kernels often let idle threads leave first, and
// give each group of warps a branch of its own.
void check_divergence(Thread& first) {
    for (int i = 0; i < thread_count; ++i) {
        const Thread& other = block->threads[i];
        if (!(other.warp->live & other.bit)) {
            if (request.hand_written && (other.wrote < block->barrier_time || !request.check_races)) continue;
            fail_in(first, party_of(other),
                    request.hand_written ? "divergent barrier: another thread exited without reaching it, after a write to "
                                           "memory. If that is meant, use emulate(check_races=False)"
                                         : "divergent barrier: another thread exited without reaching it");
        }
        Thread& peer = request.hand_written ? other.warp->lanes[__builtin_ctz(other.warp->live)] : first;
        if (other.file && peer.file && (other.line != peer.line || (other.file != peer.file && strcmp(other.file, peer.file)))) {
            fail_in(peer, party_of(other), "divergent barrier: another thread waits at a different one");
        }
    }
}

void open_if_full(Barrier& barrier) {
    const bool all_came = !(block->live_warps & ~barrier.whole_warps);
    if (barrier.threads ? 32u * __builtin_popcount(barrier.whole_warps) < barrier.threads : !all_came) return;
    const unsigned warps = barrier.whole_warps;
    const uintptr_t key = &barrier - block->barriers;
    bool all_wait = all_came, waited = false;
    for (int i = 0; i < warp_count; ++i) all_wait &= barrier.waits[i] == block->warps[i].live;
    if (Thread* first = first_waiting(barrier); first && first->file) check_divergence(*first);
    if (all_wait) {
        order_block();
        for (int i = 0; i < thread_count; ++i) waited |= block->threads[i].waited;
    } else {
        EACH_LANE(i, warps) EACH_LANE(lane, barrier.waits[i]) release(block->warps[i].lanes[lane], key);
    }
    EACH_LANE(i, warps) {
        EACH_LANE(lane, barrier.waits[i]) {
            Thread& thread = block->warps[i].lanes[lane];
            thread.votes = barrier.votes;
            thread.waited |= waited;
            if (!all_wait) acquire(thread, key);
        }
        block->warps[i].yielded |= barrier.waits[i];
        barrier.came[i] = barrier.waits[i] = 0;
    }
    // Its next use may be by other threads, which are not ordered after these.
    for (Clock& clock : block->clocks) {
        if (clock.key == key) clock.seen.assign(agent_count, 0);
    }
    barrier.whole_warps = barrier.votes = 0;
}

void count_warp(Barrier& barrier, const Warp& warp) {
    const int index = &warp - block->warps;
    if (warp.live & ~barrier.came[index]) return;
    if (barrier.came[index]) barrier.whole_warps |= 1u << index;
    if (barrier.whole_warps) open_if_full(barrier);
}

int come_to(unsigned number, unsigned threads, bool waits, int vote, const char* file, int line, void* at) {
    if (number >= BARRIERS || threads % 32) {
        fail(at, NOBODY, "barrier %u of %u threads: there are %d barriers, and each takes whole warps", number, threads, BARRIERS);
    }
    if (pending.size) settle_write();
    Barrier& barrier = block->barriers[number];
    Thread& thread = *current;
    barriers_used |= 1u << number;
    thread.file = file;
    thread.line = line;
    thread.waits_at = at;
    barrier.threads = threads;
    barrier.votes += vote != 0;
    barrier.came[thread.index / 32] |= thread.bit;
    if (waits) {
        barrier.waits[thread.index / 32] |= thread.bit;
    } else {
        release(thread, number);
    }
    count_warp(barrier, *thread.warp);
    if (waits) {
        suspend(at);
    } else {
        sync_warp(at, "bar.arrive", ~0u);
    }
    return thread.votes;
}

}  // namespace

void leave_barriers(Warp& warp) {
    EACH_LANE(number, barriers_used) count_warp(block->barriers[number], warp);
}

void report_barrier() {
    Thread* first = nullptr;
    for (const Barrier& barrier : block->barriers) {
        Thread* other = first_waiting(barrier);
        if (first && other) fail_in(*first, party_of(*other), "divergent barrier: another thread waits at a different one");
        if (other) first = other;
    }
    fail_in(first ? *first : *current, NOBODY, "divergent barrier: fewer threads reach it than it waits for");
}

EXPORT int mirgen_barrier(const char* file, int line, int vote) {
    PARKED(return come_to(0, 0, true, vote, file, line, at));
}

EXPORT int mirgen_named_barrier(u32 number, u32 threads, int waits, int vote) {
    PARKED(return come_to(number, threads, waits, vote, nullptr, 0, at));
}
