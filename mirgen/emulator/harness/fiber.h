// A stack that a CUDA thread runs on. x86-64 switches stacks in a few instructions. Everything else
// uses ucontext, which makes a system call at each switch.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

#if defined(__x86_64__) && !defined(MIRGEN_PORTABLE_FIBERS)
#define MIRGEN_FAST_FIBERS
#else
#include <ucontext.h>
#endif

class Fiber {
public:
    // CUDA allows a thread 512 KiB. Pages that are never touched cost nothing.
    static constexpr size_t STACK_BYTES = 768 * 1024;

    // Makes the next switch to this fiber run `entry`, which must never return.
    bool reset(void (*entry)(), int index) {
        if (!stack_) {
            void* memory = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
            if (memory == MAP_FAILED) return false;
            stack_ = static_cast<char*>(memory);
        }
        // Staggered tops keep the stacks out of each other's cache sets.
        const size_t size = STACK_BYTES - index % 61 * 576;
#ifdef MIRGEN_FAST_FIBERS
        void** top = reinterpret_cast<void**>(stack_ + size);
        top[-1] = nullptr;  // The return address of `entry`, which ends a backtrace.
        top[-2] = reinterpret_cast<void*>(entry);
        pointer_ = top - 8;
#else
        getcontext(&context_);
        context_.uc_stack.ss_sp = stack_;
        context_.uc_stack.ss_size = size;
        context_.uc_link = nullptr;
        makecontext(&context_, entry, 0);
#endif
        return true;
    }

    void switch_to(Fiber& next) {
#ifdef MIRGEN_FAST_FIBERS
        swap_stacks(&pointer_, next.pointer_);
#else
        swapcontext(&context_, &next.context_);
#endif
    }

    // How far above the bottom of the stack an address is.
    uintptr_t height(uintptr_t address) const { return address - reinterpret_cast<uintptr_t>(stack_); }

private:
    char* stack_ = nullptr;
#ifdef MIRGEN_FAST_FIBERS
    void* pointer_ = nullptr;
    static void swap_stacks(void** save, void* load) asm("mirgen_swap_stacks");
#else
    ucontext_t context_;
#endif
};
