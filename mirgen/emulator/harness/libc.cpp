// The little of libc that a kernel has, checked, and the ways in which a kernel ends its launch.
#include <cstdarg>

#include "state.h"

namespace {

constexpr size_t HEAP_BYTES = 8 << 20, SMALLEST = 16, HEAP_GAP = 256, MAX_PRINTED = 1 << 20;

const char THIS_LAUNCH[] = "this", EARLIER_LAUNCH[] = "earlier";

void check_text(const char* text, void* at) {
    do check_access(text, 1, MIRGEN_READ, at);
    while (*text++);
}

template <class Value>
void append(const char* format, const int (&stars)[2], int star_count, Value value) {
    char text[4096];
    const int length = star_count == 0   ? snprintf(text, sizeof text, format, value)
                       : star_count == 1 ? snprintf(text, sizeof text, format, stars[0], value)
                                         : snprintf(text, sizeof text, format, stars[0], stars[1], value);
    printed.insert(printed.end(), text, text + CLAMP(length, 0, int(sizeof text) - 1));
}

// `next(T())` gives the next argument. As on the card, the result is their number.
template <class Next>
int print(const char* format, Next next, void* at) {
    int arguments = 0;
    heed_host();
    check_text(format, at);
    while (*format) {
        const size_t length = *format == '%' ? strspn(format + 1, "#0- +123456789.*hlzjt") + 2 : 0;
        const char letter = length && length < 32 ? format[length - 1] : 0;
        if (!letter || !strchr("cdiouxXeEfFgGaAsp", letter)) {
            printed.push_back(*format);
            format += letter == '%' ? length : 1;
            continue;
        }
        char piece[32] = {};
        memcpy(piece, format, length);
        format += length;
        int stars[2] = {}, star_count = 0;
        for (size_t i = 0; i < length; ++i) {
            if (piece[i] != '*' || star_count == 2) continue;
            const int width = next(0);
            stars[star_count++] = CLAMP(width, -4096, 4096);
        }
        arguments += 1 + star_count;
        if (letter == 's') {
            const char* text = reinterpret_cast<const char*>(next(0L));
            if (text) check_text(text, at);
            append(strchr(piece, 'l') ? "%s" : piece, stars, star_count, text ? text : "(null)");
        } else if (strchr("eEfFgGaA", letter)) {
            append(piece, stars, star_count, next(0.0));
        } else {
            append(piece, stars, star_count, letter == 'p' || strpbrk(piece, "lzjt") ? next(0L) : long(next(0)));
        }
    }
    if (printed.size() > MAX_PRINTED) flush_printed();
    return arguments;
}

}  // namespace

void flush_printed() {
    if (printed.empty()) return;
    fwrite(printed.data(), 1, printed.size(), stdout);
    fflush(stdout);
    printed.clear();
}

void settle_heap(bool keep) {
    size_t kept = 0;
    for (Region region : heap) {
        if (keep || region.kernel != THIS_LAUNCH) {
            region.kernel = EARLIER_LAUNCH;
            heap[kept++] = region;
        } else {
            free(reinterpret_cast<void*>(region.start));
        }
    }
    heap.resize(kept);
}

EXPORT int mirgen_vprintf(const char* format, const char* arguments) {
    void* const at = CALLER;
    return print(format, [&](auto value) {
        arguments += -uintptr_t(arguments) % sizeof value;
        check_access(arguments, sizeof value, MIRGEN_READ, at);
        memcpy(&value, arguments, sizeof value);
        arguments += sizeof value;
        return value;
    }, at);
}

EXPORT int __wrap_printf(const char* format, ...) {
    va_list values;
    va_start(values, format);
    const int count = print(format, [&](auto kind) { return va_arg(values, decltype(kind)); }, CALLER);
    va_end(values);
    return count;
}

// As on the card, the heap is small, and outlives a launch.
EXPORT void* __wrap_malloc(size_t size) {
    heed_host();
    size_t used = 0;
    for (const Region& region : heap) used += MOST(region.size, SMALLEST);
    char* memory = size && size <= HEAP_BYTES && used + MOST(size, SMALLEST) <= HEAP_BYTES ? static_cast<char*>(malloc(size + HEAP_GAP)) : nullptr;
    if (!memory) return nullptr;
    heap.push_back({THIS_LAUNCH, "memory from malloc", uintptr_t(memory), size, true, true});
    return memset(memory, 0xFF, size);
}

EXPORT void __wrap_free(void* address) {
    for (Region& region : heap) {
        if (region.start != uintptr_t(address)) continue;
        if (pending.size) settle_write();
        forget_region(region);
        free(address);
        region = heap.back();
        return heap.pop_back();
    }
    if (address) fail(CALLER, NOBODY, "free() of memory that is not from malloc(), or is free already");
}

EXPORT void mirgen_fail(const char* text) { fail(CALLER, NOBODY, "%s", text); }

EXPORT void mirgen_assertion_failed(const char* condition) { fail(CALLER, NOBODY, "an assertion failed: %s", condition); }
EXPORT void __wrap___assert_fail(const char*) __attribute__((noreturn, alias("mirgen_assertion_failed")));

#define ENDS_LAUNCH(name) EXPORT void __wrap_##name() { fail(CALLER, NOBODY, "the kernel called " #name "()"); }
ENDS_LAUNCH(abort) ENDS_LAUNCH(exit) ENDS_LAUNCH(_exit) ENDS_LAUNCH(_Exit) ENDS_LAUNCH(quick_exit)

EXPORT u64 mirgen_grid_workspace() {
    if (!request.grid_workspace) asked_for_grid = true;
    return request.grid_workspace;
}

EXPORT void mirgen_trap() {
    fail(CALLER, NOBODY, "the kernel called __trap()%s",
         asked_for_grid ? ", as a grid's sync() does unless its Launch has `cooperative=True`" : "");
}
