// One thread under ptrace. No stop is left for the program to notice where that can be helped, and
// the thread runs on by itself if memattach dies. SIGCHLD must be blocked.
#pragma once

#include "attach/activity.h"
#include "cpu.h"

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
    pid_t tid;
    enum tracee_stop stop;
    int signal; // delivered when it resumes
    bool job_stopped; // by SIGSTOP or the like; it stops again when released
    bool in_syscall;
    bool vanished; // found on release to have ended; a stopped thread does so only with its process
    struct cpu_registers registers; // valid while stopped
};

// False with errno.
bool tracee_seize(struct tracee *tracee, pid_t tid);
// Lets it go. One that will not stop (in uninterruptible sleep) goes when it does: see tracee_reap.
void tracee_release(struct tracee *tracee);

void tracee_interrupt(struct tracee *tracee);
void tracee_resume(struct tracee *tracee, bool stop_at_syscalls);
enum tracee_stop tracee_wait(struct tracee *tracee, uint64_t deadline_us);

// While on, a process that the stopped thread clones is ours too, and stops before its first instruction.
bool tracee_catch_clones(struct tracee *tracee, bool catches);
// At STOP_CLONED: the new process, by its id in our own namespace.
pid_t tracee_clone_id(const struct tracee *tracee);
// The opposite of the rule above, for a stopped process that must never run on by itself.
bool tracee_die_with_us(struct tracee *tracee);

// Brings it to STOP_ASKED, from running or from any stop, letting signals through on the way.
bool tracee_halt(struct tracee *tracee, uint64_t deadline_us);

static inline bool tracee_is_stopped(const struct tracee *tracee)
{
    return tracee->stop > STOP_GONE;
}

// True if the stop interrupted a system call that was waiting, and that will go on waiting.
bool tracee_was_waiting(const struct tracee *tracee);

// Releases a thread that waitpid reported long after we gave up on it.
void tracee_reap(pid_t tid, int status);
