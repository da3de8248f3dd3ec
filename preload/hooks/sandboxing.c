#include "preload/hooks/sandboxing.h"

#include "preload/events/thread.h"
#include "preload/hooks/rehook.h"
#include "preload/hooks/thread_names.h"

#include <linux/seccomp.h>
#include <sys/prctl.h>

// Waits need a timeout, because a signal handler may have left one of our calls by longjmp.
enum { TIMEOUT_MS = 1000 };

// This counts the threads in which reading the processor's counter raises a signal, even in the vDSO.
static _Atomic uint32_t threads_without_counter;

bool sandboxing_leaves_clock(enum wire_clock clock)
{
    return !threads_without_counter &&
           (clock == WIRE_CLOCK_COUNTER || sandbox_allows(SYS_clock_gettime, CLOCK_MONOTONIC));
}

// The recording ends only if the call succeeds. Meanwhile, hooks in signal handlers are kept out.
static bool give_up_counter(struct call *call, enum wire_failure failure)
{
    struct thread_state *self = thread_self();
    uintptr_t outer = self ? self->busy : 0;
    atomic_fetch_add(&threads_without_counter, 1);
    uint64_t stamp = recording_is_on() ? wire_now(recording.clock) : 0;
    if (self)
        thread_set_busy(self, THIS_FRAME() + BUSY_RECORDING);
    bool has_succeeded = (int)call_original(call) == 0;
    if (has_succeeded)
        recording_fail_from_outside_at(failure, stamp);
    else
        atomic_fetch_sub(&threads_without_counter, 1);
    if (self)
        thread_set_busy(self, outer);
    return has_succeeded;
}

static void enter_strict_mode(struct call *call)
{
    // A thread's first use of the table may need system calls, so it happens before they are forbidden.
    thread_self();
    struct sandbox_filter *filter = sandbox_add(NULL, 0, 0);
    if (!give_up_counter(call, WIRE_ALL_FORBIDDEN))
        sandbox_remove(filter);
}

// Returns PAGE_UNREADABLE for a filter that the kernel will refuse without reading it. libseccomp passes such
// filters to test flags.
static enum page_state probe_filter(const struct sock_fprog *program)
{
    enum page_state state = range_probe(NULL, (uintptr_t)program, sizeof *program);
    if (state != PAGE_READABLE)
        return state;
    if (!program->len || program->len > BPF_MAXINSNS)
        return PAGE_UNREADABLE;
    return range_probe(NULL, (uintptr_t)program->filter, program->len * sizeof *program->filter);
}

// Other threads may have checked a call against the earlier filters, and not have made it yet.
static void await_other_threads(bool must_leave_hooks)
{
    int timeout_ms = TIMEOUT_MS;
    for (unsigned epoch = 0; epoch < 2; epoch++) {
        while (sandbox_has_readers(epoch) && timeout_ms-- > 0)
            system_wait(NULL, 1);
    }
    if (must_leave_hooks)
        thread_await_others(TIMEOUT_MS);
}

static void install_filter(struct call *call, const struct sock_fprog *program, unsigned flags)
{
    enum page_state state = probe_filter(program);
    if (state == PAGE_UNREADABLE)
        return;
    int32_t exempt_pid = system_is_in_vfork_child() ? recording.pid : 0;
    // The thread gets its buffers now, while it can still map them.
    struct recorder *recorder = exempt_pid ? NULL : thread_enter(THIS_FRAME());
    if (recorder)
        thread_leave(recorder);

    struct sandbox_filter *filter = state == PAGE_READABLE
                                        ? sandbox_add(program->filter, program->len, exempt_pid)
                                        : sandbox_add(NULL, 0, 0);
    bool loses_clock = !sandboxing_leaves_clock(recording.clock);
    if (loses_clock)
        recording_fail_from_outside(WIRE_CLOCK_FORBIDDEN);
    if (flags & SECCOMP_FILTER_FLAG_TSYNC)
        await_other_threads(loses_clock);

    // A positive result is a listener's descriptor, or else the id of a thread that could not take the
    // filter.
    int result = (int)call_original(call);
    bool is_installed = result == 0 || (result > 0 && flags & SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // The kernel has read the filter, so it is readable.
    if (is_installed && state == PAGE_UNKNOWN)
        sandbox_add(program->filter, program->len, exempt_pid);
    if (!is_installed || state == PAGE_UNKNOWN)
        sandbox_remove(filter);
}

static void watch_prctl(struct call *call, const uintptr_t *arguments)
{
    int option = (int)arguments[0];
    if (option == PR_SET_SECCOMP && arguments[1] == SECCOMP_MODE_FILTER)
        install_filter(call, (const struct sock_fprog *)arguments[2], 0);
    else if (option == PR_SET_SECCOMP && arguments[1] == SECCOMP_MODE_STRICT)
        enter_strict_mode(call);
    else if (option == PR_SET_NAME)
        thread_names_watch_prctl(call);
    else if (platform_prctl_disables_counter(option, arguments[1]))
        give_up_counter(call, WIRE_CLOCK_FORBIDDEN);
}

static void watch_seccomp(struct call *call, const uintptr_t *arguments)
{
    unsigned operation = (unsigned)arguments[0], flags = (unsigned)arguments[1];
    if (operation == SECCOMP_SET_MODE_FILTER)
        install_filter(call, (const struct sock_fprog *)arguments[2], flags);
    else if (operation == SECCOMP_SET_MODE_STRICT && !flags && !arguments[2])
        enter_strict_mode(call);
}

void hook_prctl(struct call *call)
{
    watch_prctl(call, call->arguments);
}

void hook_syscall(struct call *call)
{
    if ((int)call->arguments[0] == SYS_prctl)
        watch_prctl(call, call->arguments + 1);
    else if ((int)call->arguments[0] == SYS_seccomp)
        watch_seccomp(call, call->arguments + 1);
    else if ((int)call->arguments[0] == SYS_mprotect)
        rehook_after_mprotect(call, call->arguments + 1);
}
