// Finds out from /proc what a thread is doing and what a stop would do to it, without stopping it.
#pragma once

#include "attach/process/blocking_call.h"
#include "attach/process/deadline.h"

// The kinds are ordered from the most harmless to stop to the least.
enum activity_kind {
    ACTIVITY_GONE,
    ACTIVITY_WAITING, // the kernel resumes its wait unchanged
    ACTIVITY_RUNNING,
    ACTIVITY_TIMED, // its call can be restarted with the time that is left
    ACTIVITY_FINISHABLE, // the stub can do the rest of its call
    ACTIVITY_UNINTERRUPTIBLE, // it would stop only when its call is over
    ACTIVITY_UNSTOPPABLE,
};

// An activity starts zeroed.
struct activity {
    enum activity_kind kind;
    uint64_t seen_us, interrupted_us;
    uint64_t last_run_us; // set for a running thread, which may only just have woken
    // The remaining fields are valid only while the thread sleeps.
    struct blocking_call call;
    uint64_t sp, pc;
    uint64_t sleeps; // how often it has gone to sleep
    struct deadline deadline;
};

void activity_update(struct activity *activity, const struct modules *modules, pid_t tid);

// Returns true if the thread still sleeps in the same place. This is faster than activity_update, and
// faster still if `file` is not -1 but an open /proc/TID/syscall.
bool activity_is_unchanged(const struct activity *activity, pid_t tid, int file);

// Checks the thread one last time. The stop should follow immediately.
void activity_prepare_stop(struct activity *activity, const struct modules *modules, pid_t tid);

// The next two functions are for a thread that has since stopped in a call with a timeout.

// Returns the call's deadline, or 0 if the call has only just begun.
uint64_t activity_deadline_us(const struct activity *activity, pid_t tid, const struct syscall *syscall);
// For a thread that was seen running, returns how long it had been off the processor, as after a sleep that
// has just ended.
uint64_t activity_time_off_cpu_us(const struct activity *activity, pid_t tid);

bool thread_is_gone(pid_t tid);

// Returns "in the system call NAME" or "in system call NUMBER". The caller frees it.
char *activity_describe(const struct activity *activity);
