// The kernel, without libc. Safe anywhere, also inside malloc and signal handlers.
// attach/seccomp.c lists the calls made here: keep it in step.
#pragma once

#include "guest.h"
#include "machine.h"
#include "share/util/compiler.h"

#include <errno.h>
#include <stdbool.h>
#include <sys/mman.h>

#define SYSCALL_PADDED(name, a, b, c, d, e, f, ...) \
    guest_syscall(name, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define SYSCALL(name, ...) SYSCALL_PADDED(SYS_##name, ##__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

static inline void *mapping_or_null(long result)
{
    return result < 0 ? NULL : (void *)result;
}

static inline void *map_private(size_t size)
{
    return mapping_or_null(
        SYSCALL(mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

static inline void unmap(void *start, size_t size)
{
    if (start)
        SYSCALL(munmap, start, size);
}

// The kernel copies the new signal mask in before it rejects the operation, so the error tells
// whether the page can be read. Unlike mincore this respects PROT_NONE, and every sandbox allows it.
static inline bool page_is_readable(uintptr_t address)
{
    enum { NO_SUCH_OPERATION = -1, KERNEL_SIGSET_SIZE = 8 };
    uintptr_t page = ROUND_DOWN(address, MACHINE_PAGE_SIZE);
    return page && SYSCALL(rt_sigprocmask, NO_SUCH_OPERATION, page, 0, KERNEL_SIGSET_SIZE) == -EINVAL;
}
