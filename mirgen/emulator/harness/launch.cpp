// Runs a grid. A cluster, which is mostly one block, runs to its end unless it waits for another, and more
// then start beside it.
// All of it happens on fibers, so that Python can have a turn at any point.
#include <execinfo.h>
#include <pthread.h>

#include <cstdarg>
#include <new>

#include "state.h"

namespace {

// Passes over the resident blocks after which more start, though those still change memory.
constexpr int PATIENCE = 64;

Fiber host, interrupted, *resume_at;
bool running;
Outcome suspected;
// The first is kept between launches, for its stacks.
std::vector<Block*> all_blocks, spare_blocks;
std::vector<Block*> resident;  // The first of each cluster.

void admit(uint64_t cluster) {
    Block* blocks[MAX_CLUSTER];
    for (int rank = 0; rank < cluster_size; ++rank) {
        if (spare_blocks.empty()) {
            all_blocks.push_back(new Block());
            spare_blocks.push_back(all_blocks.back());
        }
        enter(blocks[rank] = spare_blocks.back(), false);
        spare_blocks.pop_back();
        if (block->threads.size() < size_t(thread_count)) block->threads.resize(thread_count);
        place_block(cluster, rank);
        for (int i = 0; i < thread_count; ++i) {
            if (!block->threads[i].fiber.allocate(block == all_blocks[0])) {
                fail_in(block->threads[i], NOBODY, "there is no memory for the thread's stack");
            }
        }
        start_block();
    }
    join_cluster(blocks);
    resident.push_back(blocks[0]);
}

[[noreturn]] void finish() {
    resume_at = nullptr;
    interrupted.switch_to(host);
    __builtin_unreachable();
}

void run_grid() {
    const uint64_t total = uint64_t(request.grid[0]) * request.grid[1] * request.grid[2] / cluster_size;
    const size_t room = request.resident / cluster_size;
    uint64_t started = 0;
    for (int passes = 0; started < total || !resident.empty();) {
        const uint64_t changes_before = changes;
        size_t kept = 0, stuck = 0;
        for (Block* next : resident) {
            if (is_stuck(*next)) {
                ++stuck;
            } else if (take_turns(*next)) {
                spare_blocks.insert(spare_blocks.end(), next->peers, next->peers + cluster_size);
                passes = 0;
                continue;
            }
            resident[kept++] = next;
        }
        resident.resize(kept);
        if (kept && changes != changes_before && ++passes < PATIENCE) continue;
        passes = 0;
        // Doubling their number keeps a barrier of the whole grid from taking a pass for each block.
        while (started < total && resident.size() < LEAST(MOST(2 * kept, 1), room)) admit(started++);
        if (kept && stuck == resident.size()) {
            Block* const* waiting = resident[0]->peers;
            while (!(*waiting)->live_warps) ++waiting;
            enter(*waiting, true);
            report_endless_wait();
        }
    }
    suspected.wrote_variables = outcome->wrote_variables;
    if (*suspected.text) *outcome = suspected;
    finish();
}

void blame(Outcome& fault, const char* text, const Thread& thread, void* at, Party other) {
    snprintf(fault.text, sizeof fault.text, "%s", text);
    fault.block = block->index;
    fault.thread = thread.index;
    fault.frames[0] = at ? uintptr_t(at) - library_base : 0;
    fault.other_block = other.block;
    fault.other_thread = other.thread;
    fault.other_frame = other.at ? uintptr_t(other.at) - library_base : 0;
}

void add_callers(Outcome& fault, void* at) {
    void* stack[MAX_FRAMES + 16];
    const int depth = backtrace(stack, MAX_FRAMES + 16);
    int first = 0;
    while (first < depth && stack[first] != at) ++first;
    for (int i = 1; i < MAX_FRAMES && first + i < depth; ++i) fault.frames[i] = uintptr_t(stack[first + i]) - library_base;
}

// A child has only the thread that forked. Another's launch may be half way through any change, so
// what it has is left behind and not freed.
void forget_launch() {
    if (!running) return;
    running = false;
    resume_at = nullptr;
    drop_handlers();
    forget_global_accesses(false);
    for (auto* list : {&all_blocks, &spare_blocks, &resident}) new (list) std::vector<Block*>();
    for (auto* list : {&shared_regions, &heap}) new (list) std::vector<Region>();
    new (&printed) std::vector<char>();
    current = &outsider;
}

[[maybe_unused]] const int registered = pthread_atfork(nullptr, nullptr, forget_launch);

}  // namespace

void let_host_run(void* at) {
    if (at) blame(*outcome, "", *current, at, NOBODY);
    resume_at = &interrupted;
    interrupted.switch_to(host);
}

void fail_in(Thread& thread, Party other, const char* text) {
    blame(*outcome, text, thread, thread.waits_at, other);
    finish();
}

void fail(void* at, Party other, const char* format, ...) {
    char text[sizeof outcome->text];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    blame(*outcome, text, *current, at, other);
    add_callers(*outcome, at);
    finish();
}

void suspect(void* at, Party other, const char* text) {
    if (*suspected.text) return;
    blame(suspected, text, *current, at, other);
    add_callers(suspected, at);
}

void defer(void* at, const char* text) {
    outcome->deferred = true;
    fail(at, NOBODY, "%s", text);
}

EXPORT int mirgen_static_shared(void (*kernel)(void**)) { return map_library(kernel); }

// Ends the launch, wherever it has got to.
EXPORT void mirgen_end() {
    if (!running) return;
    current = &outsider;
    host_due = false;
    if (outcome->deferred) {
        undo_writes();
        printed.clear();
    }
    flush_printed();
    settle_heap(!resume_at && !*outcome->text);
    forget_global_accesses(true);
    for (Block* each : all_blocks) {
        each->histories.clear();
        each->clocks.clear();
        free(each->seen);
        each->seen = nullptr;
        if (each == all_blocks[0]) continue;
        for (Thread& thread : each->threads) thread.fiber.release();
        delete each;
    }
    all_blocks.resize(!all_blocks.empty());
    resident.clear();
    running = false;
}

EXPORT void mirgen_begin(const Request* launch, Outcome* report) {
    outcome = report;
    // A second Ctrl-C can keep Python from ending the last launch.
    mirgen_end();
    running = true;
    request = *launch;
    thread_count = request.block[0] * request.block[1] * request.block[2];
    warp_count = (thread_count + 31) / 32;
    cluster_size = request.cluster[0] * request.cluster[1] * request.cluster[2];
    block_agents = thread_count + ENGINES;
    agent_count = cluster_size * block_agents;
    block = nullptr;
    pending.size = 0;
    asked_for_grid = false;
    suspected = {};
    spare_blocks = all_blocks;
    forget_progress();
    map_launch();
    resume_at = scheduler.allocate(true) ? &scheduler : nullptr;
    if (resume_at) {
        scheduler.reset(run_grid, 0);
    } else {
        snprintf(outcome->text, sizeof outcome->text, "there is no memory for the emulator's stack");
    }
}

// Goes on for some hundredths of a second, and returns whether there is more to do.
EXPORT int mirgen_resume() {
    if (resume_at) guarded([] { host.switch_to(*resume_at); });
    return resume_at && !*outcome->text;
}
