// Blocks that run side by side. Only the running one has its shared memory in place. Each other has a saved
// copy, and a pointer into a peer's shared memory points there.
#include "state.h"

namespace {

constexpr size_t KEPT_ALIGNMENT = 1024;
// It is neither the number of a block's barrier nor an address.
constexpr uintptr_t CLOCK_KEY = BARRIERS;

// Calls `visit(region, saved)` for each piece of a block's shared memory.
template <class Visit>
void each_saved(Block& of, Visit visit) {
    uintptr_t saved = uintptr_t(of.saved_shared.data());
    for (const Region& region : shared_regions) {
        saved += (region.start - saved) % KEPT_ALIGNMENT;
        visit(region, saved);
        saved += region.size;
    }
}

void copy_shared(Block& of, bool save) {
    size_t size = 0;
    for (const Region& region : shared_regions) size += region.size + KEPT_ALIGNMENT;
    of.saved_shared.resize(size);
    each_saved(of, [&](const Region& region, uintptr_t saved) {
        memcpy(reinterpret_cast<void*>(save ? saved : region.start), reinterpret_cast<void*>(save ? region.start : saved), region.size);
    });
}

bool waits_in_vain(const Block& one) { return one.stuck && one.changes_seen == changes; }

// As on the card, threads that have exited count as having come.
void open_if_all_came() {
    auto& barrier = block->peers[0]->cluster_barrier;
    if (!barrier.came || barrier.came < barrier.live) return;
    ++barrier.phase;
    barrier.came = 0;
    ++changes;
}

uintptr_t in_block(uintptr_t pointer, unsigned rank, void* at) {
    if (!is_shared(pointer)) fail(at, NOBODY, "only shared memory has a twin in another block of the cluster");
    if (rank >= unsigned(cluster_size)) peer_of(rank, at);
    return pointer_to({block->peers[rank], home_of(pointer).address});
}

}  // namespace

void enter(Block* next, bool resumes) {
    if (block == next) return;
    if (block && block->live_warps) copy_shared(*block, true);
    block = next;
    if (resumes) copy_shared(*block, false);
}

void place_block(uint64_t cluster, int rank) {
    block->rank = rank;
    block->first_agent = rank * block_agents;
    unsigned* const place = block->coordinates;
    for (int axis = 0; axis < 3; ++axis) {
        const unsigned each = request.cluster[axis], clusters = request.grid[axis] / each;
        place[axis] = cluster % clusters * each + rank % each;
        cluster /= clusters, rank /= each;
    }
    block->index = place[0] + request.grid[0] * (place[1] + uint64_t(request.grid[1]) * place[2]);
}

void join_cluster(Block* const* blocks) {
    ++now;
    for (int rank = 0; rank < cluster_size; ++rank) {
        memcpy(blocks[rank]->peers, blocks, cluster_size * sizeof *blocks);
        blocks[rank]->start_time = blocks[rank]->barrier_time = now;
    }
    blocks[0]->cluster_barrier = {0, cluster_size * thread_count, 0};
}

void leave_cluster() {
    auto& barrier = block->peers[0]->cluster_barrier;
    --barrier.live;
    barrier.came -= current->cluster_arrivals > barrier.phase;
    open_if_all_came();
}

bool is_stuck(const Block& first) {
    for (int rank = 0; rank < cluster_size; ++rank) {
        if (first.peers[rank]->live_warps && !waits_in_vain(*first.peers[rank])) return false;
    }
    return true;
}

bool take_turns(Block& first) {
    for (;;) {
        bool waits_outside = false, looked_outside = false;
        Block* live = nullptr;
        for (int rank = 0; rank < cluster_size; ++rank) {
            Block* const peer = first.peers[rank];
            if (peer->live_warps && !waits_in_vain(*peer)) {
                enter(peer, true);
                take_turn();
                waits_outside |= peer->waits_outside;
            }
            if (peer->live_warps) live = peer, looked_outside |= peer->looked_outside;
        }
        if (!live) return true;
        const bool stuck = is_stuck(first);
        if (stuck && !looked_outside) enter(live, true), report_endless_wait();
        if (stuck || waits_outside) return false;
    }
}

__attribute__((noinline)) Home home_of(uintptr_t pointer) {
    Home home = {block, pointer};
    for (int rank = 0; cluster_size > 1 && rank < cluster_size; ++rank) {
        if (rank == block->rank) continue;
        each_saved(*block->peers[rank], [&](const Region& region, uintptr_t saved) {
            if (pointer - saved < region.size) home = {block->peers[rank], region.start + (pointer - saved)};
        });
    }
    return home;
}

uintptr_t pointer_to(Home home) {
    if (home.owner == block) return home.address;
    // An address in no piece stays as it is, so that its use is reported.
    uintptr_t pointer = home.address;
    each_saved(*home.owner, [&](const Region& region, uintptr_t saved) {
        if (region.holds(home.address, 1)) pointer = saved + (home.address - region.start);
    });
    return pointer;
}

Block& peer_of(unsigned rank, void* at) {
    if (rank >= unsigned(cluster_size)) fail(at, NOBODY, "a cluster of %d blocks has none of rank %u", cluster_size, rank);
    if (!block->peers[rank]->live_warps) fail(at, NOBODY, "%s", EXITED);
    if (int(rank) != block->rank && !block->peers[0]->cluster_barrier.phase) {
        fail(at, NOBODY, "missing barrier: this reaches the shared memory of a block that may not have started. Begin with a cluster_sync()");
    }
    return *block->peers[rank];
}

EXPORT u32 mirgen_cluster_rank() { return block->rank; }
EXPORT u32 mirgen_cluster_size() { return cluster_size; }
EXPORT u64 mirgen_in_block(u64 shared, u32 rank) { return in_block(shared, rank, CALLER); }
EXPORT int mirgen_is_in_cluster(u64 pointer) { return is_shared(pointer); }

EXPORT u64 mirgen_cluster_pointer(u32 address) {
    return address >> 24 ? in_block(SHARED(address & 0xFFFFFF), (address >> 24) - 1, CALLER) : SHARED(address);
}

EXPORT u64 mirgen_cluster_address(u64 pointer) {
    const auto [owner, address] = home_of(pointer);
    return address - SHARED(0) + (owner == block ? 0 : (owner->rank + 1) << 24);
}

EXPORT void mirgen_cluster_arrive() {
    if (pending.size) settle_write();
    Block& first = *block->peers[0];
    if (current->cluster_arrivals > first.cluster_barrier.phase) fail(CALLER, NOBODY, "a thread arrives twice at its cluster's barrier");
    release(*current, CLOCK_KEY + current->cluster_arrivals++ % 2, first).lasts = true;
    release_globally();
    ++first.cluster_barrier.came;
    open_if_all_came();
}

EXPORT void mirgen_cluster_wait() {
    PARKED(
        Block& first = *block->peers[0];
        while (current->cluster_arrivals > first.cluster_barrier.phase) stall(at, false, 1);
        acquire(*current, CLOCK_KEY + (current->cluster_arrivals + 1) % 2, first);
        acquire_globally());
}
