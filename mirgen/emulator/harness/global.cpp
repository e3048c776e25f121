// Checks an access to global memory against the kernels that may still be in flight, and against
// this kernel's other accesses.
#include "shadow.h"

namespace {

// Who made an access, and where. All zeros is nobody.
struct Stamp {
    uint64_t block : 30, thread : 10, site : 24;
};

struct History {
    Stamp write, read_only_load;
};

Shadow<History> histories;

Stamp stamp(void* at) { return {running_block + 1, uint64_t(current->index), uintptr_t(at) - library_base}; }

Party party(const Stamp& stamp) {
    return {uint64_t(stamp.block) - 1, int(stamp.thread), reinterpret_cast<void*>(library_base + stamp.site)};
}

bool touches(const Region& region, uintptr_t address, size_t size) {
    if (address >= region.start + region.size || address + size <= region.start) return false;
    for (uintptr_t byte = address; byte < address + size; ++byte) {
        if (region.holds(byte, 1) && !region.in_gap(byte, 1)) return true;
    }
    return false;
}

void check_in_flight(const Region& buffer, uintptr_t address, size_t size, MirgenAccess kind, void* at) {
    for (int i = 0; i < request.in_flight_count; ++i) {
        const Region& other = request.in_flight[i];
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

}  // namespace

void forget_global_accesses() { histories.clear(); }

void check_global(const Region& buffer, uintptr_t address, size_t size, MirgenAccess kind, void* at) {
    if (buffer.contested && (!current->waited || kind == MIRGEN_READ_ONLY)) {
        check_in_flight(buffer, address, size, kind, at);
    }
    if (!buffer.changes || kind == MIRGEN_READ) return;
    histories.each(address, size, [&](History& history) {
        if (kind == MIRGEN_READ_ONLY) {
            if (history.write.block) {
                fail(at, party(history.write),
                     "a read-only load (load_once, __ldg) of bytes of %s that this kernel writes: use "
                     "load_streaming or a plain load", buffer.name);
            }
            history.read_only_load = stamp(at);
        } else {
            if (history.read_only_load.block) {
                fail(at, party(history.read_only_load),
                     "%s of bytes of %s that this kernel reads with a read-only load (load_once, __ldg): use "
                     "load_streaming or a plain load", verb(kind), buffer.name);
            }
            history.write = stamp(at);
        }
    });
}
