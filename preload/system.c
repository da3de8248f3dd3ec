#include "preload/system.h"

#include "preload/gate.h"

#include <linux/futex.h>

enum page_state page_probe(uintptr_t address)
{
    enum { NO_SUCH_OPERATION = -1, KERNEL_SIGSET_SIZE = 8, UNLIKELY_WORD = 0x5bd1e995 };
    uintptr_t page = ROUND_DOWN(address, MACHINE_PAGE_SIZE);
    // The kernel copies the new signal mask in before it rejects the operation.
    long result = page ? SYSCALL(rt_sigprocmask, NO_SUCH_OPERATION, page, 0, KERNEL_SIGSET_SIZE) : -EFAULT;
    if (result == -EINVAL)
        return PAGE_READABLE;
    // A wait on a futex starts by reading its word.
    if (result != -EFAULT)
        result = SYSCALL(futex, page, FUTEX_WAIT_PRIVATE, UNLIKELY_WORD, &(struct timespec){0});
    if (result == -EFAULT)
        return PAGE_UNREADABLE;
    return result == -EAGAIN || result == -ETIMEDOUT || result == -EINTR ? PAGE_READABLE : PAGE_UNKNOWN;
}

bool page_is_readable(uintptr_t address)
{
    enum page_state state = page_probe(address);
    if (state == PAGE_UNKNOWN)
        gate_fail_from_outside(WIRE_PROBING_FORBIDDEN);
    return state == PAGE_READABLE;
}

static bool wait_in_kernel(struct pollfd *event, unsigned ms)
{
    const struct timespec duration = {ms / 1000, ms % 1000 * 1000000L};
    const uint32_t never_woken = 0;
    // The kernel makes this call for a thread that was stopped in a timed wait.
    return sandbox_allows(SYS_restart_syscall, 0) &&
           (SYSCALL(poll, event, event != NULL, ms) != SANDBOX_DENIED ||
            SYSCALL(futex, &never_woken, FUTEX_WAIT_PRIVATE, 0, &duration) != SANDBOX_DENIED);
}

void system_wait(struct pollfd *event, unsigned ms)
{
    unsigned hold = sandbox_hold();
    bool has_waited = wait_in_kernel(event, ms);
    sandbox_let_go(hold);
    for (unsigned spins = 0; !has_waited && spins < ms * GUEST_SPINS_PER_MS; spins++)
        guest_spin();
}

uint64_t system_now_us(void)
{
    unsigned hold = sandbox_hold();
    // libc makes the call where the vDSO cannot answer.
    uint64_t now = sandbox_allows(SYS_clock_gettime, CLOCK_MONOTONIC)
                       ? (wire_now(WIRE_CLOCK_MONOTONIC) >> WIRE_KIND_BITS) / 1000
                       : machine_counter() / GUEST_COUNTS_PER_US;
    sandbox_let_go(hold);
    return now;
}

int32_t system_thread_id(void)
{
    long id = SYSCALL(gettid);
    if (id > 0)
        return (int32_t)id;
    return guest_thread_id() ? guest_thread_id() : gate.pid;
}
