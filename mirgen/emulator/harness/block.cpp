// Runs a block in rounds, with a fiber for each thread. In a round, each thread runs until it waits for
// others or yields, so the scheduler sees every wait that can never end.
#include "state.h"

namespace {

// A warp that only exchanges values still lets the others run.
constexpr int OPERATIONS_IN_A_ROUND = 1024;

void run_thread() {
    request.kernel(request.arguments);
    mirgen_exit();
}

void run_warp(Warp& warp) {
    warp.operations_left = OPERATIONS_IN_A_ROUND;
    while (warp.ready || release_converged(warp)) {
        current = warp.lanes + __builtin_ctz(warp.ready);
        scheduler.switch_to(current->fiber);
    }
}

void end_block() {
    check_visits();
    for (int i = 0; i < thread_count; ++i) outcome->held_next |= block->threads[i].waited && !block->allowed_early;
}

}  // namespace

void start_block() {
    for (int i = 0; i < warp_count; ++i) {
        const unsigned lanes = ~0u >> MOST(32 * (i + 1) - thread_count, 0);
        block->warps[i] = {&block->threads[32 * i], lanes, 0, lanes};
    }
    unsigned place[3] = {};
    for (int i = 0; i < thread_count; ++i) {
        Thread& thread = block->threads[i];
        thread.warp = &block->warps[i / 32];
        thread.index = i;
        thread.bit = 1u << i % 32;
        memcpy(thread.coordinates, place, sizeof place);
        for (int axis = 0; axis < 3 && ++place[axis] == request.block[axis]; ++axis) place[axis] = 0;
        thread.watched = thread.waited = thread.lands_copies = false;
        thread.awaited = thread.cluster_arrivals = 0;
        thread.last_store_at = nullptr;
        thread.store_groups.clear();
        thread.waits_at = nullptr;
        thread.slice_left = SLICE;
        thread.slice = thread.last_slice = thread.idle = 0;
        thread.poll = {};
        thread.copies.clear();
        thread.fiber.reset(run_thread, i);
    }
    block->live_warps = ~0u >> (32 - warp_count);
    memset(block->barriers, 0, sizeof block->barriers);
    block->allowed_early = block->looked_outside = block->stuck = false;
    block->has_others = cluster_size > 1;
    block->visits.clear();
    block->mbarriers.clear();
    block->clocks.clear();
    block->era = block->last_era = block->last_fenced = block->acquired = 0;
    ++changes;
    // Whatever a block reads before writing it is NaN, or -1.
    for (const Region& region : shared_regions) memset(reinterpret_cast<void*>(region.start), 0xFF, region.size);
}

// A block of a cluster has one round, since it mostly waits for its peers.
void take_turn() {
    Warp* const warps = block->warps;
    block->era = 0;
    for (block->waits_outside = false; !block->waits_outside;) {
        for (int i = 0; i < warp_count; ++i) {
            warps[i].ready |= warps[i].yielded;
            warps[i].yielded = warps[i].stalled = 0;
        }
        for (int i = 0; i < warp_count; ++i) {
            run_warp(warps[i]);
            heed_host();
        }
        if (!block->live_warps) return end_block();
        unsigned going = 0;
        for (int i = 0; i < warp_count; ++i) going |= warps[i].yielded;
        if (!going) {
            for (int i = 0; i < warp_count; ++i) report_divergence(warps[i]);
            report_barrier();
        }
        if (is_stuck() || cluster_size > 1) break;
    }
}

// Stops the running thread, and goes on with the next lane of its warp that can run.
void suspend(void* at) {
    if (pending.size) settle_write();
    Thread& thread = *current;
    thread.waits_at = at;
    const unsigned ready = thread.warp->ready &= ~thread.bit, later = ready & -thread.bit;
    if (!ready) return thread.fiber.switch_to(scheduler);
    current = thread.warp->lanes + __builtin_ctz(later ? later : ready);
    thread.fiber.switch_to(current->fiber);
}

void yield(void* at) {
    current->warp->yielded |= current->bit;
    suspend(at);
}

EXPORT void mirgen_exit() {
    if (pending.size) settle_write();
    if (current->last_store_at && !request.hand_written) {
        fail(current->last_store_at, NOBODY, "missing wait: a thread exits while its bulk store may still be reading shared memory. "
                                             "Call commit_stores() and wait_for_stores()");
    }
    leave_cluster();
    Warp& warp = *current->warp;
    warp.live &= ~current->bit;
    if (!warp.live) block->live_warps &= ~(1u << current->index / 32);
    ++changes;
    // Those that waited for this lane need wait no longer.
    leave_warp(warp);
    leave_barriers(warp);
    suspend(nullptr);
    __builtin_unreachable();
}

EXPORT unsigned mirgen_coordinate(int which, int axis) {
    if (which > 3) {
        const unsigned place = block->coordinates[axis], each = request.cluster[axis];
        return which == 4 ? place % each : which == 5 ? each : which == 6 ? place / each : request.grid[axis] / each;
    }
    return (which == 0 ? current->coordinates : which == 1 ? block->coordinates : which == 2 ? request.block : request.grid)[axis];
}
EXPORT u32 mirgen_lane() { return current->index % 32; }
EXPORT u32 mirgen_warp() { return current->index / 32; }
EXPORT u64 mirgen_block() { return block->index; }
EXPORT u64 mirgen_dynamic_shared_bytes() { return request.dynamic_shared; }

EXPORT void mirgen_wait_for_previous_kernel() { current->waited = true; }
EXPORT void mirgen_allow_next_kernel() { block->allowed_early |= !current->waited; }
