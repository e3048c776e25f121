// What the compiler's undefined-behaviour checks call, in place of their own runtime.
#include "state.h"

namespace {

struct TypeMismatch {
    const char* file;
    uint32_t line, column;
    const void* type;
    unsigned char log_alignment;
};

struct OutOfBounds {
    const char* file;
    uint32_t line, column;
    const struct { uint16_t kind, info; char name[1]; } *array, *index;
};

inline void check_stack(void* at) {
    const uintptr_t frame = uintptr_t(__builtin_frame_address(0));
    if (current->fiber.height(frame) < Fiber::STACK_BYTES / 4 || !current->fiber.holds(frame, 1)) {
        fail(at, NOBODY, "the thread's stack overflowed");
    }
}

}  // namespace

EXPORT void __tsan_init() {}
EXPORT void __tsan_vptr_update(void*, void*) {}
EXPORT void __tsan_vptr_read(void*) {}
EXPORT void __tsan_func_exit() {}
EXPORT void __tsan_func_entry(void*) { check_stack(CALLER); }
EXPORT void mirgen_enter() { check_stack(CALLER); }

EXPORT void __wrap___stack_chk_fail() { fail(CALLER, NOBODY, "a write past the end of a local array of this function"); }

EXPORT void __ubsan_handle_type_mismatch_v1(const TypeMismatch* data, uintptr_t address) {
    check_alignment(address, size_t(1) << data->log_alignment, CALLER);
    fail(CALLER, NOBODY, "an access past the end of an array, through a pointer to it");
}

EXPORT void __ubsan_handle_out_of_bounds(const OutOfBounds* data, uintptr_t index) {
    const bool is_int = data->index->info == (5 << 1 | 1);
    fail(CALLER, NOBODY, "the index %lld is outside an array of type %s",
         is_int ? static_cast<int>(index) : static_cast<long long>(index), data->array->name);
}

EXPORT void __ubsan_handle_divrem_overflow() { fail(CALLER, NOBODY, "an integer division by zero"); }

EXPORT s128 mirgen_divisor(s128 value) {
    if (!value) fail(CALLER, NOBODY, "an integer division by zero");
    return value;
}

EXPORT void __ubsan_handle_builtin_unreachable() { fail(CALLER, NOBODY, "the kernel reached __builtin_unreachable()"); }

EXPORT void __ubsan_handle_shift_out_of_bounds() { defer(CALLER, "a shift by a negative count, or by all the bits of its type or more"); }
EXPORT void __ubsan_handle_float_cast_overflow() { defer(CALLER, "a cast to an integer of a NaN, or of a float that is out of its range"); }
EXPORT void __ubsan_handle_load_invalid_value() { defer(CALLER, "a bool that is neither 0 nor 1"); }
EXPORT void __ubsan_handle_missing_return() { defer(CALLER, "a function ends without returning a value"); }
