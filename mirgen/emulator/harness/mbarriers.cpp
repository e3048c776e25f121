// Barriers that live in shared memory, as cuda::barrier and cuda::pipeline use them.
#include "state.h"

namespace {

// Its bits are the emulator's own, as the card's are hidden. A thread's token is a copy of them.
struct Mbarrier {
    uint64_t phase : 1, expected : 20, pending : 20, mark : 2;
    int64_t bytes : 21;
};
constexpr unsigned INITIALIZED = 1;
// The loops around such a wait look at the clock, so they never repeat exactly, and they are slow.
constexpr unsigned WAIT_WEIGHT = 64;

Mbarrier& mbarrier_at(u64 address, MirgenAccess kind, void* at) {
    Mbarrier* barrier = reinterpret_cast<Mbarrier*>(address);
    check_alignment(address, sizeof(Mbarrier), at);
    if (!is_shared(address)) fail(at, NOBODY, "an mbarrier must be in shared memory");
    check_access(barrier, sizeof(Mbarrier), kind, at);
    if (kind != MIRGEN_WRITE && barrier->mark != INITIALIZED) fail(at, NOBODY, "an mbarrier is used before it is initialized");
    return *barrier;
}

// Each phase has a clock, so that a wait is not ordered after arrivals for the next.
uintptr_t clock_key(u64 address, unsigned phase) { return address + 1 + phase; }

u64 arrive(u64 address, u32 count, s32 bytes, bool drops, void* at) {
    Mbarrier& barrier = mbarrier_at(address, MIRGEN_SIGNAL, at);
    const u64 token = __builtin_bit_cast(u64, barrier);
    if (count > barrier.pending) {
        fail(at, NOBODY, "%u arrivals at an mbarrier that expects %u more", count, unsigned(barrier.pending));
    }
    release(*current, clock_key(address, barrier.phase));
    barrier.bytes += bytes;
    barrier.pending -= count;
    if (drops) barrier.expected -= count;
    if (!barrier.pending && !barrier.bytes) {
        barrier.phase ^= 1;
        barrier.pending = barrier.expected;
    }
    return token;
}

}  // namespace

EXPORT void mirgen_mbarrier_init(u64 address, u32 count) {
    mbarrier_at(address, MIRGEN_WRITE, CALLER) = {0, count, count, INITIALIZED, 0};
}

EXPORT u64 mirgen_mbarrier_arrive(u64 address, u32 count, s32 bytes, int drops) {
    return arrive(address, count, bytes, drops, CALLER);
}

EXPORT int mirgen_mbarrier_test(u64 address, u32 parity) {
    PARKED(
        const bool over = mbarrier_at(address, MIRGEN_POLL, at).phase != parity % 2;
        if (over) acquire(*current, clock_key(address, parity % 2)); else stall(at, false, WAIT_WEIGHT);
        return over);
}

// The copies land now, but no other thread is ordered after them until the phase ends.
EXPORT void mirgen_mbarrier_copies(u64 address, int arrives) {
    finish_copies(current->copies.size());
    arrive(address, arrives, 0, false, CALLER);
}

EXPORT void mirgen_copy_bulk(u64 target, u64 source, u32 size, u64 mbarrier) {
    if ((target | source | size) % 16) fail(CALLER, NOBODY, "a misaligned access: a bulk copy needs multiples of 16 bytes");
    check_access(reinterpret_cast<void*>(source), size, MIRGEN_READ, CALLER);
    check_access(reinterpret_cast<void*>(target), size, MIRGEN_WRITE, CALLER);
    memmove(reinterpret_cast<void*>(target), reinterpret_cast<void*>(source), size);
    arrive(mbarrier, 0, -size, false, CALLER);
}
