// A stack that a CUDA thread runs on. x86-64 switches stacks in a few instructions. Everything else
// uses ucontext, which makes a system call at each switch.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>

#if defined(__x86_64__) && !defined(MIRGEN_PORTABLE_FIBERS)
#define MIRGEN_FAST_FIBERS
asm(R"(
    .pushsection .text
mirgen_swap_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
    .popsection
)");
#else
#include <ucontext.h>
#endif

class Fiber {
public:
    // CUDA allows a thread 512 KiB. Pages that are never touched cost nothing.
    static constexpr size_t STACK_BYTES = 768 * 1024;

    // A guard page stops a frame that is larger than the stack. The system allows only so many.
    bool allocate(bool guarded) {
        if (stack_) return true;
        void* memory = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
        if (memory == MAP_FAILED) return false;
        if (guarded) mprotect(memory, getpagesize(), PROT_NONE);
        stack_ = reinterpret_cast<uintptr_t>(memory);
        size_ = STACK_BYTES;
        return true;
    }

    void release() {
        if (stack_) munmap(reinterpret_cast<void*>(stack_), STACK_BYTES);
        stack_ = 0;
    }

    // Makes the next switch to this fiber run `entry`, which must never return.
    void reset(void (*entry)(), int index) {
        // Staggered tops keep the stacks out of each other's cache sets.
        size_ = STACK_BYTES - index % 61 * 576;
#ifdef MIRGEN_FAST_FIBERS
        void** top = reinterpret_cast<void**>(stack_ + size_);
        top[-1] = nullptr;  // The return address of `entry`, which ends a backtrace.
        top[-2] = reinterpret_cast<void*>(entry);
        pointer_ = top - 8;
#else
        getcontext(&context_);
        context_.uc_stack.ss_sp = reinterpret_cast<void*>(stack_);
        context_.uc_stack.ss_size = size_;
        context_.uc_link = nullptr;
        makecontext(&context_, entry, 0);
#endif
    }

    void switch_to(Fiber& next) {
#ifdef MIRGEN_FAST_FIBERS
        swap_stacks(&pointer_, next.pointer_);
#else
        swapcontext(&context_, &next.context_);
#endif
    }

    // How far above the bottom of the stack an address is. A fiber with no stack holds every address.
    uintptr_t height(uintptr_t address) const { return address - stack_; }
    bool holds(uintptr_t address, size_t bytes) const { return height(address) < size_ && bytes <= size_ - height(address); }
    const char* top() const { return reinterpret_cast<const char*>(stack_ + size_); }

private:
    uintptr_t stack_ = 0;
    size_t size_ = SIZE_MAX;
#ifdef MIRGEN_FAST_FIBERS
    void* pointer_ = nullptr;
    static void swap_stacks(void** save, void* load) asm("mirgen_swap_stacks");
#else
    ucontext_t context_;
#endif
};
