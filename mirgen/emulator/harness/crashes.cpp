// The last resort. The checks cannot see where one local variable ends and the next begins, so a
// kernel can still wreck its own stack. Its crash then ends the launch, and not the process.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

#include "state.h"

namespace {

constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL};

struct sigaction previous[3];
sigjmp_buf way_back;
pthread_t runner;
char signal_stack[1 << 16];

void restore_handlers() {
    for (int i = 0; i < 3; ++i) sigaction(SIGNALS[i], &previous[i], nullptr);
}

void on_crash(int) {
    if (pthread_equal(pthread_self(), runner)) siglongjmp(way_back, 1);
    // Another thread's crash is not ours. It happens again, under the handlers that were there.
    restore_handlers();
}

}  // namespace

bool survives(void (*work)()) {
    stack_t own = {signal_stack, 0, sizeof signal_stack}, previous_stack;
    struct sigaction action = {};
    action.sa_handler = on_crash;
    action.sa_flags = SA_ONSTACK;
    runner = pthread_self();
    sigaltstack(&own, &previous_stack);
    for (int i = 0; i < 3; ++i) sigaction(SIGNALS[i], &action, &previous[i]);
    volatile bool survived = false;
    if (!sigsetjmp(way_back, 1)) {
        work();
        survived = true;
    }
    restore_handlers();
    sigaltstack(&previous_stack, nullptr);
    return survived;
}

EXPORT void __wrap___stack_chk_fail() {
    fail(__builtin_return_address(0), NOBODY, "a write past the end of a local array of this function");
}
