// Runs a grid one block at a time, with a fiber for each thread. A thread runs until it waits at a
// barrier or in a warp operation, so the scheduler sees every wait that can never end.
#include <execinfo.h>

#include <chrono>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "state.h"

#ifdef MIRGEN_FAST_FIBERS
asm(R"(
    .text
mirgen_swap_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
)");
#endif

Request request;
Thread* current;
uint64_t running_block;
Clock order;

namespace {

constexpr int MAX_IDLE_SLICES = 2000;

Thread threads[MAX_THREADS];
Fiber scheduler;
unsigned blockIdx[3], blockDim[3], gridDim[3];
Outcome* fault;
bool allowed_early;  // This block let the next kernel start before it had waited for the last.
int thread_count, idle_slices, votes, barrier_votes;
unsigned live[MAX_THREADS / 32], arrived[MAX_THREADS / 32];

uintptr_t offset(void* address) {
    return address ? reinterpret_cast<uintptr_t>(address) - library_base : 0;
}

void blame(const Thread& thread, void* at, Party other) {
    fault->block = running_block;
    fault->thread = thread.index;
    fault->frames[0] = offset(at);
    fault->other_block = other.block;
    fault->other_thread = other.thread;
    fault->other_frame = offset(other.at);
}

void wait(Waiting waiting, void* at) {
    settle_writes();
    current->waiting = waiting;
    current->waits_at = at;
    current->fiber.switch_to(scheduler);
}

// Ends the warp operation that `thread` is in, if all of its partners have come to it.
bool try_exchange(const Thread& thread) {
    const int warp = thread.index / 32;
    const unsigned partners = thread.mask & live[warp];
    if (partners & ~arrived[warp]) return false;
    Thread* lanes = threads + 32 * warp;
    for (unsigned rest = partners; rest; rest &= rest - 1) {
        const Thread& lane = lanes[__builtin_ctz(rest)];
        if (lane.mask != thread.mask || lane.size != thread.size ||
            (lane.operation != thread.operation && strcmp(lane.operation, thread.operation))) {
            return false;
        }
    }
    const auto copy = [&](void* target, int source) {
        if (partners >> source & 1) {
            memcpy(target, lanes[source].value, thread.size);
        } else {
            memset(target, 0xFF, thread.size);
        }
    };
    const void* gathered = nullptr;
    const uint64_t time = thread.size ? 0 : ++order.now;
    for (unsigned rest = partners; rest; rest &= rest - 1) {
        Thread& lane = lanes[__builtin_ctz(rest)];
        if (time) {
            for (int other = 0; other < 32; ++other) {
                if (!(partners >> other & 1)) continue;
                order.warp_sync[lane.index][other] = time;
                lane.waited |= lanes[other].waited;
            }
        } else if (lane.source >= 0) {
            copy(lane.result, lane.source);
        } else if (gathered) {
            memcpy(lane.result, gathered, 32 * thread.size);
        } else {
            for (int i = 0; i < 32; ++i) copy(static_cast<char*>(lane.result) + i * thread.size, i);
            gathered = lane.result;
        }
        lane.partners = partners;
        lane.waiting = Waiting::no;
    }
    arrived[warp] &= ~partners;
    return true;
}

unsigned exchange(void* at, const char* operation, unsigned mask, const void* value, unsigned size,
                  void* result, int source) {
    Thread& thread = *current;
    const int lane = thread.index % 32;
    if (!(mask >> lane & 1)) {
        fail(at, NOBODY, "lane %d calls %s with the mask 0x%08x, which leaves it out", lane,
             operation, mask);
    }
    thread.operation = operation;
    thread.mask = mask;
    thread.value = value;
    thread.size = size;
    thread.result = result;
    thread.source = source;
    arrived[thread.index / 32] |= 1u << lane;
    settle_writes();
    if (!try_exchange(thread)) wait(Waiting::warp, at);
    return thread.partners;
}

void run_thread() {
    request.kernel(request.arguments);
    const int warp = current->index / 32;
    live[warp] &= ~(1u << current->index % 32);
    // Those that waited for this lane need wait no longer.
    for (int lane = 0; arrived[warp] && lane < 32; ++lane) {
        if (arrived[warp] >> lane & 1) try_exchange(threads[32 * warp + lane]);
    }
    idle_slices = 0;
    wait(Waiting::exited, nullptr);
}

// Runs a warp until none of its lanes can go on. Returns whether one only gave up its time slice.
bool run_warp(int warp) {
    bool ran, sliced = false;
    do {
        ran = false;
        for (int i = 32 * warp; i < 32 * warp + 32 && i < thread_count && !*fault->text; ++i) {
            if (threads[i].waiting != Waiting::no) continue;
            current = &threads[i];
            scheduler.switch_to(current->fiber);
            ran = true;
            sliced |= current->waiting == Waiting::no;
        }
    } while (ran && !sliced && !*fault->text);
    return sliced;
}

void report_wait(const Thread& thread, const Thread& other, const char* text) {
    blame(thread, thread.waits_at, {running_block, other.index, other.waits_at});
    snprintf(fault->text, sizeof fault->text, "%s", text);
}

bool any_waited() {
    for (int i = 0; i < thread_count; ++i) {
        if (threads[i].waited) return true;
    }
    return false;
}

// With no thread able to run, opens the barrier or says why not. Returns whether the block goes on.
bool open_barrier() {
    const Thread* first = nullptr;
    for (int i = 0; i < thread_count; ++i) {
        const Thread& thread = threads[i];
        if (!first && thread.waiting == Waiting::barrier) first = &thread;
        if (thread.waiting != Waiting::warp) continue;
        for (int lane = 0; lane < 32; ++lane) {
            const Thread& other = threads[i / 32 * 32 + lane];
            if ((thread.mask & live[i / 32]) >> lane & 1 &&
                (other.waiting != Waiting::warp || other.mask != thread.mask ||
                 other.size != thread.size || strcmp(other.operation, thread.operation))) {
                char text[200];
                snprintf(text, sizeof text,
                         "divergent warp: %s with the mask 0x%08x waits for a lane that waits "
                         "somewhere else", thread.operation, thread.mask);
                report_wait(thread, other, text);
                return false;
            }
        }
    }
    if (!first) return false;
    for (int i = 0; i < thread_count; ++i) {
        const Thread& other = threads[i];
        if (other.waiting == Waiting::exited) {
            report_wait(*first, other, "divergent barrier: another thread exited without reaching it");
            return false;
        }
        if (other.line != first->line || (other.file != first->file && strcmp(other.file, first->file))) {
            report_wait(*first, other, "divergent barrier: another thread waits at a different one");
            return false;
        }
    }
    const bool waited = any_waited();
    for (int i = 0; i < thread_count; ++i) {
        threads[i].waiting = Waiting::no;
        threads[i].waited = waited;
    }
    order.barrier = ++order.now;
    barrier_votes = votes;
    votes = idle_slices = 0;
    return true;
}

void run_block() {
    const int warps = (thread_count + 31) / 32;
    for (int warp = 0; warp < warps; ++warp) live[warp] = arrived[warp] = 0;
    for (int i = 0; i < thread_count; ++i) {
        Thread& thread = threads[i];
        thread.index = i;
        thread.coordinates[0] = i % blockDim[0];
        thread.coordinates[1] = i / blockDim[0] % blockDim[1];
        thread.coordinates[2] = i / blockDim[0] / blockDim[1];
        thread.waiting = Waiting::no;
        thread.waited = false;
        forget_copies(i);
        live[i / 32] |= 1u << i % 32;
        if (!thread.fiber.reset(run_thread, i)) {
            blame(thread, nullptr, NOBODY);
            snprintf(fault->text, sizeof fault->text, "there is no memory for the thread's stack");
            return;
        }
    }
    votes = idle_slices = 0;
    order.barrier = ++order.now;
    allowed_early = false;
    begin_block();
    for (bool going = true; going;) {
        bool sliced = false;
        for (int warp = 0; warp < warps; ++warp) sliced |= run_warp(warp);
        going = !*fault->text && (sliced || open_barrier());
    }
    fault->held_next |= !allowed_early && any_waited();
}

void run_blocks() {
    const uint64_t blocks = uint64_t(gridDim[0]) * gridDim[1] * gridDim[2];
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
    do {
        blockIdx[0] = running_block % gridDim[0];
        blockIdx[1] = running_block / gridDim[0] % gridDim[1];
        blockIdx[2] = running_block / gridDim[0] / gridDim[1];
        run_block();
    } while (++running_block < blocks && !*fault->text && std::chrono::steady_clock::now() < deadline);
}

}  // namespace

void fail(void* at, Party other, const char* format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(fault->text, sizeof fault->text, format, values);
    va_end(values);
    blame(*current, at, other);
    void* stack[MAX_FRAMES + 8];
    const int depth = backtrace(stack, MAX_FRAMES + 8);
    int first = 0;
    while (first < depth && stack[first] != at) ++first;
    for (int i = 1; i < MAX_FRAMES && first + i < depth; ++i) fault->frames[i] = offset(stack[first + i]);
    current->fiber.switch_to(scheduler);
    __builtin_unreachable();
}

void end_time_slice(uintptr_t addresses, void* at) {
    idle_slices = addresses == current->last_slice ? idle_slices + 1 : 0;
    current->last_slice = addresses;
    if (idle_slices > MAX_IDLE_SLICES) {
        fail(at, NOBODY,
             "a loop never ends. If it waits for another block, that cannot be emulated: blocks "
             "run one after another");
    }
    wait(Waiting::no, at);
}

EXPORT unsigned mirgen_coordinate(int which, int axis) {
    return (which == 0 ? current->coordinates : which == 1 ? blockIdx : which == 2 ? blockDim : gridDim)[axis];
}

EXPORT int mirgen_barrier(const char* file, int line, int vote) {
    current->file = file;
    current->line = line;
    votes += vote != 0;
    wait(Waiting::barrier, __builtin_return_address(0));
    return barrier_votes;
}

EXPORT unsigned mirgen_exchange(
    const char* operation, unsigned mask, const void* value, unsigned size, void* result, int source) {
    return exchange(__builtin_return_address(0), operation, mask, value, size, result, source);
}

EXPORT void mirgen_sync_warp(unsigned mask) {
    exchange(__builtin_return_address(0), "__syncwarp", mask, nullptr, 0, nullptr, 0);
}

EXPORT void mirgen_wait_for_previous_kernel() { current->waited = true; }

EXPORT void mirgen_allow_next_kernel() { allowed_early |= !current->waited; }

EXPORT void mirgen_fail(const char* text) { fail(__builtin_return_address(0), NOBODY, "%s", text); }

EXPORT size_t mirgen_static_shared(void (*kernel)(void**)) { return map_library(kernel); }

// Runs blocks from `block` on, and returns the first that it has not run. It comes back about ten
// times a second, so that Python can handle Ctrl-C. On a fault, `report->text` is not empty.
EXPORT uint64_t mirgen_run(const Request* launch, uint64_t block, Outcome* report) {
    request = *launch;
    fault = report;
    memcpy(gridDim, request.grid, sizeof gridDim);
    memcpy(blockDim, request.block, sizeof blockDim);
    thread_count = blockDim[0] * blockDim[1] * blockDim[2];
    map_library(request.kernel);
    running_block = block;
    if (!block) begin_launch();
    if (!survives(run_blocks)) {
        blame(*current, nullptr, NOBODY);
        snprintf(fault->text, sizeof fault->text,
                 "the thread crashed, most likely after a write past the end of a local array");
    }
    fflush(stdout);
    return running_block;
}
