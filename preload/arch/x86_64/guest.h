// What the library needs of the processor: system calls, the thread pointer, and calls that it has diverted.
#pragma once

#include "frames.h"

#include <linux/audit.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <ucontext.h>

#define GUEST_AUDIT_ARCH AUDIT_ARCH_X86_64

// Roughly, for waiting and timing where the kernel cannot be asked.
enum { GUEST_SPINS_PER_MS = 40000, GUEST_COUNTS_PER_US = 3000 };

static inline void guest_spin(void)
{
    __asm__ volatile("pause");
}

// Returns a negative errno on failure. libc's wrappers would set errno and act on cancellation.
static inline long guest_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    register long r10 __asm__("r10") = d;
    register long r8 __asm__("r8") = e;
    register long r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

// glibc puts a thread's descriptor at the top of its stack, the main thread's excepted.
static inline uintptr_t guest_thread_pointer(void)
{
    uintptr_t pointer;
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
}

// The id that glibc keeps in the descriptor. Its place has not changed since before 2.17. A vfork child has
// its parent's, and before 2.34 the main thread has 0 unless libpthread is loaded.
static inline int32_t guest_thread_id(void)
{
    int32_t id;
    __asm__ volatile("mov %%fs:0x2d0, %0" : "=r"(id));
    return id;
}

// The descriptor takes at least this much of what the loader counts as static thread-local storage. The
// rest lies below the thread pointer.
enum { GUEST_DESCRIPTOR_SIZE = 2304 };

// The registers of the calling function's caller.
#define CALLER_REGISTERS() guest_registers_above(__builtin_frame_address(0))

enum { GUEST_FRAME_BP, GUEST_FRAME_IP };

static inline struct registers guest_registers_above(const uintptr_t *frame)
{
    return (struct registers){
        .ip = frame[GUEST_FRAME_IP], .sp = (uintptr_t)(frame + 2), .bp = frame[GUEST_FRAME_BP]};
}

static inline uintptr_t guest_context_return_address(const ucontext_t *context)
{
    return *(const uintptr_t *)context->uc_mcontext.gregs[REG_RSP];
}

// Call a hook and keep every register but the result. See hook_call in share/elf/thunk.h.
void guest_guard_with_result(void);
void guest_guard_without_result(void);

enum { CALL_REGISTER_ARGUMENTS = 6, CALL_STACK_WORDS = 16 };

// A call that a thunk has diverted through guest_guard_any. preload/call.h says how to use it.
struct call {
    _Alignas(16) uint8_t vector_registers[16][16];
    uintptr_t result, other_registers[8];
    const uintptr_t arguments[CALL_REGISTER_ARGUMENTS]; // the integers and pointers among them
    uintptr_t is_answered;
    const uint64_t datum; // what memattach chose for this function
    const uintptr_t original;
    const uintptr_t *const stack_arguments;
};

void guest_guard_any(void);
void guest_call_original(struct call *call, size_t stack_words);

static inline void guest_restore_arguments(struct call *call)
{
    for (size_t i = 0; i < CALL_REGISTER_ARGUMENTS; i++)
        call->other_registers[i] = call->arguments[i];
}

static inline uintptr_t call_return_address(const struct call *call)
{
    return call->stack_arguments[-1];
}
