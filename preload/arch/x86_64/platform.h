// The operations of the library that depend on the processor: system calls, the thread pointer and the layout
// of a frame.
#pragma once

#include "frames.h"
#include "share/util/compiler.h"

#include <linux/audit.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

#define PLATFORM_AUDIT_ARCH AUDIT_ARCH_X86_64

#define PLATFORM_VDSO_CLOCK "__vdso_clock_gettime"

// Makes the poll system call through `call`. Newer architectures have only ppoll, which takes the timespec.
#define PLATFORM_POLL(call, fds, count, ms, timespec) call(poll, fds, count, ms)

// Newer architectures have only clone, and use a number that is no system call.
enum { PLATFORM_FORK_CALL = SYS_fork };

// These rough figures serve for waiting and timing when the kernel cannot be asked.
enum { PLATFORM_SPINS_PER_MS = 40000, PLATFORM_COUNTS_PER_US = 3000 };

static inline void platform_spin(void)
{
    __asm__ volatile("pause");
}

// Returns a negative errno on failure. libc's wrappers are avoided because they set errno and act on thread
// cancellation.
static inline long platform_syscall(long number, long a, long b, long c, long d, long e, long f)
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

// Calls a function on another stack, whose top is aligned to 16 bytes.
static inline void platform_call_on_stack(void (*function)(void *), void *argument, void *top)
{
    __asm__ volatile("mov %%rsp, %%rbx; mov %2, %%rsp; call *%1; mov %%rbx, %%rsp"
                     : "+D"(argument), "+S"(function), "+d"(top)
                     :
                     : "rax", "rbx", "rcx", "r8", "r9", "r10", "r11", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4",
                       "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14",
                       "xmm15", "cc", "memory");
}

static inline uintptr_t platform_thread_pointer(void)
{
    uintptr_t pointer;
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
}

// The address of libc's thread descriptor, which pthread_self returns.
static inline uintptr_t platform_thread_descriptor(void)
{
    return platform_thread_pointer();
}

// Reads a field of the calling thread's descriptor.
ALWAYS_INLINE int32_t platform_descriptor_field(uintptr_t offset)
{
    int32_t value;
    __asm__ volatile("mov %%fs:%a1, %0" : "=r"(value) : "ir"(offset));
    return value;
}

// Where glibc's descriptor holds the thread id, which has not changed since before 2.17, and the
// descriptor's smallest size in any version.
enum { PLATFORM_GLIBC_THREAD_ID_AT = 0x2d0, PLATFORM_GLIBC_DESCRIPTOR_SIZE = 2304 };

// Whether an address this far below the descriptor lies in static thread-local storage of this size.
static inline bool platform_is_static_tls(size_t distance_below, size_t size)
{
    return distance_below && distance_below <= size;
}

// Which word of libc's jmp_buf holds the address at which longjmp resumes.
enum { PLATFORM_JMP_BUF_IP = 7 };

// Gives the registers of the current function's caller.
#define CALLER_REGISTERS() platform_registers_above(__builtin_frame_address(0))

enum { PLATFORM_FRAME_BP, PLATFORM_FRAME_IP };

static inline struct registers platform_registers_above(const uintptr_t *frame)
{
    return (struct registers){
        .ip = frame[PLATFORM_FRAME_IP], .sp = (uintptr_t)(frame + 2), .bp = frame[PLATFORM_FRAME_BP]};
}

static inline uintptr_t platform_context_return_address(const ucontext_t *context)
{
    return *(const uintptr_t *)context->uc_mcontext.gregs[REG_RSP];
}

// Whether this prctl makes machine_counter raise a signal in the calling thread.
static inline bool platform_prctl_disables_counter(int option, uintptr_t argument)
{
    return option == PR_SET_TSC && (int)argument == PR_TSC_SIGSEGV;
}
