#include "attach/tracee.h"

#include "share/util/hash.h"
#include "share/util/proc.h"
#include "share/util/units.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

// The kernel's own codes, which a stopped thread shows as its call's result.
enum { ERESTARTSYS = 512, ERESTARTNOINTR, ERESTARTNOHAND, ERESTART_RESTARTBLOCK = 516 };

enum { SYSCALL_TRAP = SIGTRAP | 0x80, RELEASE_PATIENCE_US = 1000000, SYS_EPOLL_PWAIT2 = 441 };

bool tracee_seize(struct tracee *tracee, pid_t tid)
{
    *tracee = (struct tracee){.tid = tid};
    // Without TRACESYSGOOD, a thread at a system call stop gets SIGTRAP when its tracer dies.
    return ptrace(PTRACE_SEIZE, tid, NULL, PTRACE_O_TRACESYSGOOD) == 0;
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

static enum tracee_stop note_status(struct tracee *tracee, int status)
{
    if (!WIFSTOPPED(status) || !cpu_get_registers(tracee->tid, &tracee->registers))
        return STOP_GONE;
    if (WSTOPSIG(status) == SYSCALL_TRAP) {
        tracee->in_syscall = !tracee->in_syscall;
        if (tracee->in_syscall)
            return STOP_SYSCALL_ENTRY;
    }
    hide_interruption(tracee);
    if (WSTOPSIG(status) == SYSCALL_TRAP)
        return STOP_SYSCALL_EXIT;
    if (status >> 16 == PTRACE_EVENT_STOP) {
        tracee->job_stopped = WSTOPSIG(status) != SIGTRAP;
        return STOP_ASKED;
    }
    tracee->signal = WSTOPSIG(status);
    return STOP_SIGNAL;
}

static int thread_state(pid_t tid)
{
    AUTO_FREE char *name = must_asprintf("task/%d/stat", tid);
    AUTO_FREE char *stat = proc_read(tid, name, NULL);
    const char *name_end = stat ? strrchr(stat, ')') : NULL;
    return name_end && name_end[1] ? name_end[2] : 'X';
}

enum tracee_stop tracee_wait(struct tracee *tracee, uint64_t deadline_us)
{
    enum { LOOK_EVERY_US = 5000 };
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    while (tracee->stop == STOP_NONE) {
        int status;
        pid_t reported = waitpid(tracee->tid, &status, __WALL | WNOHANG);
        uint64_t now = monotonic_us();
        if (reported != 0)
            tracee->stop = reported < 0 ? STOP_GONE : note_status(tracee, status);
        else if (now >= deadline_us)
            break;
        // A main thread that exits before the others is never reported.
        else if (sigtimedwait(&child, NULL,
                              &(struct timespec){0, (long)MINIMUM(deadline_us - now, LOOK_EVERY_US) * 1000}) <
                     0 &&
                 thread_state(tracee->tid) == 'Z')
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

void tracee_release(struct tracee *tracee)
{
    if (tracee->stop == STOP_NONE) {
        // Detaching takes a stop, which should not fall into a write.
        uint64_t deadline = monotonic_us() + RELEASE_PATIENCE_US;
        while (thread_activity(tracee->tid).kind == ACTIVITY_TRANSFER && monotonic_us() < deadline &&
               tracee_wait(tracee, monotonic_us() + 200) == STOP_NONE)
            continue;
        if (tracee->stop == STOP_NONE)
            tracee_interrupt(tracee);
        tracee_wait(tracee, monotonic_us() + RELEASE_PATIENCE_US);
    }
    // A thread that was killed meanwhile stays a zombie, and holds up an exec, until we wait for it.
    if (!tracee_is_stopped(tracee) || ptrace(PTRACE_DETACH, tracee->tid, NULL, (long)tracee->signal) != 0)
        waitpid(tracee->tid, NULL, __WALL | WNOHANG);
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

static bool is_atomic_pipe_write(pid_t tid, uint64_t fd, uint64_t size)
{
    struct stat file;
    AUTO_FREE char *path = must_asprintf("/proc/%d/fd/%d", tid, (int)fd);
    return size <= PIPE_BUF && stat(path, &file) == 0 && S_ISFIFO(file.st_mode);
}

static bool is_transfer(pid_t tid, long number, const uint64_t *arguments)
{
    switch (number) {
    case SYS_write:
        return !is_atomic_pipe_write(tid, arguments[0], arguments[2]);
    case SYS_writev:
    case SYS_pwritev2:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendmmsg:
    case SYS_sendfile:
        return true;
    case SYS_recvfrom:
        return arguments[3] & MSG_WAITALL;
    case SYS_recvmsg:
        return arguments[2] & MSG_WAITALL;
    default:
        return false;
    }
}

struct activity thread_activity(pid_t tid)
{
    // "running", or "NUMBER ARGUMENT... SP PC" with -1 for a page fault.
    AUTO_FREE char *line = proc_read(tid, "syscall", NULL);
    int state = thread_state(tid);
    char *at;
    if (state == 'Z' || state == 'X')
        return (struct activity){ACTIVITY_GONE};
    if (!line || line[0] == 'r')
        return (struct activity){ACTIVITY_RUNNING};
    struct activity activity = {ACTIVITY_WAITING, hash_bytes((uint64_t)tid, line, strlen(line))};
    uint64_t arguments[6];
    long number = strtol(line, &at, 10);
    for (size_t i = 0; i < LENGTH(arguments); i++)
        arguments[i] = strtoull(at, &at, 16);
    if (state == 'D' && number >= 0)
        activity.kind = ACTIVITY_UNINTERRUPTIBLE;
    else if (state != 'T' && is_transfer(tid, number, arguments))
        activity.kind = ACTIVITY_TRANSFER;
    return activity;
}
