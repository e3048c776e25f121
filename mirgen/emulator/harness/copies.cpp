// Asynchronous copies into shared memory. A copy spoils its target when it starts and fills it only
// when it is waited for, so a missing wait shows as NaN or as a race.
#include "state.h"

namespace {

// More than fit into shared memory. The card, too, lets a copy land before it is waited for.
constexpr size_t MAX_PENDING = 1 << 17;

// The card lets its engines read such bytes with no fence, and NVIDIA's own kernels count on it.
void check_target(void* target, unsigned size, void* at) {
    current->lands_copies = true;
    check_access(target, size, MIRGEN_WRITE, at);
    current->lands_copies = false;
}

void start_copy(void* target, const void* source, unsigned size, unsigned valid, void* at) {
    Copy copy = {target, at, {}, size, current->copy_group};
    if ((uintptr_t(target) | (valid ? uintptr_t(source) : 0)) % size) {
        fail(at, NOBODY, "a misaligned access: copy_async needs multiples of %u bytes", size);
    }
    if (valid > size) fail(at, NOBODY, "an asynchronous copy of %u bytes is told to read %u", size, valid);
    if (valid) {
        check_access(source, valid, MIRGEN_READ, at);
        memcpy(copy.bytes, source, valid);
    }
    check_target(target, size, at);
    memset(target, 0xFF, size);
    current->copies.push_back(copy);
    if (current->copies.size() == MAX_PENDING) finish_copies(MAX_PENDING / 2);
}

}  // namespace

void finish_copies(size_t count) {
    std::vector<Copy>& copies = current->copies;
    for (size_t i = 0; i < count; ++i) {
        check_target(copies[i].target, copies[i].size, copies[i].at);
        memcpy(copies[i].target, copies[i].bytes, copies[i].size);
    }
    copies.erase(copies.begin(), copies.begin() + count);
}

EXPORT void mirgen_copy_bytes_async(void* target, const void* source, unsigned size, unsigned valid) {
    start_copy(target, source, size, valid, CALLER);
}

EXPORT void mirgen_copy_async(void* target, const void* source) { start_copy(target, source, 16, source ? 16 : 0, CALLER); }

EXPORT void mirgen_commit_copies() { ++current->copy_group; }

EXPORT void mirgen_wait_for_copies(unsigned still_pending) {
    size_t count = 0;
    for (const Copy& copy : current->copies) count += current->copy_group - copy.group > still_pending;
    finish_copies(count);
}
