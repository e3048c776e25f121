// Barriers that live in shared memory, and count arrivals and bytes.
#include "state.h"

namespace {

// Its bits are the emulator's own, as the card's are hidden. A thread's token is a copy of them.
struct Mbarrier {
    uint64_t phase : 1, expected : 20, pending : 20, mark : 2;
    int64_t bytes : 21;
};
constexpr unsigned INITIALIZED = 1;
constexpr int MAX_COUNT = (1 << 20) - 1;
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

// Any `engine` is that of the loads whose bytes these are.
u64 arrive(u64 address, u32 count, s32 bytes, bool drops, void* at, int engine = 0) {
    Mbarrier& barrier = mbarrier_at(address, MIRGEN_SIGNAL, at);
    const u64 token = __builtin_bit_cast(u64, barrier);
    if (count > barrier.pending) {
        fail(at, NOBODY, "%u arrivals at an mbarrier that expects %u more", count, unsigned(barrier.pending));
    }
    if (abs(barrier.bytes + int64_t(bytes)) > MAX_COUNT) fail(at, NOBODY, "an mbarrier counts at most %d bytes in a phase", MAX_COUNT);
    const auto [owner, own_address] = home_of(address);
    Clock& clock = release(*current, clock_key(own_address, barrier.phase), *owner);
    clock.lasts = true;
    if (engine) clock.seen[owner->first_agent + thread_count + engine] = now;
    barrier.bytes += bytes;
    barrier.pending -= count;
    if (drops) barrier.expected -= count;
    if (!barrier.pending && !barrier.bytes) {
        barrier.phase ^= 1;
        barrier.pending = barrier.expected;
    }
    return token;
}

bool has_ended(u64 address, u32 parity, void* at) {
    if (home_of(address).owner != block) fail(at, NOBODY, "a thread can wait only at an mbarrier of its own block");
    const bool over = mbarrier_at(address, MIRGEN_POLL, at).phase != parity % 2;
    current->awaited = over ? 0 : address;
    if (over) acquire(*current, clock_key(address, parity % 2)); else stall(at, false, WAIT_WEIGHT);
    return over;
}

}  // namespace

// Where there are more mbarriers than engines, they share one, which errs only towards silence.
int loads_onto(uintptr_t mbarrier, void* at) {
    mbarrier_at(mbarrier, MIRGEN_SIGNAL, at);
    const auto [owner, address] = home_of(mbarrier);
    std::vector<uintptr_t>& known = owner->mbarriers;
    size_t index = 0;
    while (index < known.size() && known[index] != address) ++index;
    if (index == known.size()) known.push_back(address);
    return LOADS + index % (ENGINES - LOADS);
}

void land_bytes(uintptr_t mbarrier, unsigned bytes, void* at) { arrive(mbarrier, 0, -bytes, false, at, loads_onto(mbarrier, at)); }

void report_mbarrier() {
    struct Waiter { Block* owner; Thread* thread; Mbarrier barrier; };
    static std::vector<Waiter> waiters;  // A report never returns, so nothing would free a local one.
    waiters.clear();
    for (int rank = 0; rank < cluster_size; ++rank) {
        Block* const owner = block->peers[rank];
        for (int i = 0; i < thread_count; ++i) {
            Thread& thread = owner->threads[i];
            if (!thread.awaited || !(thread.warp->live & thread.bit)) continue;
            waiters.push_back({owner, &thread, *reinterpret_cast<Mbarrier*>(pointer_to({owner, thread.awaited}))});
        }
    }
    if (waiters.empty()) return;
    // One wait that cannot end holds up the rest. The likeliest cause is a phase that has got half way.
    const auto blame = [](const Waiter* one) { return one->barrier.bytes ? 2 : one->barrier.pending < one->barrier.expected; };
    const Waiter* first = &waiters[0];
    for (const Waiter& each : waiters) first = blame(&each) > blame(first) ? &each : first;
    Party other = NOBODY;
    for (const Waiter& each : waiters) {
        if (other.thread < 0 && each.thread->waits_at != first->thread->waits_at) other = {each.owner->index, each.thread->index, each.thread->waits_at};
    }
    const Mbarrier barrier = first->barrier;
    char text[300];
    if (barrier.bytes) {
        snprintf(text, sizeof text, "a wrong byte count: this wait never ends, since its mbarrier has got %d bytes %s than it was told to expect",
                 abs(int(barrier.bytes)), barrier.bytes > 0 ? "fewer" : "more");
    } else {
        snprintf(text, sizeof text,
                 "a loop never ends: it waits for an mbarrier's phase of parity %d, which lacks %d of its %d arrivals. Is that the "
                 "right phase, and the right count?", int(barrier.phase), int(barrier.pending), int(barrier.expected));
    }
    block = first->owner;
    fail_in(*first->thread, other, text);
}

EXPORT void mirgen_mbarrier_init(u64 address, u32 count) {
    if (count < 1 || count > MAX_COUNT) fail(CALLER, NOBODY, "an mbarrier expects 1 to %d arrivals, not %u", MAX_COUNT, count);
    mbarrier_at(address, MIRGEN_WRITE, CALLER) = {0, count, count, INITIALIZED, 0};
}

EXPORT u64 mirgen_mbarrier_arrive(u64 address, u32 count, s32 bytes, int drops) {
    return arrive(address, count, bytes, drops, CALLER);
}

EXPORT int mirgen_mbarrier_test(u64 address, u32 parity) { PARKED(return has_ended(address, parity, at)); }

EXPORT void mirgen_mbarrier_wait(u64 address, u32 parity) { PARKED(while (!has_ended(address, parity, at))); }

// The copies land now, but no other thread is ordered after them until the phase ends.
EXPORT void mirgen_mbarrier_copies(u64 address, int arrives) {
    finish_copies(current->copies.size());
    arrive(address, arrives, 0, false, CALLER);
}
