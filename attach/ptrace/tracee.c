#include "attach/ptrace/tracee.h"

#include "share/linux/proc.h"
#include "share/util/units.h"

#include <errno.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

enum { SYSCALL_TRAP = SIGTRAP | 0x80 };

bool tracee_seize(struct tracee *tracee)
{
    if (tracee->is_seized)
        return true;
    *tracee = (struct tracee){tracee->stub, tracee->tid, tracee->activity, .is_parent = tracee->is_parent};
    // Without TRACESYSGOOD, a thread at a system call stop gets SIGTRAP when its tracer dies.
    tracee->is_seized = ptrace(PTRACE_SEIZE, tracee->tid, NULL, PTRACE_O_TRACESYSGOOD) == 0;
    if (tracee->is_seized || errno != EPERM)
        return tracee->is_seized;
    // We may still be tracing the thread from earlier, if it did not stop in time to be released.
    AUTO_FREE char *status = proc_read(tracee->tid, "status", NULL);
    tracee->is_seized = proc_status_number(status, "TracerPid") == getpid();
    errno = EPERM;
    return tracee->is_seized;
}

void tracee_interrupt(struct tracee *tracee)
{
    tracee->is_wanted = true;
    ptrace(PTRACE_INTERRUPT, tracee->tid, NULL, NULL);
    tracee->activity.interrupted_us = monotonic_us();
}

static void prepare_to_run(struct tracee *tracee)
{
    if (!tracee->is_borrowed && tracee_is_stopped(tracee))
        cut_call_resume(&tracee->cut, tracee->stub, tracee->tid, &tracee->registers);
}

void tracee_resume(struct tracee *tracee, bool stop_at_syscalls)
{
    prepare_to_run(tracee);
    ptrace(stop_at_syscalls ? PTRACE_SYSCALL : PTRACE_CONT, tracee->tid, NULL, (long)tracee->signal);
    tracee->in_syscall &= stop_at_syscalls;
    tracee->stop = STOP_NONE;
    tracee->signal = 0;
}

bool tracee_set_options(struct tracee *tracee, long options)
{
    return ptrace(PTRACE_SETOPTIONS, tracee->tid, NULL, PTRACE_O_TRACESYSGOOD | options) == 0;
}

pid_t tracee_clone_id(const struct tracee *tracee)
{
    unsigned long id = 0;
    ptrace(PTRACE_GETEVENTMSG, tracee->tid, NULL, &id);
    return (pid_t)id;
}

static enum tracee_stop kind_of_stop(struct tracee *tracee, int status)
{
    if (status >> 16 == PTRACE_EVENT_CLONE)
        return STOP_CLONED;
    if (WSTOPSIG(status) == SYSCALL_TRAP) {
        tracee->in_syscall = !tracee->in_syscall;
        return tracee->in_syscall ? STOP_SYSCALL_ENTRY : STOP_SYSCALL_EXIT;
    }
    if (status >> 16 == PTRACE_EVENT_STOP) {
        tracee->job_stopped = WSTOPSIG(status) != SIGTRAP;
        return STOP_ASKED;
    }
    tracee->signal = WSTOPSIG(status);
    return STOP_SIGNAL;
}

static enum tracee_stop note_status(struct tracee *tracee, int status)
{
    if (!cpu_get_registers(tracee->tid, &tracee->registers))
        return STOP_GONE;
    stub_finish_writing(tracee->stub, tracee->tid);
    enum tracee_stop stop = kind_of_stop(tracee, status);
    if (tracee->is_borrowed)
        return stop;
    // A traced thread is also woken by the signals that its program ignores.
    if (stop == STOP_SIGNAL || (stop == STOP_ASKED && !tracee->job_stopped))
        cut_call_repair(&tracee->cut, tracee->stub, tracee->tid, &tracee->activity, &tracee->registers);
    else
        cut_call_observe(&tracee->cut, tracee->stub, &tracee->registers);
    return stop;
}

// Under run the program may also be our child, and then the main loop must collect its exit status.
static void collect_ended(pid_t tid)
{
    AUTO_FREE char *status = proc_read(tid, "status", NULL);
    if (proc_status_number(status, "Tgid") != tid || proc_status_number(status, "PPid") != getpid())
        waitpid(tid, NULL, __WALL | WNOHANG);
}

// Acts like waitpid, but returns -1 for a thread that has ended. The stop for a signal is not consumed,
// because the signal would be lost if we died after waiting for it.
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
    // The thread may be killed at any moment, so this waits only for a stop.
    if (info.si_code != CLD_TRAPPED || info.si_status >= NSIG) {
        info.si_pid = 0;
        if (waitid(P_PID, (id_t)tid, &info, WSTOPPED | WNOHANG | __WALL) != 0 || !info.si_pid)
            return 0;
    }
    *status = W_STOPCODE(info.si_status);
    return tid;
}

enum tracee_stop tracee_poll(struct tracee *tracee)
{
    int status;
    pid_t reported = tracee->stop == STOP_NONE ? poll_status(tracee->tid, &status) : 0;
    if (reported != 0)
        tracee->stop = reported < 0 ? STOP_GONE : note_status(tracee, status);
    return tracee->stop;
}

void tracee_release(struct tracee *tracee)
{
    tracee->is_wanted = false;
    if (!tracee->is_seized || tracee->stop == STOP_NONE)
        return;
    // If the thread were detached here, its call would start as if interrupted, or end with no tracer to
    // repair it.
    if (tracee->stop >= STOP_SYSCALL_ENTRY) {
        tracee_resume(tracee, false);
        return;
    }
    prepare_to_run(tracee);
    // A thread that was killed meanwhile stays a zombie, and holds up an exec, until we wait for it.
    if (tracee->stop == STOP_GONE || ptrace(PTRACE_DETACH, tracee->tid, NULL, (long)tracee->signal) != 0)
        collect_ended(tracee->tid);
    tracee->is_seized = false;
    tracee->stop = STOP_NONE;
}

void tracee_reap(pid_t tid, int status)
{
    ptrace(PTRACE_DETACH, tid, NULL,
           (long)(WSTOPSIG(status) < NSIG && !(status >> 16) ? WSTOPSIG(status) : 0));
}
