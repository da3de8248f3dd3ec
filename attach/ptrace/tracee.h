// One thread under ptrace. Whatever a stop does to its system call is repaired at once, so the thread may
// be let go at any moment. SIGCHLD must be blocked.
#pragma once

#include "attach/ptrace/cut_call.h"

enum tracee_stop {
    STOP_NONE, // it did not stop in time
    STOP_GONE,
    STOP_ASKED, // by tracee_interrupt, or by job control
    STOP_SIGNAL, // it is about to take `signal`
    STOP_SYSCALL_ENTRY,
    STOP_SYSCALL_EXIT,
    STOP_CLONED, // only while tracee_catch_clones is on
};

struct tracee {
    struct stub *stub;
    pid_t tid;
    struct activity activity; // as last seen while it was not stopped
    bool is_seized;
    bool is_wanted; // it is stopped, or has been asked to stop
    bool is_borrowed; // its system calls are ours
    bool is_parent, is_bystander; // see tracing_protect_bystanders
    enum tracee_stop stop;
    int signal; // delivered when it resumes
    bool job_stopped; // by SIGSTOP or the like; it stops again when released
    bool in_syscall;
    // These two are valid while it is stopped.
    struct cpu_registers registers;
    struct cut_call cut;
};

// Disturbs nothing by itself. False with errno.
bool tracee_seize(struct tracee *tracee);
// Lets it go. One that is running, or at a system call, stays seized until the tracer ends.
void tracee_release(struct tracee *tracee);

void tracee_interrupt(struct tracee *tracee);
void tracee_resume(struct tracee *tracee, bool stop_at_syscalls);

// STOP_NONE while it runs.
enum tracee_stop tracee_poll(struct tracee *tracee);

// While on, a process that the stopped thread clones is ours too, and stops before its first instruction.
bool tracee_catch_clones(struct tracee *tracee, bool catches);
// At STOP_CLONED: the new process, by its id in our own namespace.
pid_t tracee_clone_id(const struct tracee *tracee);
// For a stopped process that must never run on by itself.
bool tracee_die_with_us(struct tracee *tracee);

static inline bool tracee_is_stopped(const struct tracee *tracee)
{
    return tracee->stop > STOP_GONE;
}

// Where memattach is its own tracer: releases a thread that waitpid reported long after we gave up on it.
void tracee_reap(pid_t tid, int status);
