// The kernel, without libc. Safe anywhere, also inside malloc and signal handlers. Any call may be denied
// (sandbox.h). share/protocol/library_calls.c lists the calls made here: keep it in step.
#pragma once

#include "guest.h"
#include "machine.h"
#include "preload/sandbox.h"
#include "share/util/compiler.h"

#include <poll.h>
#include <sys/mman.h>

#define SYSCALL_PADDED(name, a, b, c, d, e, f, ...) \
    sandbox_call(name, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define SYSCALL(name, ...) SYSCALL_PADDED(SYS_##name, ##__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

enum page_state { PAGE_UNREADABLE, PAGE_READABLE, PAGE_UNKNOWN };

// Unlike mincore this respects PROT_NONE.
enum page_state page_probe(uintptr_t address);

// Where the kernel cannot be asked, this ends the recording, since a guess would make stacks wrong.
bool page_is_readable(uintptr_t address);

// Waits about that long, or until `event` comes, unless that is NULL.
void system_wait(struct pollfd *event, unsigned ms);

// For measuring waits only.
uint64_t system_now_us(void);

// The calling thread's id.
int32_t system_thread_id(void);
