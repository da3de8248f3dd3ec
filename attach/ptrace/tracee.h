// Controls one thread under ptrace. Whatever a stop does to its system call is repaired at once, so the
// thread may be released at any moment. SIGCHLD must be blocked.
#pragma once

#include "attach/ptrace/cut_call.h"

enum tracee_stop {
    STOP_NONE, // the thread did not stop in time
    STOP_GONE,
    STOP_ASKED, // by tracee_interrupt, or by job control
    STOP_SIGNAL, // the thread is about to take `signal`
    STOP_SYSCALL_ENTRY,
    STOP_SYSCALL_EXIT,
    STOP_CLONED, // only under PTRACE_O_TRACECLONE
};

struct tracee {
    struct stub *stub;
    pid_t tid;
    struct activity activity; // as last seen while it was not stopped
    bool is_seized;
    bool is_wanted; // it is stopped, or has been asked to stop
    bool is_borrowed; // its system calls are ours
    bool is_parent, is_bystander; // see threads_protect_bystanders
    enum tracee_stop stop;
    int signal; // delivered when it resumes
    bool job_stopped; // stopped by SIGSTOP or the like; it stops again when released
    bool in_syscall;
    // These two fields are valid while the thread is stopped.
    struct cpu_registers registers;
    struct cut_call cut;
};

// Seizing does not disturb the thread. Returns false with errno set.
bool tracee_seize(struct tracee *tracee);
// Detaches from the thread. If it is running or at a system call stop, it stays seized until the tracer ends.
void tracee_release(struct tracee *tracee);

void tracee_interrupt(struct tracee *tracee);
void tracee_resume(struct tracee *tracee, bool stop_at_syscalls);

// Returns STOP_NONE while the thread runs.
enum tracee_stop tracee_poll(struct tracee *tracee);

// Replaces the PTRACE_O_ options of a stopped thread. PTRACE_O_TRACESYSGOOD always stays on.
bool tracee_set_options(struct tracee *tracee, long options);
// After STOP_CLONED, returns the new process's id in our own pid namespace.
pid_t tracee_clone_id(const struct tracee *tracee);

static inline bool tracee_is_stopped(const struct tracee *tracee)
{
    return tracee->stop > STOP_GONE;
}

// Releases a thread whose stop waitpid reported long after we gave up on it. This is needed when memattach is
// its own tracer.
void tracee_reap(pid_t tid, int status);
