// The copy engine. Its copies are made at once, and nothing is ordered after them until they are waited for.
#include "state.h"

namespace {

// A tile of an array, whose rows follow each other in shared memory.
struct Tile {
    const Map& map;
    const int* start;
    uintptr_t shared;
    size_t row_bytes, bytes;

    Tile(const void* given, unsigned rank, const int* start, uintptr_t shared, void* at)
        : map(*static_cast<const Map*>(given)), start(start), shared(shared) {
        check_access(given, sizeof(Map), MIRGEN_READ, at);
        if (map.mark != Map::MARK) fail(at, NOBODY, "this is no tensor map, or it is that of a buffer which the call does not have");
        if (rank != map.rank) fail(at, NOBODY, "a tile's start has %u coordinates, but its tensor map has %u axes", rank, map.rank);
        if (shared % 128) fail(at, NOBODY, "a misaligned access: a tile in shared memory starts at a multiple of 128 bytes");
        if (start[0] * map.itemsize % 16) {
            fail(at, NOBODY, "a misaligned access: a tile starts at element %d of a row, which is no multiple of 16 bytes", start[0]);
        }
        bytes = row_bytes = map.box[0] * map.itemsize;
        for (unsigned axis = 1; axis < rank; ++axis) bytes *= map.box[axis];
    }

    // Calls `visit(chunk, global, size)` for each 16 bytes of shared memory, the first `size` of which are in the array.
    template <class Visit>
    void each_chunk(MirgenAccess kind, void* at, Visit visit) const {
        const int64_t first = int64_t(start[0]) * map.itemsize, width = int64_t(map.extents[0]) * map.itemsize;
        for (size_t row = 0; row < bytes / row_bytes; ++row) {
            char* line = reinterpret_cast<char*>(map.address);
            int64_t end = LEAST(first + int64_t(row_bytes), width);
            for (size_t axis = 1, rest = row; axis < map.rank; rest /= map.box[axis++]) {
                const int64_t index = start[axis] + int64_t(rest % map.box[axis]);
                if (index < 0 || index >= map.extents[axis]) end = 0;
                line += index * map.strides[axis];
            }
            if (end > MOST(first, 0)) check_access(line + MOST(first, 0), end - MOST(first, 0), kind, at);
            for (size_t byte = 0; byte < row_bytes; byte += 16) {
                const uintptr_t plain = shared + row * row_bytes + byte;
                const int64_t offset = first + byte;
                visit(map.swizzle ? plain ^ (plain >> 3 & (map.swizzle - 16)) : plain, line + offset,
                      offset < 0 ? 0 : CLAMP(end - offset, 0, 16));
            }
        }
    }
};

// Calls `fill(owner, engine)` for each block that a load goes to, and counts its bytes there.
template <class Fill>
void load(Home target, size_t bytes, uintptr_t mbarrier, int blocks, void* at, Fill fill) {
    const Home arrived = home_of(mbarrier);
    if (arrived.owner != target.owner) fail(at, NOBODY, "a bulk copy's mbarrier must be in the block that it writes to");
    check_inside_shared(target.address, bytes, MIRGEN_WRITE, at);
    EACH_LANE(rank, blocks < 0 ? 1u << target.owner->rank : blocks) {
        Block* const owner = &peer_of(rank, at);
        const uintptr_t there = pointer_to({owner, arrived.address});
        fill(owner, loads_onto(there, at));
        land_bytes(there, bytes, at);
    }
}

int stores_engine() { return STORES + current->index / 32; }

}  // namespace

EXPORT void mirgen_copy_bulk(u64 pointer, u64 source, u32 size, u64 mbarrier, int blocks) {
    void* const at = CALLER;
    if ((pointer | source | size) % 16) fail(at, NOBODY, "a misaligned access: a bulk copy needs multiples of 16 bytes");
    const Home target = home_of(pointer);
    load(target, size, mbarrier, blocks, at, [&](Block* owner, int engine) {
        check_access(reinterpret_cast<void*>(source), size, MIRGEN_READ, at);
        check_engine(engine, now, {owner, target.address}, size, MIRGEN_WRITE, at);
        memmove(reinterpret_cast<void*>(pointer_to({owner, target.address})), reinterpret_cast<void*>(source), size);
    });
}

EXPORT void mirgen_load_tile(const void* map, u32 rank, const int* start, u64 pointer, u64 mbarrier, int blocks) {
    void* const at = CALLER;
    const Home target = home_of(pointer);
    const Tile tile(map, rank, start, target.address, at);
    load(target, tile.bytes, mbarrier, blocks, at, [&](Block* owner, int engine) {
        const uintptr_t moved = pointer_to({owner, target.address}) - target.address;
        tile.each_chunk(MIRGEN_READ, at, [&](uintptr_t chunk, const char* global, size_t size) {
            check_engine(engine, now, {owner, chunk}, 16, MIRGEN_WRITE, at);
            char bytes[16] = {};
            if (size) copy_bytes(bytes, global, size);
            memcpy(reinterpret_cast<void*>(chunk + moved), bytes, 16);
        });
    });
}

EXPORT void mirgen_store_tile(const void* map, u32 rank, const int* start, u64 source) {
    void* const at = CALLER;
    const Tile tile(map, rank, start, source, at);
    for (unsigned axis = 0; axis < rank; ++axis) {
        if (start[axis] < 0) fail(at, NOBODY, "a tile that is stored cannot start before its array, as at %d", start[axis]);
    }
    tile.each_chunk(MIRGEN_WRITE, at, [&](uintptr_t chunk, char* global, size_t size) {
        check_engine(stores_engine(), now, {block, chunk}, 16, MIRGEN_READ, at);
        if (size) copy_bytes(global, reinterpret_cast<void*>(chunk), size);
    });
    current->last_store = now;
    current->last_store_at = at;
}

EXPORT void mirgen_commit_stores() { current->store_groups.push_back(++now); }

EXPORT void mirgen_wait_for_stores(unsigned still_pending) {
    std::vector<uint64_t>& groups = current->store_groups;
    if (groups.size() <= still_pending) return;
    const uint64_t done = groups[groups.size() - still_pending - 1];
    groups.erase(groups.begin(), groups.end() - still_pending);
    learn_of_engine(stores_engine(), done);
    if (current->last_store < done) current->last_store_at = nullptr;
}
