// Checks an access to global memory against the kernels that may still be in flight, and against
// this kernel's other blocks.
//
// A block's life is cut into eras. It releases an era's reads by a later signal, which is an atomic or
// volatile write, and its writes by a fence and then a signal. A block that reads a signal acquires all that
// was released by then, through any address. That errs only towards silence, and needs no vector clocks.
#include "state.h"

namespace {

constexpr uint32_t NEVER = ~0u, MAX_ERAS = 1 << 24;

// Times count the turns that blocks take.
struct Era {
    uint64_t block;
    uint32_t turn, reads_released, writes_released;
    uint32_t previous, last_fenced;  // Earlier eras of the block.
    bool has_reads;
};

// Who made an access, and where. All zeros is nobody.
struct Stamp {
    uint64_t era : 28, kind : 4, thread : 10, site : 22;
};

// The bytes of a page before the launch wrote to it.
struct Original {
    uintptr_t address;
    char* bytes;
};

struct Global {
    std::vector<Era> eras = {Era{}};
    Shadow<Stamp> written, read, updated;
    std::vector<Original> originals;
    uint32_t turn = 0;
};

Global* global;

uint32_t present_era() {
    if (!block->era) {
        std::vector<Era>& eras = global->eras;
        // An endless loop must not fill the memory. From here on, all blocks are as one.
        if (eras.size() == MAX_ERAS) return request.check_races = false, MAX_ERAS - 1;
        if (eras.back().block != block->index || eras.size() == 1) ++global->turn;
        eras.push_back({block->index, global->turn, NEVER, NEVER, block->last_era, block->last_fenced});
        block->era = block->last_era = eras.size() - 1;
    }
    return block->era;
}

void signal_in(uint32_t era) {
    std::vector<Era>& eras = global->eras;
    const uint32_t turn = eras[era].turn;
    for (uint32_t i = eras[era].previous; i && eras[i].reads_released == NEVER; i = eras[i].previous) {
        eras[i].reads_released = turn;
    }
    for (uint32_t i = eras[era].last_fenced; i && eras[i].writes_released == NEVER; i = eras[i].previous) {
        eras[i].writes_released = turn;
    }
}

Party party_of(const Stamp& stamp) { return {global->eras[stamp.era].block, int(stamp.thread), address_of(stamp.site)}; }

bool touches(const Region& region, uintptr_t address, size_t size) {
    if (address >= region.start + region.size || address + size <= region.start) return false;
    for (uintptr_t byte = address; byte < address + size; ++byte) {
        if (region.holds(byte, 1) && !region.in_gap(byte, 1)) return true;
    }
    return false;
}

void check_in_flight(const Region& buffer, uintptr_t address, size_t size, MirgenAccess kind, void* at) {
    for (const Region& other : request.in_flight) {
        if (!(other.writable || writes(kind)) || !touches(other, address, size)) continue;
        if (kind == MIRGEN_READ_ONLY) {
            fail(at, NOBODY,
                 "a read-only load (load_once, __ldg) of %s, which %s may still be writing as its %s when this "
                 "kernel starts. No wait makes that safe: use load_streaming or a plain load",
                 buffer.name, other.kernel, other.name);
        }
        fail(at, NOBODY, "missing wait: %s of %s before wait_for_previous_kernel(), while %s may still %s it as its %s",
             verb(kind), buffer.name, other.kernel, other.writable ? "write" : "read", other.name);
    }
}

// Tells whether another block made an access that is not ordered before what this one does now.
inline bool concurrent(const Stamp& stamp) {
    const Era& era = global->eras[stamp.era];
    if (!stamp.era || era.block == block->index) return false;
    const MirgenAccess kind = MirgenAccess(stamp.kind);
    return (coherent(kind) ? era.turn : writes(kind) ? era.writes_released : era.reads_released) > block->acquired;
}

// A look before an atomic minimum, maximum or compare-and-swap is a common way to save work.
bool may_mix(MirgenAccess read, MirgenAccess update) {
    return update == MIRGEN_LIMIT || update == MIRGEN_SWAP || (read == MIRGEN_READ_L2 && coherent(update));
}

// The check of one access against one earlier access to the same bytes.
struct Comparison {
    const Region& buffer;
    uintptr_t address;
    MirgenAccess kind;
    void* at;

    void operator()(const Stamp& earlier) const {
        if (earlier.era && (kind == MIRGEN_READ_ONLY || earlier.kind == MIRGEN_READ_ONLY || concurrent(earlier))) judge(earlier);
    }

    __attribute__((noinline)) void judge(const Stamp& earlier) const {
        const MirgenAccess other = MirgenAccess(earlier.kind);
        const char* cure = request.hand_written ? "use a plain load, through a pointer that is not const __restrict__"
                                                : "use load_streaming or a plain load";
        if (kind == MIRGEN_READ_ONLY) {
            return race(false, false, at, party_of(earlier),
                        "a read-only load (load_once, __ldg) of bytes of %s that this kernel writes: %s", buffer.name, cure);
        }
        if (other == MIRGEN_READ_ONLY) {
            // An update in place needs the value before it can write, so on the card it works.
            if (request.hand_written && global->eras[earlier.era].block == block->index && earlier.thread == current->index) return;
            return race(false, false, at, party_of(earlier),
                        "%s of bytes of %s that this kernel reads with a read-only load (load_once, __ldg): %s",
                        verb(kind), buffer.name, cure);
        }
        if (!request.check_races || (!writes(kind) && may_mix(kind, other)) || (!writes(other) && may_mix(other, kind))) return;
        const bool harmless = kind == MIRGEN_WRITE || kind == MIRGEN_SIGNAL || (writes(kind) && !writes(other));
        const bool signalled = other == MIRGEN_WRITE && global->eras[earlier.era].turn <= block->acquired;
        race(harmless, false, at, party_of(earlier), "a race between blocks: %s at byte %lld of %s, which another block %s%s", verb(kind),
             static_cast<long long>(address - buffer.start), buffer.name,
             !writes(other) ? "read" : other < MIRGEN_ATOMIC ? "wrote" : "updated",
             signalled ? " with no __threadfence() and then an atomic or volatile write after it" : ", and nothing orders the two");
    }
};

void keep_originals(const Shadow<Stamp>::Page* newest, const Shadow<Stamp>::Page* known) {
    for (; newest != known; newest = newest->next) {
        char* bytes = static_cast<char*>(malloc(Shadow<Stamp>::PAGE));
        if (!bytes) fail(nullptr, NOBODY, "there is no memory for the record of the kernel's accesses");
        memcpy(bytes, reinterpret_cast<void*>(newest->address), Shadow<Stamp>::PAGE);
        global->originals.push_back({newest->address, bytes});
    }
}

}  // namespace

void check_global(const Region& buffer, uintptr_t address, size_t size, MirgenAccess kind, void* at) {
    if (buffer.contested && (!current->waited || kind == MIRGEN_READ_ONLY)) check_in_flight(buffer, address, size, kind, at);
    if (!buffer.changes) return;
    if (!global) global = new Global();
    Global& all = *global;
    const Comparison compare = {buffer, address, kind, at};
    if (kind != MIRGEN_WRITE) block->looked_outside = true;
    if (kind != MIRGEN_SIGNAL && (coherent(kind) || kind == MIRGEN_READ_L2)) {
        const auto observe = [&](const Stamp& signal) {
            const Era& era = all.eras[signal.era];
            if (era.block != block->index) block->acquired = MOST(block->acquired, era.turn);
        };
        all.updated.inspect(address, size, observe);
        // A volatile read expects change, so even a plain write is a signal to it.
        if (kind == MIRGEN_POLL) {
            return all.written.inspect(address, size, [&](const Stamp& write) {
                if (concurrent(write)) signal_in(write.era), observe(write);
            });
        }
    }
    if (coherent(kind)) {
        if (all.eras[block->era].has_reads) block->era = 0;
        signal_in(present_era());
    }
    const Stamp stamp = {present_era(), kind, uint64_t(current->index), LEAST(site_of(at), (1u << 22) - 1)};
    if (!coherent(kind)) all.updated.inspect(address, size, compare);
    if (!writes(kind)) {
        all.written.inspect(address, size, compare);
        all.eras[stamp.era].has_reads = true;
        // One reader stands for all: the one that a later write is the least likely to be ordered after.
        return all.read.update(address, size, [&](Stamp& last) {
            if (kind == MIRGEN_READ_ONLY || (last.kind != MIRGEN_READ_ONLY && !concurrent(last))) last = stamp;
        });
    }
    outcome->wrote_variables |= !buffer.kernel;
    all.read.inspect(address, size, compare);
    if (coherent(kind)) all.written.inspect(address, size, compare);
    Shadow<Stamp>& shadow = coherent(kind) ? all.updated : all.written;
    const auto* known = shadow.pages();
    shadow.update(address, size, [&](Stamp& last) {
        if (kind == MIRGEN_WRITE) compare(last);
        last = stamp;
    });
    if (!request.translated) keep_originals(shadow.pages(), known);
}

void fence_device() {
    block->last_fenced = block->last_era;
    block->era = 0;
}

// The two halves of a cluster's barrier.
void release_globally() {
    if (!global) return;
    fence_device();
    signal_in(present_era());
}

void acquire_globally() {
    if (global) block->acquired = global->turn;
}

void forget_region(const Region& region) {
    if (!global) return;
    for (auto* shadow : {&global->written, &global->read, &global->updated}) {
        shadow->inspect(region.start, region.size, [](Stamp& stamp) { stamp = {}; });
    }
}

void undo_writes() {
    if (!global) return;
    // A page that was both written and updated was kept twice, and the earlier copy counts.
    for (size_t i = global->originals.size(); i--;) {
        const Original& page = global->originals[i];
        for (size_t byte = 0; byte < Shadow<Stamp>::PAGE; ++byte) {
            const auto restore = [&](const Stamp& stamp) {
                if (stamp.era) reinterpret_cast<char*>(page.address)[byte] = page.bytes[byte];
            };
            global->written.inspect(page.address + byte, 1, restore);
            global->updated.inspect(page.address + byte, 1, restore);
        }
    }
}

void forget_global_accesses(bool free_them) {
    if (global && free_them) {
        for (auto* shadow : {&global->written, &global->read, &global->updated}) shadow->clear();
        for (const Original& page : global->originals) free(page.bytes);
        delete global;
    }
    global = nullptr;
}
