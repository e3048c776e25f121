// The copy engine. Its copies are made at once, and nothing is ordered after them until they are waited for.
#include "state.h"

EXPORT void mirgen_copy_bulk(u64 target, u64 source, u32 size, u64 mbarrier, u32) {
    if ((target | source | size) % 16) fail(CALLER, NOBODY, "a misaligned access: a bulk copy needs multiples of 16 bytes");
    const int engine = loads_onto(mbarrier, CALLER);
    check_access(reinterpret_cast<void*>(source), size, MIRGEN_READ, CALLER);
    check_engine(engine, now, target, size, MIRGEN_WRITE, CALLER);
    memmove(reinterpret_cast<void*>(target), reinterpret_cast<void*>(source), size);
    land_bytes(mbarrier, size, CALLER);
}
