// Asynchronous copies into shared memory. A copy spoils its target when it starts and fills it only
// when it is waited for, so a missing wait shows as NaN or as a race.
#include <cstring>
#include <deque>

#include "state.h"

namespace {

constexpr size_t BYTES = 16;

struct Copy {
    void* target;
    char bytes[BYTES];
    unsigned long group;
    void* at;
};

std::deque<Copy> pending[MAX_THREADS];
unsigned long open_group[MAX_THREADS];

}  // namespace

void forget_copies(int thread) { pending[thread].clear(); }

EXPORT void mirgen_copy_async(void* target, const void* source) {
    Copy copy = {target, {}, open_group[current->index], __builtin_return_address(0)};
    if ((reinterpret_cast<uintptr_t>(target) | reinterpret_cast<uintptr_t>(source)) % BYTES) {
        fail(copy.at, NOBODY, "a misaligned access: copy_async needs multiples of 16 bytes");
    }
    if (source) {
        check_access(source, BYTES, MIRGEN_READ, copy.at);
        memcpy(copy.bytes, source, BYTES);
    }
    check_access(target, BYTES, MIRGEN_WRITE, copy.at);
    memset(target, 0xFF, BYTES);
    pending[current->index].push_back(copy);
}

EXPORT void mirgen_commit_copies() { ++open_group[current->index]; }

EXPORT void mirgen_wait_for_copies(unsigned still_pending) {
    std::deque<Copy>& copies = pending[current->index];
    while (!copies.empty() && copies.front().group + still_pending < open_group[current->index]) {
        check_access(copies.front().target, BYTES, MIRGEN_WRITE, copies.front().at);
        memcpy(copies.front().target, copies.front().bytes, BYTES);
        copies.pop_front();
    }
}
