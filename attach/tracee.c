#include "attach/tracee.h"

#include "attach/filters.h"
#include "share/util/proc.h"
#include "share/util/units.h"

#include <errno.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

// The kernel's own codes, which a stopped thread shows as its call's result.
enum { ERESTARTSYS = 512, ERESTARTNOINTR, ERESTARTNOHAND, ERESTART_RESTARTBLOCK = 516 };

enum { SYSCALL_TRAP = SIGTRAP | 0x80, RELEASE_PATIENCE_US = 1000000, SYS_EPOLL_PWAIT2 = 441 };

bool tracee_seize(struct tracee *tracee, pid_t tid)
{
    *tracee = (struct tracee){.tid = tid};
    // Without TRACESYSGOOD, a thread at a system call stop gets SIGTRAP when its tracer dies.
    if (ptrace(PTRACE_SEIZE, tid, NULL, PTRACE_O_TRACESYSGOOD) == 0)
        return true;
    // It may still be ours from before, if it would not stop to be released.
    int cause = errno;
    bool is_ours = cause == EPERM && ptrace(PTRACE_INTERRUPT, tid, NULL, NULL) == 0;
    errno = cause;
    return is_ours;
}

void tracee_interrupt(struct tracee *tracee)
{
    ptrace(PTRACE_INTERRUPT, tracee->tid, NULL, NULL);
}

void tracee_resume(struct tracee *tracee, bool stop_at_syscalls)
{
    ptrace(stop_at_syscalls ? PTRACE_SYSCALL : PTRACE_CONT, tracee->tid, NULL, (long)tracee->signal);
    tracee->in_syscall &= stop_at_syscalls;
    tracee->stop = STOP_NONE;
    tracee->signal = 0;
}

static bool set_options(struct tracee *tracee, long options)
{
    return ptrace(PTRACE_SETOPTIONS, tracee->tid, NULL, PTRACE_O_TRACESYSGOOD | options) == 0;
}

bool tracee_catch_clones(struct tracee *tracee, bool catches)
{
    return set_options(tracee, catches ? PTRACE_O_TRACECLONE : 0);
}

pid_t tracee_clone_id(const struct tracee *tracee)
{
    unsigned long id = 0;
    ptrace(PTRACE_GETEVENTMSG, tracee->tid, NULL, &id);
    return (pid_t)id;
}

bool tracee_die_with_us(struct tracee *tracee)
{
    return set_options(tracee, PTRACE_O_EXITKILL);
}

// These fail with EINTR after any stop, though no handler ran. With ERESTARTNOHAND in its place
// the call starts again, unless a handler does run.
static void hide_interruption(struct tracee *tracee)
{
    static const long calls[] = {
        SYS_epoll_wait, SYS_epoll_pwait, SYS_EPOLL_PWAIT2, SYS_rt_sigtimedwait,
        SYS_semop,      SYS_semtimedop,  SYS_io_getevents, SYS_io_uring_enter,
        SYS_read,       SYS_readv,       SYS_recvfrom,     SYS_recvmsg,
        SYS_recvmmsg,   SYS_accept,      SYS_accept4,      SYS_connect,
        SYS_write,      SYS_writev,      SYS_sendto,       SYS_sendmsg,
        SYS_sendmmsg,   SYS_sendfile,    SYS_splice,
    };
    struct cpu_registers *registers = &tracee->registers;
    for (size_t i = 0; i < LENGTH(calls) && (long)CPU_SYSCALL_RESULT(registers) == -EINTR; i++) {
        if ((long)CPU_SYSCALL_NUMBER(registers) == calls[i]) {
            CPU_SYSCALL_RESULT(registers) = (uint64_t)-ERESTARTNOHAND;
            cpu_set_registers(tracee->tid, registers);
        }
    }
}

// After any stop, a sleep or a poll goes on as restart_syscall, for which a filter may kill the program.
// With ERESTARTNOHAND the call itself starts again.
static void avoid_forbidden_restart(struct tracee *tracee)
{
    struct cpu_registers *registers = &tracee->registers;
    if (!tracee_was_waiting(tracee) || (long)CPU_SYSCALL_RESULT(registers) != -ERESTART_RESTARTBLOCK ||
        filters_allow(tracee->tid, SYS_restart_syscall, (uint64_t[6]){0}))
        return;
    CPU_SYSCALL_RESULT(registers) = (uint64_t)-ERESTARTNOHAND;
    cpu_set_registers(tracee->tid, registers);
}

static enum tracee_stop note_status(struct tracee *tracee, int status)
{
    if (!WIFSTOPPED(status) || !cpu_get_registers(tracee->tid, &tracee->registers))
        return STOP_GONE;
    if (status >> 16 == PTRACE_EVENT_CLONE)
        return STOP_CLONED;
    if (WSTOPSIG(status) == SYSCALL_TRAP) {
        tracee->in_syscall = !tracee->in_syscall;
        if (tracee->in_syscall)
            return STOP_SYSCALL_ENTRY;
    }
    hide_interruption(tracee);
    avoid_forbidden_restart(tracee);
    if (WSTOPSIG(status) == SYSCALL_TRAP)
        return STOP_SYSCALL_EXIT;
    if (status >> 16 == PTRACE_EVENT_STOP) {
        tracee->job_stopped = WSTOPSIG(status) != SIGTRAP;
        return STOP_ASKED;
    }
    tracee->signal = WSTOPSIG(status);
    return STOP_SIGNAL;
}

// Under run the program is our child too, and how it ended is for the main loop to collect.
static void collect_ended(pid_t tid)
{
    AUTO_FREE char *status = proc_read(tid, "status", NULL);
    if (proc_status_number(status, "Tgid") != tid || proc_status_number(status, "PPid") != getpid())
        waitpid(tid, NULL, __WALL | WNOHANG);
}

// As waitpid, but -1 for a thread that has ended. And a signal that is about to be delivered stays with
// the thread: once it has been waited for, it would be lost if memattach died.
static pid_t poll_status(pid_t tid, int *status)
{
    siginfo_t info = {0};
    if (waitid(P_PID, (id_t)tid, &info, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL) != 0)
        return -1;
    if (!info.si_pid)
        return 0;
    if (info.si_code != CLD_TRAPPED && info.si_code != CLD_STOPPED) {
        collect_ended(tid);
        return -1;
    }
    // It may be killed at any moment, so nothing but a stop is taken.
    if (info.si_code != CLD_TRAPPED || info.si_status >= NSIG) {
        info.si_pid = 0;
        if (waitid(P_PID, (id_t)tid, &info, WSTOPPED | WNOHANG | __WALL) != 0 || !info.si_pid)
            return 0;
    }
    *status = W_STOPCODE(info.si_status);
    return tid;
}

enum tracee_stop tracee_wait(struct tracee *tracee, uint64_t deadline_us)
{
    enum { LOOK_EVERY_US = 5000 };
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    while (tracee->stop == STOP_NONE) {
        int status;
        pid_t reported = poll_status(tracee->tid, &status);
        uint64_t now = monotonic_us();
        if (reported != 0)
            return tracee->stop = reported < 0 ? STOP_GONE : note_status(tracee, status);
        if (now >= deadline_us)
            break;
        struct timespec patience = {0, (long)MINIMUM(deadline_us - now, LOOK_EVERY_US) * 1000};
        // A main thread that exits before the others is never reported.
        if (sigtimedwait(&child, NULL, &patience) < 0 && thread_activity(tracee->tid).kind == ACTIVITY_GONE)
            tracee->stop = STOP_GONE;
    }
    return tracee->stop;
}

bool tracee_halt(struct tracee *tracee, uint64_t deadline_us)
{
    while (tracee->stop != STOP_ASKED && tracee->stop != STOP_GONE) {
        // Asked anew each time, since any other stop uses the request up.
        tracee_interrupt(tracee);
        if (tracee_is_stopped(tracee))
            tracee_resume(tracee, false);
        if (tracee_wait(tracee, deadline_us) == STOP_NONE)
            break;
    }
    return tracee->stop == STOP_ASKED;
}

// Detaching takes a stop, which should not fall into a write. Nor may it be at a call's entry: the
// call would then start as if interrupted, with nobody there to hide that.
static void stop_for_detach(struct tracee *tracee)
{
    enum { GLANCE_US = 200 };
    uint64_t deadline = monotonic_us() + RELEASE_PATIENCE_US;
    while (tracee->stop == STOP_NONE || tracee->stop == STOP_SYSCALL_ENTRY) {
        enum activity_kind activity = thread_activity(tracee->tid).kind;
        if (tracee->stop == STOP_SYSCALL_ENTRY) {
            tracee_resume(tracee, false);
        } else if (monotonic_us() >= deadline || activity != ACTIVITY_TRANSFER) {
            uint64_t patience_us = activity == ACTIVITY_UNINTERRUPTIBLE ? GLANCE_US : RELEASE_PATIENCE_US;
            tracee_interrupt(tracee);
            if (tracee_wait(tracee, monotonic_us() + patience_us) == STOP_NONE)
                return;
        }
        tracee_wait(tracee, monotonic_us() + GLANCE_US);
    }
}

void tracee_release(struct tracee *tracee)
{
    stop_for_detach(tracee);
    tracee->vanished =
        tracee->stop == STOP_GONE ||
        (tracee_is_stopped(tracee) && ptrace(PTRACE_DETACH, tracee->tid, NULL, (long)tracee->signal) != 0);
    // A thread that was killed meanwhile stays a zombie, and holds up an exec, until we wait for it.
    if (tracee->vanished)
        collect_ended(tracee->tid);
    tracee->stop = STOP_GONE;
}

void tracee_reap(pid_t tid, int status)
{
    struct tracee tracee = {.tid = tid};
    tracee.stop = note_status(&tracee, status);
    if (tracee_is_stopped(&tracee))
        tracee_release(&tracee);
}

bool tracee_was_waiting(const struct tracee *tracee)
{
    long result = -(long)CPU_SYSCALL_RESULT(&tracee->registers);
    return (long)CPU_SYSCALL_NUMBER(&tracee->registers) >= 0 &&
           (result == ERESTARTSYS || result == ERESTARTNOHAND || result == ERESTART_RESTARTBLOCK);
}
