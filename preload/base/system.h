// Makes system calls without libc. Safe anywhere, including inside malloc and signal handlers. Any call may
// be denied (see sandbox.h). Every call that the library makes must be listed in
// share/protocol/library_calls.c.
#pragma once

#include "machine.h"
#include "platform.h"
#include "preload/base/sandbox.h"
#include "share/util/compiler.h"

#include <poll.h>
#include <sys/mman.h>
#include <time.h>

#define SYSCALL_PADDED(name, a, b, c, d, e, f, ...) \
    sandbox_call(name, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define SYSCALL(name, ...) SYSCALL_PADDED(SYS_##name, ##__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

// The library's constructor sets this before it does anything else.
extern size_t page_size __attribute__((visibility("hidden")));

// The constructor sets this to the vDSO's function, if there is one. Before glibc 2.31, libc's own crashes
// until libc's constructor has run, and the library starts before that.
typedef int clock_function(clockid_t clock, struct timespec *time);
extern clock_function *system_clock __attribute__((visibility("hidden")));

static inline uintptr_t page_round_down(uintptr_t address)
{
    return address & -page_size;
}

static inline uintptr_t page_round_up(uintptr_t address)
{
    return page_round_down(address + page_size - 1);
}

// Waits for about `ms`, or until `event` occurs. `event` may be NULL.
void system_wait(struct pollfd *event, unsigned ms);

// Waits until the condition is false, or for about `timeout_ms`.
#define WAIT_WHILE(condition, timeout_ms) \
    for (int waited_ms = 0; (condition) && waited_ms < (timeout_ms); waited_ms++) \
    system_wait(NULL, 1)

// Returns a time that is good only for measuring waits.
uint64_t system_now_us(void);

// A vfork child shares its parent's memory, and so sees its recording. Returns false if getpid is denied.
bool system_is_in_vfork_child(void);
