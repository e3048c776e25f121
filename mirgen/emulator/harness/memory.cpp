// Checks every memory access of a kernel before it happens. A bad one is therefore never made, and the
// process lives to report it.
//
// A kernel in C++ is compiled with -fsanitize=thread, which makes the compiler call a function before each
// load and store. It is linked to the functions here in place of the sanitizer's runtime.
#include <link.h>

#include <cstdarg>

#include "state.h"

extern "C" {
// Longer than needed, so that an overrun is plainly one of this array.
__attribute__((aligned(1024))) char mirgen_shared[MIRGEN_SHARED_BYTES];
void* __tls_get_addr(const unsigned long* module_and_offset);
}

namespace {

constexpr int MAX_SEGMENTS = 8;

Region static_shared, segments[MAX_SEGMENTS];
int segment_count;

bool overlap(const Region& one, const Region& other) {
    return one.start < other.start + other.size && other.start < one.start + one.size;
}

uintptr_t distance(const Region& region, uintptr_t address) {
    if (address < region.start) return region.start - address;
    return address - region.start < region.size ? 0 : address - region.start - region.size + 1;
}

const Region& nearest(uintptr_t address) {
    const Region* best = &shared_regions[0];
    const auto consider = [&](const auto& regions) {
        for (const Region& region : regions) {
            if (distance(region, address) < distance(*best, address)) best = &region;
        }
    };
    consider(shared_regions), consider(request.buffers), consider(heap);
    return *best;
}

[[noreturn]] void refuse(uintptr_t address, size_t size, MirgenAccess kind, void* at) {
    if (address < 1 << 20) fail(at, NOBODY, "%s of %zu bytes through a null pointer", verb(kind), size);
    const Region& region = nearest(address);
    if (current->fiber.height(address) < 2 * Fiber::STACK_BYTES && distance(region, address) > 1 << 12) {
        fail(at, NOBODY, "%s of %zu bytes past the end of a local array", verb(kind), size);
    }
    // From so far, the nearest region is a matter of chance.
    if (distance(region, address) > region.size + MIRGEN_SHARED_BYTES / 2) {
        fail(at, NOBODY, "%s of %zu bytes far outside every buffer", verb(kind), size);
    }
    const long long offset = address - region.start;
    const char* where = offset < 0                     ? "before the start of"
                        : !region.holds(address, size) ? "past the end of"
                        : region.in_gap(address, size) ? "between the rows of"
                                                       : "into the read-only";
    fail(at, NOBODY, "%s of %zu bytes %s %s: at byte %lld of %zu", verb(kind), size, where, region.name, offset, region.size);
}

// Two words that differ if the bytes do.
inline void sample(const char* address, size_t size, uint64_t (&words)[2]) {
    words[0] = words[1] = 0;
    switch (size) {
        case 2: memcpy(words, address, 2); break;
        case 4: memcpy(words, address, 4); break;
        case 8: memcpy(words, address, 8); break;
        case 16: memcpy(words, address, 16); break;
        default:
            for (size_t i = 0; i < size; ++i) words[i % 2] = words[i % 2] * 0x100000001B3 + address[i];
    }
}

inline void expect_write(uintptr_t address, size_t size, MirgenAccess kind, void* at) {
    if (!writes(kind)) return;
    current->wrote = now;
    pending.address = reinterpret_cast<const char*>(address);
    pending.size = size;
    pending.at = at;
    pending.race[0] = 0;
    sample(pending.address, size, pending.before);
}

void report_race(void* at) {
    if (pending.ends_launch) fail(at, pending.other, "%s", pending.race);
    suspect(at, pending.other, pending.race);
    pending.race[0] = 0;
}

inline bool may_wait(MirgenAccess kind) { return coherent(kind) || kind == MIRGEN_READ_L2; }

inline bool allows(const Region& region, uintptr_t address, size_t size, MirgenAccess kind) {
    return region.holds(address, size) && (region.writable || !writes(kind)) && !region.in_gap(address, size);
}

inline void accept(const Region& region, uintptr_t address, size_t size, MirgenAccess kind, void* at) {
    expect_write(address, size, kind, at);
    if (region.changes || region.contested) check_global(region, address, size, kind, at);
}

__attribute__((noinline)) void check_elsewhere(uintptr_t address, size_t size, MirgenAccess kind, void* at) {
    for (const Region& region : shared_regions) {
        if (!region.holds(address, size)) continue;
        expect_write(address, size, kind, at);
        if (request.check_races) check_shared({block, address}, size, kind, at);
        return;
    }
    if (const Home home = home_of(address); home.owner != block) {
        peer_of(home.owner->rank, at);
        check_inside_shared(home.address, size, kind, at);
        expect_write(address, size, kind, at);
        if (request.check_races) check_shared(home, size, kind, at);
        return;
    }
    // A translation lists its variables among the buffers.
    for (int i = 0; i < segment_count && !request.translated; ++i) {
        if (allows(segments[i], address, size, kind)) return accept(segments[i], address, size, kind, at);
    }
    for (const Region& region : heap) {
        if (region.holds(address, size)) return accept(region, address, size, kind, at);
    }
    refuse(address, size, kind, at);
}

__attribute__((noinline)) void check_outside_stack(uintptr_t address, size_t size, MirgenAccess kind, void* at) {
    if (!size) return;
    Thread& thread = *current;
    heed_host();
    thread.slice += address;
    // A write that has been announced is made before any other thread runs.
    if (--thread.slice_left <= 0 && !pending.size) end_slice(at);
    if (address - uintptr_t(mirgen_shared) >= MIRGEN_SHARED_BYTES && address - static_shared.start >= static_shared.size) {
        for (const Region& buffer : request.buffers) {
            if (allows(buffer, address, size, kind)) return accept(buffer, address, size, kind, at);
        }
    }
    check_elsewhere(address, size, kind, at);
}

inline void check(const volatile void* pointer, size_t size, MirgenAccess kind, void* at) {
    // A struct is copied by announcing the write, then the read, and then moving the bytes.
    if (pending.size && !(kind == MIRGEN_READ && size == pending.size && !request.translated &&
                          uintptr_t(at) - uintptr_t(pending.at) < 32)) {
        settle_write();
    }
    if (!current->fiber.holds(uintptr_t(pointer), size)) {
        check_outside_stack(uintptr_t(pointer), size, kind, at);
    } else if (current->watched) {
        check_register(uintptr_t(pointer), size, kind, at);
    }
}

// A warp's volatile accesses to shared memory keep their order, which old reductions count on.
void check_volatile(uintptr_t address, size_t size, MirgenAccess kind, void* at) {
    if (is_shared(address)) converge(at);
    check_access(reinterpret_cast<void*>(address), size, kind, at);
}

// The library's segments hold its __device__ and __constant__ variables, and its thread-local block
// holds its __shared__ ones.
int visit_library(dl_phdr_info* info, size_t, void* kernel) {
    bool found = false;
    segment_count = 0;
    const ElfW(Phdr)* shared = nullptr;
    for (const ElfW(Phdr)* header = info->dlpi_phdr; header < info->dlpi_phdr + info->dlpi_phnum; ++header) {
        if (header->p_type == PT_TLS) shared = header;
        if (header->p_type != PT_LOAD || segment_count == MAX_SEGMENTS) continue;
        const int writable = (header->p_flags & PF_W) != 0;
        segments[segment_count] = {nullptr, "a __device__ variable", info->dlpi_addr + header->p_vaddr, header->p_memsz,
                                   writable, writable};
        found |= segments[segment_count++].holds(uintptr_t(kernel), 1);
    }
    if (!found) return 0;
    library_base = info->dlpi_addr;
    // The module's number stands in for the address until the loader's lock is released.
    static_shared = {nullptr, "static shared memory", info->dlpi_tls_modid, shared ? shared->p_memsz : 0, true};
    return 1;
}

}  // namespace

size_t map_library(void (*kernel)(void**)) {
    dl_iterate_phdr(visit_library, reinterpret_cast<void*>(kernel));
    if (static_shared.size) {
        const unsigned long module_and_offset[2] = {static_shared.start, 0};
        static_shared.start = uintptr_t(__tls_get_addr(module_and_offset));
    }
    return static_shared.size;
}

void map_launch() {
    shared_regions.assign(request.shared.begin(), request.shared.end());
    if (map_library(request.kernel)) shared_regions.push_back(static_shared);
    for (Region& buffer : request.buffers) {
        for (const Region& other : request.buffers) buffer.changes |= other.writable && overlap(buffer, other);
        for (const Region& other : request.in_flight) buffer.contested |= overlap(buffer, other);
    }
}

bool in_library(uintptr_t address) {
    for (int i = 0; i < segment_count; ++i) {
        if (segments[i].holds(address, 1)) return true;
    }
    return false;
}

bool is_shared(uintptr_t address) {
    return address - uintptr_t(mirgen_shared) < MIRGEN_SHARED_BYTES || static_shared.holds(address, 1) ||
           (cluster_size > 1 && home_of(address).owner != block);
}

// Static variables are numbered after the dynamic memory, and keep their alignment.
static unsigned static_offset() { return (request.dynamic_shared + 2047) / 1024 * 1024 + static_shared.start % 1024; }

uintptr_t operand_at(unsigned address) {
    return static_shared.size && address >= static_offset() ? static_shared.start + (address - static_offset()) : SHARED(address);
}

EXPORT unsigned mirgen_operand_address(const void* shared) {
    const uintptr_t address = uintptr_t(shared);
    if (!is_shared(address) || home_of(address).owner != block) {
        fail(CALLER, NOBODY, "a wgmma descriptor of something that is not in the block's shared memory");
    }
    if (address % 16) fail(CALLER, NOBODY, "a misaligned access: a wgmma descriptor needs a multiple of 16 bytes");
    return static_shared.holds(address, 1) ? static_offset() + (address - static_shared.start) : address - SHARED(0);
}

void check_inside_shared(uintptr_t address, size_t size, MirgenAccess kind, void* at) {
    for (const Region& region : shared_regions) {
        if (region.holds(address, size)) return;
    }
    for (const Region& buffer : request.buffers) {
        if (buffer.holds(address, 1)) fail(at, NOBODY, "%s of %s, where shared memory is needed", verb(kind), buffer.name);
    }
    refuse(address, size, kind, at);
}

void settle_write() {
    uint64_t after[2];
    sample(pending.address, pending.size, after);
    pending.size = 0;
    if (after[0] == pending.before[0] && after[1] == pending.before[1]) return;
    ++changes;
    if (*pending.race) report_race(pending.at);
}

// Reports a race: at once or, for a write that may be `harmless`, once it has changed memory.
void race(bool harmless, bool ends_launch, void* at, Party other, const char* format, ...) {
    if (harmless && *pending.race) return;
    va_list values;
    va_start(values, format);
    vsnprintf(pending.race, sizeof pending.race, format, values);
    va_end(values);
    pending.other = other;
    pending.ends_launch = ends_launch;
    if (!harmless) report_race(at);
}

void check_access(const volatile void* pointer, size_t size, MirgenAccess kind, void* at) {
    const uintptr_t address = uintptr_t(pointer);
    if (!may_wait(kind) || current->fiber.holds(address, size)) return check(pointer, size, kind, at);
    if (pending.size) settle_write();
    const bool polls = kind != MIRGEN_SIGNAL && kind != MIRGEN_LIMIT;
    if (polls) {
        before_poll(address, at);
    } else {
        current->poll.repeats = 0;
    }
    // The threads of a block may order each other by flags, given fences.
    if (kind != MIRGEN_SIGNAL && !block->clocks.empty()) acquire(*current, address);
    check(pointer, size, kind, at);
    if (writes(kind) && current->fenced >= block->barrier_time && request.check_races) release(*current, address);
    if (polls) after_poll(address, size);
}

void check_alignment(uintptr_t address, size_t alignment, void* at) {
    if (address % alignment == 0) return;
    const Region& region = nearest(address);
    if (current->fiber.holds(address, 1)) {
        // The card mostly keeps local arrays in registers, where alignment means nothing.
        if (!request.translated) defer(at, "a misaligned access to a local array");
        fail(at, NOBODY, "a misaligned access to a local array: it needs a multiple of %zu bytes", alignment);
    }
    fail(at, NOBODY, "a misaligned access at byte %lld of %s: it needs a multiple of %zu bytes, and its address is %zu past one",
         static_cast<long long>(address - region.start), region.name, alignment, address % alignment);
}

EXPORT void mirgen_move(void* target, const void* source, unsigned size, MirgenAccess kind) {
    const void* const address = writes(kind) ? target : source;
    if (uintptr_t(address) & (size - 1)) check_alignment(uintptr_t(address), size & -size, CALLER);
    if (!may_wait(kind)) {
        check(address, size, kind, CALLER);
        return copy_bytes(target, source, size);
    }
    PARKED(check_access(address, size, kind, at); copy_bytes(target, source, size));
}

EXPORT void* mirgen_locate(u64 address, u32 size, MirgenAccess kind, u32 first, u32 end) {
    char* const pointer = reinterpret_cast<char*>(address);
    if (address & (size - 1)) check_alignment(address, size, CALLER);
    if (!may_wait(kind)) return check(pointer + first, end - first, kind, CALLER), pointer;
    PARKED(check_access(pointer + first, end - first, kind, at); return pointer);
}

EXPORT void* mirgen_locate_volatile(u64 address, u32 size, MirgenAccess kind, u32 first, u32 end) {
    check_alignment(address, size, CALLER);
    PARKED(check_volatile(address + first, end - first, kind, at); return reinterpret_cast<void*>(address));
}

EXPORT int mirgen_is_local(u64 address) { return current->fiber.holds(address, 1); }

EXPORT void mirgen_fence(int device) {
    current->fenced = now;
    if (device) fence_device();
}

#define HOOKS(prefix, size)                                                                                        \
    EXPORT void prefix##read##size(void* address) { check(address, size, MIRGEN_READ, CALLER); }                   \
    EXPORT void prefix##write##size(void* address) { check(address, size, MIRGEN_WRITE, CALLER); }                 \
    EXPORT void prefix##volatile_read##size(u64 address) { PARKED(check_volatile(address, size, MIRGEN_POLL, at)); } \
    EXPORT void prefix##volatile_write##size(u64 address) { PARKED(check_volatile(address, size, MIRGEN_SIGNAL, at)); }
#define ALL_HOOKS(size) HOOKS(__tsan_, size) HOOKS(__tsan_unaligned_, size)
ALL_HOOKS(1) ALL_HOOKS(2) ALL_HOOKS(4) ALL_HOOKS(8) ALL_HOOKS(16)

EXPORT void __tsan_read_range(void* address, size_t size) { check(address, size, MIRGEN_READ, CALLER); }
EXPORT void __tsan_write_range(void* address, size_t size) { check(address, size, MIRGEN_WRITE, CALLER); }

// The kernel is linked with --wrap, so that copies which the compiler leaves to libc come here.
EXPORT void* __wrap_memmove(void* target, const void* source, size_t size) {
    heed_host();
    check(source, size, MIRGEN_READ, CALLER);
    check(target, size, MIRGEN_WRITE, CALLER);
    return copy_bytes(target, source, size), target;
}
EXPORT void* __wrap_memset(void* target, int byte, size_t size) {
    heed_host();
    check(target, size, MIRGEN_WRITE, CALLER);
    return memset(target, byte, size);
}
EXPORT void* __wrap_memcpy(void*, const void*, size_t) __attribute__((alias("__wrap_memmove")));
EXPORT void* __tsan_memcpy(void*, const void*, size_t) __attribute__((alias("__wrap_memmove")));
EXPORT void* __tsan_memmove(void*, const void*, size_t) __attribute__((alias("__wrap_memmove")));
EXPORT void* __tsan_memset(void*, int, size_t) __attribute__((alias("__wrap_memset")));
