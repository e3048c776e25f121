// Handlers that are there only while a kernel runs. A clock's tick hands control to Python from any
// loop, so that Ctrl-C works, and a crash ends the launch and not the process.
#include <fenv.h>
#include <link.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>

#include "state.h"

namespace {

// Nothing else uses this signal much, and by default it is ignored.
constexpr int TICK = SIGURG;
constexpr long TICK_NANOSECONDS = 20'000'000;
constexpr int SIGNALS[] = {TICK, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT};
constexpr int HANDLERS = sizeof SIGNALS / sizeof *SIGNALS;

struct sigaction previous[HANDLERS];
volatile int installed;
sigjmp_buf way_back;
pthread_t runner;
char signal_stack[1 << 16];

// A loop may spend nearly all its time in libm, which holds no lock, and so can be left at any point.
const Region LIBM = [] {
    Region code = {};
    dl_iterate_phdr([](dl_phdr_info* info, size_t, void* found) {
        for (int i = 0; i < info->dlpi_phnum && strstr(info->dlpi_name, "/libm.so"); ++i) {
            const ElfW(Phdr)& header = info->dlpi_phdr[i];
            if (header.p_flags & PF_X) *static_cast<Region*>(found) = {"", "", info->dlpi_addr + header.p_vaddr, header.p_memsz};
        }
        return 0;
    }, &code);
    return code;
}();

struct Place {
    uintptr_t instruction, caller;  // The caller is right only on entry to a function.
};

Place place_of(void* context) {
    const mcontext_t& registers = static_cast<ucontext_t*>(context)->uc_mcontext;
#if defined(__x86_64__)
    const uintptr_t stack = registers.gregs[REG_RSP];
    const bool readable = current->fiber.height(stack) - Fiber::STACK_BYTES / 8 < Fiber::STACK_BYTES * 7 / 8;
    return {uintptr_t(registers.gregs[REG_RIP]), readable ? *reinterpret_cast<const uintptr_t*>(stack) : 0};
#else
    return {registers.pc, registers.regs[30]};
#endif
}

// It runs on the thread's own stack, so the thread can be left in it, and later go on as if nothing had happened.
void on_tick(int, siginfo_t* info, void* context) {
    if (info->si_code != SI_TIMER || !pthread_equal(pthread_self(), runner)) return;
    host_due = true;
    // Code of the harness or of libc may hold a lock, and soon gets to a better place.
    const uintptr_t instruction = place_of(context).instruction;
    if (LIBM.holds(instruction, 1)) return let_host_run();
    if (!in_library(instruction)) return;
    *info = {};  // It lies among the registers, and has the number of the timer.
    if (repeats_itself(context)) {
        current->waits_at = reinterpret_cast<void*>(instruction + 1);
        fail_in(*current, NOBODY,
                "a loop never ends. It is an endless wait that reads no memory: a flag that another thread sets must be volatile");
    }
    let_host_run(reinterpret_cast<void*>(instruction + 1));
}

void on_crash(int number, siginfo_t* info, void* context) {
    if (!pthread_equal(pthread_self(), runner)) {
        // Another thread's crash is not ours. It happens again, under the handlers that were there.
        drop_handlers();
        if (info->si_code <= 0) raise(number);
        return;
    }
    const Place place = place_of(context);
    const uintptr_t address = uintptr_t(info->si_addr);
    const char* text = "the thread crashed, most likely after a write past the end of a local array";
    uintptr_t at = in_library(place.instruction) ? place.instruction + 1 : 0;
    if (number == SIGFPE) {
        text = "an integer division overflows: the lowest value is divided by -1";
        outcome->deferred = true;
    } else if (number == SIGABRT) {
        text = "the kernel aborted, or the emulator ran out of memory";
    } else if (number != SIGSEGV && number != SIGBUS && at) {
        text = "the kernel trapped";
    } else if (address == place.instruction && in_library(place.caller)) {
        text = "a call through a null or invalid function pointer";
        at = place.caller;
    } else if (current->fiber.height(address) < Fiber::STACK_BYTES) {
        text = "the thread's stack overflowed";
    }
    snprintf(outcome->text, sizeof outcome->text, "%s", text);
    outcome->block = block ? block->index : 0;
    outcome->thread = current->index;
    outcome->other_thread = -1;
    outcome->frames[0] = at ? at - library_base : 0;
    siglongjmp(way_back, 1);
}

}  // namespace

void drop_handlers() {
    while (installed) {
        sigaction(SIGNALS[installed - 1], &previous[installed - 1], nullptr);
        installed = installed - 1;
    }
}

void guarded(void (*work)()) {
    // Python may have been told to flush subnormals.
    fenv_t floats;
    fegetenv(&floats);
    fesetenv(FE_DFL_ENV);

    runner = pthread_self();
    stack_t own = {signal_stack, 0, sizeof signal_stack}, previous_stack;
    sigaltstack(&own, &previous_stack);
    sigset_t wanted, previous_mask;
    sigemptyset(&wanted);
    for (const int number : SIGNALS) {
        struct sigaction action = {};
        action.sa_sigaction = number == TICK ? on_tick : on_crash;
        action.sa_flags = SA_SIGINFO | (number == TICK ? SA_NODEFER | SA_RESTART : SA_ONSTACK);
        sigaction(number, &action, &previous[installed]);
        installed = installed + 1;
        sigaddset(&wanted, number);
    }
    pthread_sigmask(SIG_UNBLOCK, &wanted, &previous_mask);

    // The clock is this thread's own, so between two ticks it has really run.
    sigevent event = {};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = TICK;
    event._sigev_un._tid = syscall(SYS_gettid);
    timer_t timer;
    const itimerspec period = {{0, TICK_NANOSECONDS}, {0, TICK_NANOSECONDS}};
    host_due = false;
    if (timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer)) {
        snprintf(outcome->text, sizeof outcome->text, "the system gives the emulator no timer");
        outcome->other_thread = -1;
    } else {
        timer_settime(timer, 0, &period, nullptr);
        if (!sigsetjmp(way_back, 0)) work();
        timer_delete(timer);
    }

    pthread_sigmask(SIG_SETMASK, &previous_mask, nullptr);
    drop_handlers();
    sigaltstack(&previous_stack, nullptr);
    fesetenv(&floats);
}
