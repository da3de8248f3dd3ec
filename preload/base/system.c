#include "preload/base/system.h"

#include "preload/base/recording.h"

#include <linux/futex.h>

size_t page_size;
clock_function *system_clock;

static bool wait_in_kernel(struct pollfd *event, unsigned ms)
{
    const struct timespec duration = {ms / 1000, ms % 1000 * 1000000L};
    const uint32_t never_woken = 0;
    // The kernel makes restart_syscall for a thread that was stopped in a timed wait.
    return sandbox_allows(SYS_restart_syscall, 0) &&
           (PLATFORM_POLL(SYSCALL, event, event != NULL, ms, &duration) != SANDBOX_DENIED ||
            SYSCALL(futex, &never_woken, FUTEX_WAIT_PRIVATE, 0, &duration) != SANDBOX_DENIED);
}

void system_wait(struct pollfd *event, unsigned ms)
{
    unsigned epoch = sandbox_read_lock();
    bool has_waited = wait_in_kernel(event, ms);
    sandbox_read_unlock(epoch);
    for (unsigned spins = 0; !has_waited && spins < ms * PLATFORM_SPINS_PER_MS; spins++)
        platform_spin();
}

uint64_t wire_monotonic_ns(void)
{
    struct timespec now = {0};
    if (system_clock)
        system_clock(CLOCK_MONOTONIC, &now);
    else
        SYSCALL(clock_gettime, CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t system_now_us(void)
{
    unsigned epoch = sandbox_read_lock();
    // The vDSO makes this system call if it cannot answer.
    uint64_t now = sandbox_allows(SYS_clock_gettime, CLOCK_MONOTONIC)
                       ? wire_monotonic_ns() / 1000
                       : machine_counter() / PLATFORM_COUNTS_PER_US;
    sandbox_read_unlock(epoch);
    return now;
}

bool system_is_in_vfork_child(void)
{
    long pid = recording.pid ? SYSCALL(getpid) : 0;
    return pid > 0 && pid != recording.pid;
}
