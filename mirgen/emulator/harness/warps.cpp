// Operations of a warp. Each lane waits for its partners, and the last to come does the work for all.
#include "state.h"

namespace {

// Rounds for which lanes wait to converge with one that has only used up its time.
constexpr int MAX_ROUNDS_HELD = 8;

bool in_same_operation(const Thread& one, const Thread& other) {
    return one.mask == other.mask && one.size == other.size &&
           (one.operation == other.operation || !strcmp(one.operation, other.operation));
}

void copy_values(Thread* lanes, unsigned partners) {
    const unsigned size = lanes[__builtin_ctz(partners)].size;
    const auto copy = [&](void* target, int source) {
        if (partners >> source & 1) {
            copy_bytes(target, lanes[source].value, size);
        } else {
            // CUDA does not define this. The card gives 0, and reductions over part of a warp count on it.
            memset(target, request.hand_written ? 0 : 0xFF, size);
        }
    };
    const void* gathered = nullptr;
    EACH_LANE(index, partners) {
        Thread& lane = lanes[index];
        if (lane.source >= 0) {
            copy(lane.result, lane.source);
        } else if (gathered) {
            memcpy(lane.result, gathered, 32 * size);
        } else {
            for (int i = 0; i < 32; ++i) copy(static_cast<char*>(lane.result) + i * size, i);
            gathered = lane.result;
        }
    }
    // CUDA does not promise this, but the card keeps a warp's accesses in order, and kernels count on it.
    if (request.hand_written) order_lanes(*lanes->warp, partners);
}

// Ends the operation that `thread` is in, if all of its partners have come to it.
bool try_to_meet(const Thread& thread) {
    Warp& warp = *thread.warp;
    const unsigned partners = thread.mask & warp.live;
    if (partners & ~warp.arrived) return false;
    EACH_LANE(lane, partners) {
        if (!in_same_operation(warp.lanes[lane], thread)) return false;
        warp.lanes[lane].partners = partners;
    }
    thread.complete(warp.lanes, partners);
    warp.arrived &= ~partners;
    warp.ready |= partners;
    return true;
}

unsigned exchange(void* at, const char* operation, unsigned mask, const void* value, unsigned size, void* result, int source) {
    Thread& thread = *current;
    thread.value = value;
    thread.result = result;
    thread.source = source;
    return meet(at, operation, mask, size, copy_values);
}

}  // namespace

unsigned meet(void* at, const char* operation, unsigned mask, unsigned size, Completion complete) {
    Thread& thread = *current;
    if (!(mask & thread.bit)) {
        fail(at, NOBODY, "lane %d calls %s with the mask 0x%08x, which leaves it out", thread.index % 32, operation, mask);
    }
    if (pending.size) settle_write();
    thread.operation = operation;
    thread.mask = mask;
    thread.size = size;
    thread.complete = complete;
    thread.waits_at = at;
    thread.warp->arrived |= thread.bit;
    if (!try_to_meet(thread)) {
        suspend(at);
    } else if (--thread.warp->operations_left < 0) {
        // They stop together, so that none gets ahead.
        thread.warp->yielded |= thread.partners;
        thread.warp->ready &= ~thread.partners;
        suspend(at);
    }
    return thread.partners;
}

void sync_warp(void* at, const char* operation, unsigned mask) {
    meet(at, operation, mask, 0, [](Thread* lanes, unsigned partners) { order_lanes(*lanes->warp, partners); });
}

void leave_warp(Warp& warp) {
    EACH_LANE(lane, warp.arrived) {
        if (warp.arrived >> lane & 1) try_to_meet(warp.lanes[lane]);
    }
}

void report_divergence(const Warp& warp) {
    EACH_LANE(lane, warp.arrived) {
        Thread& thread = warp.lanes[lane];
        EACH_LANE(partner, thread.mask & warp.live) {
            const Thread& other = warp.lanes[partner];
            if (warp.arrived & other.bit && in_same_operation(thread, other)) continue;
            char text[200];
            snprintf(text, sizeof text, "divergent warp: %s with the mask 0x%08x waits for a lane that waits somewhere else",
                     thread.operation, thread.mask);
            fail_in(thread, {block->index, other.index, other.waits_at}, text);
        }
    }
}

// Returns the lanes that run this instruction together with the caller.
unsigned converge(void* at) {
    if (current->warp->live == current->bit) return current->bit;
    current->warp->converging |= current->bit;
    suspend(at);
    return current->partners;
}

// With no lane able to run, lets those go on that are earliest in the code, since they may yet join the rest.
bool release_converged(Warp& warp) {
    if (!warp.converging) return false;
    if (warp.yielded & ~warp.stalled && ++warp.rounds_held < MAX_ROUNDS_HELD) return false;
    warp.rounds_held = 0;
    void* earliest = warp.lanes[__builtin_ctz(warp.converging)].waits_at;
    EACH_LANE(lane, warp.converging) earliest = LEAST(earliest, warp.lanes[lane].waits_at);
    unsigned group = 0;
    EACH_LANE(lane, warp.converging) group |= unsigned(warp.lanes[lane].waits_at == earliest) << lane;
    EACH_LANE(lane, group) warp.lanes[lane].partners = group;
    order_lanes(warp, group);
    warp.converging &= ~group;
    if (--warp.operations_left < 0) {
        warp.yielded |= group;
        warp.stalled |= group;
        return release_converged(warp);
    }
    warp.ready = group;
    return true;
}

EXPORT unsigned mirgen_exchange(
    const char* operation, unsigned mask, const void* value, unsigned size, void* result, int source) {
    PARKED(return exchange(at, operation, mask, value, size, result, source));
}

EXPORT void mirgen_sync_warp(unsigned mask) { PARKED(sync_warp(at, "__syncwarp", mask)); }

EXPORT u32 mirgen_active_lanes() { PARKED(return converge(at)); }

EXPORT u64 mirgen_shuffle(MirgenShuffle mode, u32 value, u32 step, u32 clamp, u32 mask) {
    static const char* const NAMES[] = {"__shfl_up_sync", "__shfl_down_sync", "__shfl_xor_sync", "__shfl_sync"};
    const int lane = current->index % 32, b = step & 31, segment = clamp >> 8 & 31;
    const int edge = (lane & segment) | (clamp & 31 & ~segment);
    const int sources[] = {lane - b, lane + b, lane ^ b, (lane & segment) | (b & ~segment)};
    const bool inside = mode == MIRGEN_UP ? sources[mode] >= edge : sources[mode] <= edge;
    const int source = inside ? sources[mode] : lane;
    u32 result = 0, *const into = &result;
    PARKED(exchange(at, NAMES[mode], mask, &value, 4, into, source); return u64(inside) << 32 | *into);
}

EXPORT u64 mirgen_match(const char* operation, u32 mask, u64 value, u64 wanted) {
    u64 values[32] = {}, *const into = values;
    PARKED(
        const u64 partners = exchange(at, operation, mask, &value, 8, into, -1);
        u64 same = 0;
        EACH_LANE(lane, partners) same |= u64(into[lane] == wanted) << lane;
        return partners << 32 | same);
}

EXPORT u32 mirgen_reduce(MirgenOperation operation, MirgenType type, u32 value, u32 mask) {
    u32 values[32] = {}, *const into = values;
    PARKED(
        u32 result = value;
        EACH_LANE(lane, exchange(at, "__reduce_sync", mask, &value, 4, into, -1) & ~current->bit) {
            result = combine(operation, type, result, into[lane]);
        }
        return result);
}
