// What Python and the harness tell each other. Each record has a twin in records.py.
#pragma once

#include <cstddef>
#include <cstdint>

constexpr int MAX_FRAMES = 16, MAX_STEPS = 8;

// Memory that the kernel may touch. A strided buffer has gaps: from its largest stride down, an
// offset is taken modulo `stride`, and must then be inside `span`.
struct Region {
    const char *kernel, *name;  // The kernel is null for the library's own variables.
    uintptr_t start;
    size_t size;
    int writable;
    // The harness works these out: the kernel may write some of it, under any name, and a kernel
    // in flight has some of it.
    int changes, contested;
    int steps;
    size_t stride[MAX_STEPS], span[MAX_STEPS];

    bool holds(uintptr_t address, size_t bytes) const {
        return address - start < size && bytes <= size - (address - start);
    }

    bool in_gap(uintptr_t address, size_t bytes) const {
        size_t offset = address - start;
        for (int i = 0; i < steps; ++i) {
            offset %= stride[i];
            if (offset + bytes > span[i]) return true;
        }
        return false;
    }
};

struct Regions {
    Region* first;
    size_t count;

    Region* begin() const { return first; }
    Region* end() const { return first + count; }
};

// A tensor map. Its bits are the emulator's own, as the card's are hidden. The contiguous axis comes first.
struct Map {
    static constexpr unsigned MAX_RANK = 5, MARK = 0x70614D54;

    uintptr_t address;
    unsigned mark, rank, itemsize, swizzle;
    unsigned box[MAX_RANK], extents[MAX_RANK];
    size_t strides[MAX_RANK];
};

struct Request {
    void (*kernel)(void**);
    void** arguments;
    Regions buffers, shared;
    Regions in_flight;  // The buffers of earlier kernels that may still be running.
    unsigned grid[3], block[3], cluster[3];
    size_t dynamic_shared;
    size_t resident;  // The blocks that can run at once.
    uintptr_t grid_workspace;
    int check_races;
    int translated;    // The kernel comes from PTX.
    int hand_written;  // What the card always lets pass is no fault.
};

struct Outcome {
    char text[512];  // Empty unless there is a fault.
    uint64_t block, other_block;
    int thread, other_thread;  // The other is -1 unless two threads are involved.
    // Return addresses, innermost first, as offsets into the kernel's library. 0 ends the list.
    uintptr_t frames[MAX_FRAMES], other_frame;
    int deferred;         // The fault is none on the card, and the launch has been undone.
    int held_next;        // Some block let the next kernel start only after it had waited for the last.
    int wrote_variables;  // Of the library's own, which outlive the launch.
};
