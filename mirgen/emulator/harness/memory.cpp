// Checks every memory access of a kernel before it happens.
//
// A kernel is compiled with -fsanitize=thread, which makes the compiler call a function before each
// load and store, and with a few of the undefined-behaviour checks. It is linked to the functions
// here in place of the sanitizers' runtimes. A bad access is therefore never made, and the process
// lives to report it.
#include <link.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "state.h"

extern "C" {
// Twice as long as needed, so that an overrun is plainly one of this array.
__attribute__((visibility("default"), aligned(1024))) char mirgen_dynamic_shared[2 * MAX_DYNAMIC_SHARED];
void* __tls_get_addr(const unsigned long* module_and_offset);
}

uintptr_t library_base;

namespace {

// Accesses in a time slice. Any short loop's length divides it, so its slices all look alike.
constexpr int SLICE = 55440;
constexpr int MAX_SEGMENTS = 8;

struct Access {
    uint64_t time;
    void* at;
    int thread;
};

// The history of one byte of shared memory. A write must be ordered after every reader, and two
// readers that are as far apart as possible stand for them all. So it is with atomic updates.
struct History {
    Access write, reads[2], atomics[2];
};

// Two threads may write the same value at once. Whether they did is known only after the store.
struct DoubtfulWrite {
    const char* address;
    size_t size;
    char before[16];
    void* at;
    Access other;
};

Region static_shared, dynamic_shared, segments[MAX_SEGMENTS];
int segment_count, slice_left;
uintptr_t slice_addresses;
History histories[MAX_STATIC_SHARED + MAX_DYNAMIC_SHARED];
DoubtfulWrite doubtful;

bool meet(const Region& one, const Region& other) {
    return one.start < other.start + other.size && other.start < one.start + one.size;
}

uintptr_t distance(const Region& region, uintptr_t address) {
    if (address < region.start) return region.start - address;
    return address - region.start < region.size ? 0 : address - region.start - region.size;
}

const Region& nearest(uintptr_t address) {
    const Region* best = static_shared.size && distance(static_shared, address) < distance(dynamic_shared, address)
                             ? &static_shared : &dynamic_shared;
    for (int i = 0; i < request.buffer_count; ++i) {
        if (distance(request.buffers[i], address) < distance(*best, address)) best = &request.buffers[i];
    }
    return *best;
}

[[noreturn]] void refuse(uintptr_t address, size_t size, MirgenAccess kind, void* at) {
    if (address < 1 << 20) {
        fail(at, NOBODY, "%s of %zu bytes through a null pointer", verb(kind), size);
    }
    if (current->fiber.height(address) < 2 * Fiber::STACK_BYTES) {
        fail(at, NOBODY, "%s of %zu bytes past the end of a local array", verb(kind), size);
    }
    const Region& region = nearest(address);
    // From so far, the nearest region is a matter of chance.
    if (distance(region, address) > region.size + sizeof mirgen_dynamic_shared) {
        fail(at, NOBODY, "%s of %zu bytes far outside every buffer", verb(kind), size);
    }
    const long long offset = address - region.start;
    const char* where = offset < 0                        ? "before the start of"
                        : !region.holds(address, size)   ? "past the end of"
                        : region.in_gap(address, size)   ? "between the rows of"
                                                          : "into the read-only";
    fail(at, NOBODY, "%s of %zu bytes %s %s: at byte %lld of %zu", verb(kind), size, where,
         region.name, offset, region.size);
}

bool unordered(const Access& earlier) {
    const int thread = current->index;
    if (earlier.time < order.barrier || earlier.thread == thread) return false;
    return earlier.thread / 32 != thread / 32 ||
           earlier.time >= order.warp_sync[thread][earlier.thread % 32];
}

[[noreturn]] void race(const char* verb, void* at, const char* earlier_verb, const Access& earlier) {
    fail(at, {running_block, earlier.thread, earlier.at},
         "missing barrier: %s of shared memory that another thread %s, with no %s between them",
         verb, earlier_verb,
         earlier.thread / 32 == current->index / 32 ? "__syncwarp() or __syncthreads()" : "__syncthreads()");
}

void remember(Access (&pair)[2], const Access& access) {
    Access &last = pair[0], &far = pair[1];
    const bool keep_far = unordered(far) && far.thread / 32 != access.thread / 32;
    if (!keep_far && unordered(last)) far = last;
    last = access;
}

void record(History* history, uintptr_t address, size_t size, MirgenAccess kind, void* at) {
    if (!request.check_races) return;
    const Access access = {order.now, at, current->index};
    const auto must_follow = [&](const Access (&pair)[2], const char* earlier_verb) {
        for (const Access& earlier : pair) {
            if (unordered(earlier)) race(verb(kind), at, earlier_verb, earlier);
        }
    };
    for (History* byte = history; byte < history + size; ++byte) {
        if (unordered(byte->write)) {
            if (kind != MIRGEN_WRITE || size > sizeof doubtful.before) race(verb(kind), at, "wrote", byte->write);
            doubtful = {reinterpret_cast<const char*>(address), size, {}, at, byte->write};
            memcpy(doubtful.before, doubtful.address, size);
        }
        // A compare-and-swap loop starts with a plain read, so a swap counts as a read here.
        if (kind == MIRGEN_WRITE || kind == MIRGEN_ATOMIC) must_follow(byte->reads, "read");
        if (kind == MIRGEN_WRITE || kind == MIRGEN_READ) must_follow(byte->atomics, "updated");
        if (kind == MIRGEN_WRITE) {
            byte->write = access;
        } else {
            remember(kind == MIRGEN_ATOMIC ? byte->atomics : byte->reads, access);
        }
    }
}

inline void check(const volatile void* pointer, size_t size, MirgenAccess kind, void* at) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(pointer);
    // A struct is copied by announcing the write, then the read, and then moving the bytes.
    if (doubtful.size && !(kind == MIRGEN_READ && size == doubtful.size &&
                           uintptr_t(at) - uintptr_t(doubtful.at) < 32)) {
        settle_writes();
    }
    if (current->fiber.height(address) < Fiber::STACK_BYTES || !size) return;
    slice_addresses += address;
    if (--slice_left == 0) {
        const uintptr_t addresses = slice_addresses;
        slice_left = SLICE;
        slice_addresses = 0;
        end_time_slice(addresses, at);
    }
    for (int i = 0; i < request.buffer_count; ++i) {
        const Region& buffer = request.buffers[i];
        if (buffer.holds(address, size) && (buffer.writable || !writes(kind)) && !buffer.in_gap(address, size)) {
            if (buffer.changes || buffer.contested) check_global(buffer, address, size, kind, at);
            return;
        }
    }
    if (kind == MIRGEN_READ_ONLY) kind = MIRGEN_READ;
    if (static_shared.holds(address, size)) {
        return record(histories + (address - static_shared.start), address, size, kind, at);
    }
    if (dynamic_shared.holds(address, size)) {
        return record(histories + MAX_STATIC_SHARED + (address - dynamic_shared.start), address, size, kind, at);
    }
    for (int i = 0; i < segment_count; ++i) {
        if (segments[i].holds(address, size) && (segments[i].writable || kind == MIRGEN_READ)) return;
    }
    refuse(address, size, kind, at);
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
        segments[segment_count] = {"", "", info->dlpi_addr + header->p_vaddr, header->p_memsz,
                                   (header->p_flags & PF_W) != 0};
        found |= segments[segment_count++].holds(reinterpret_cast<uintptr_t>(kernel), 1);
    }
    if (!found) return 0;
    library_base = info->dlpi_addr;
    // The module's number stands in for the address until the loader's lock is released.
    static_shared = {"", "static shared memory", info->dlpi_tls_modid, shared ? shared->p_memsz : 0, true};
    return 1;
}

}  // namespace

size_t map_library(void (*kernel)(void**)) {
    dl_iterate_phdr(visit_library, reinterpret_cast<void*>(kernel));
    if (static_shared.size) {
        const unsigned long module_and_offset[2] = {static_shared.start, 0};
        static_shared.start = reinterpret_cast<uintptr_t>(__tls_get_addr(module_and_offset));
    }
    return static_shared.size;
}

void begin_launch() {
    forget_global_accesses();
    for (Region* buffer = request.buffers; buffer < request.buffers + request.buffer_count; ++buffer) {
        for (int i = 0; i < request.buffer_count; ++i) {
            buffer->changes |= request.buffers[i].writable && meet(*buffer, request.buffers[i]);
        }
        for (int i = 0; i < request.in_flight_count; ++i) buffer->contested |= meet(*buffer, request.in_flight[i]);
    }
}

void begin_block() {
    dynamic_shared = {"", "dynamic shared memory", reinterpret_cast<uintptr_t>(mirgen_dynamic_shared),
                      request.dynamic_shared, true};
    // Whatever a block reads before writing it is NaN, or -1.
    memset(mirgen_dynamic_shared, 0xFF, dynamic_shared.size);
    if (static_shared.size) memset(reinterpret_cast<void*>(static_shared.start), 0xFF, static_shared.size);
    doubtful.size = slice_addresses = 0;
    slice_left = SLICE;
}

void settle_writes() {
    const size_t size = doubtful.size;
    doubtful.size = 0;
    if (size && memcmp(doubtful.before, doubtful.address, size)) {
        race("a write", doubtful.at, "wrote", doubtful.other);
    }
}

void check_access(const void* address, size_t size, MirgenAccess kind, void* at) {
    check(address, size, kind, at);
}

#define CALLER __builtin_return_address(0)

EXPORT void mirgen_access(const volatile void* address, unsigned long size, MirgenAccess kind) {
    check(address, size, kind, CALLER);
}

#define HOOKS(prefix, size)                                                                        \
    EXPORT void prefix##read##size(void* address) { check(address, size, MIRGEN_READ, CALLER); }   \
    EXPORT void prefix##write##size(void* address) { check(address, size, MIRGEN_WRITE, CALLER); }
#define ALL_HOOKS(size) HOOKS(__tsan_, size) HOOKS(__tsan_unaligned_, size)
ALL_HOOKS(1) ALL_HOOKS(2) ALL_HOOKS(4) ALL_HOOKS(8) ALL_HOOKS(16)

EXPORT void __tsan_read_range(void* address, size_t size) { check(address, size, MIRGEN_READ, CALLER); }
EXPORT void __tsan_write_range(void* address, size_t size) { check(address, size, MIRGEN_WRITE, CALLER); }

// The kernel is linked with --wrap, so that copies which the compiler leaves to libc come here.
EXPORT void* __wrap_memmove(void* target, const void* source, size_t size) {
    check(source, size, MIRGEN_READ, CALLER);
    check(target, size, MIRGEN_WRITE, CALLER);
    return memmove(target, source, size);
}
EXPORT void* __wrap_memset(void* target, int byte, size_t size) {
    check(target, size, MIRGEN_WRITE, CALLER);
    return memset(target, byte, size);
}
EXPORT void* __wrap_memcpy(void*, const void*, size_t) __attribute__((alias("__wrap_memmove")));
EXPORT void* __tsan_memcpy(void*, const void*, size_t) __attribute__((alias("__wrap_memmove")));
EXPORT void* __tsan_memmove(void*, const void*, size_t) __attribute__((alias("__wrap_memmove")));
EXPORT void* __tsan_memset(void*, int, size_t) __attribute__((alias("__wrap_memset")));

EXPORT void __tsan_init() {}
EXPORT void __tsan_vptr_update(void*, void*) {}
EXPORT void __tsan_vptr_read(void*) {}
EXPORT void __tsan_func_exit() {}
EXPORT void __tsan_func_entry(void*) {
    // A library's initialisers run on Python's stack, which is outside every fiber's.
    if (current && current->fiber.height(uintptr_t(__builtin_frame_address(0))) < Fiber::STACK_BYTES / 4) {
        fail(CALLER, NOBODY, "the thread's stack overflowed");
    }
}

struct TypeMismatch {
    const char* file;
    uint32_t line, column;
    const void* type;
    unsigned char log_alignment;
};

EXPORT void __ubsan_handle_type_mismatch_v1(const TypeMismatch* data, uintptr_t address) {
    const Region& region = nearest(address);
    const size_t alignment = size_t(1) << data->log_alignment;
    if (address % alignment == 0) {
        fail(CALLER, NOBODY, "an access past the end of an array, through a pointer to it");
    }
    fail(CALLER, NOBODY,
         "a misaligned access at byte %lld of %s: it needs a multiple of %zu bytes, and its address "
         "is %zu past one", static_cast<long long>(address - region.start), region.name, alignment,
         address % alignment);
}

struct OutOfBounds {
    const char* file;
    uint32_t line, column;
    const struct { uint16_t kind, info; char name[1]; } *array, *index;
};

EXPORT void __ubsan_handle_out_of_bounds(const OutOfBounds* data, uintptr_t index) {
    const bool is_int = data->index->info == (5 << 1 | 1);
    fail(CALLER, NOBODY, "the index %lld is outside an array of type %s",
         is_int ? static_cast<int>(index) : static_cast<long long>(index), data->array->name);
}

EXPORT void __ubsan_handle_divrem_overflow(void*, uintptr_t, uintptr_t) {
    fail(CALLER, NOBODY, "an integer division by zero");
}
