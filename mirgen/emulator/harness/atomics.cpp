// Only one thread runs at a time, so an atomic update is a plain one that the checks know of.
#include "state.h"

namespace {

void update_atomically(char* address, MirgenOperation operation, MirgenType type, int count, char* values,
                       const void* expected, void* at) {
    const size_t each = bits_of(type) / 8, size = each * count;
    const bool limits = operation == MIRGEN_MIN || operation == MIRGEN_MAX;
    if (uintptr_t(address) % size) fail(at, NOBODY, "a misaligned atomic update");
    if (current->fiber.holds(uintptr_t(address), size)) {
        fail(at, NOBODY, "an atomic update of a local variable, which the card cannot make");
    }
    check_access(address, size, operation == MIRGEN_CAS ? MIRGEN_SWAP : limits ? MIRGEN_LIMIT : MIRGEN_ATOMIC, at);
    const bool refused = operation == MIRGEN_CAS && memcmp(address, expected, size);
    // The adder in L2 knows no subnormal floats.
    const int mode = type == MIRGEN_F32 && !is_shared(uintptr_t(address)) ? MIRGEN_FTZ : 0;
    for (size_t i = 0; i < size; i += each) {
        uint64_t old = 0, value = 0;
        memcpy(&old, address + i, each);
        memcpy(&value, values + i, each);
        if (operation != MIRGEN_EXCH && operation != MIRGEN_CAS) {
            value = type >= MIRGEN_F16 ? mirgen_float(operation, type, mode, old, value, 0) : combine(operation, type, old, value);
        }
        if (!refused) memcpy(address + i, &value, each);
        memcpy(values + i, &old, each);
    }
    settle_write();
}

}  // namespace

EXPORT void mirgen_atomic(void* address, MirgenOperation operation, MirgenType type, int count, void* values, const void* expected) {
    PARKED(update_atomically(static_cast<char*>(address), operation, type, count, static_cast<char*>(values), expected, at));
}
