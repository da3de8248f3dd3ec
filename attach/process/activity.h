// What a thread is doing, and what a stop would do to it, as far as /proc tells without stopping it.
#pragma once

#include "attach/process/blocking_call.h"
#include "attach/process/deadline.h"

// From the most harmless to stop to the least.
enum activity_kind {
    ACTIVITY_GONE,
    ACTIVITY_WAITING, // the kernel resumes its wait unchanged
    ACTIVITY_RUNNING,
    ACTIVITY_TIMED, // it can be given the time that it has left, where it is
    ACTIVITY_FINISHABLE, // the stub can do the rest of its call
    ACTIVITY_UNINTERRUPTIBLE, // it would stop only when its call is over
    ACTIVITY_UNSTOPPABLE,
};

// Starts zeroed.
struct activity {
    enum activity_kind kind;
    uint64_t seen_us, interrupted_us;
    uint64_t last_run_us; // of a running one, which may only just have woken
    // The rest only while it sleeps.
    struct blocking_call call;
    uint64_t sp, pc;
    uint64_t sleeps; // how often it has gone to sleep
    struct deadline deadline;
};

void activity_update(struct activity *activity, const struct modules *modules, pid_t tid);

// Quicker: whether it still sleeps in the same place.
bool activity_is_unchanged(const struct activity *activity, pid_t tid);

// The last look before a stop, which should follow at once.
void activity_prepare_stop(struct activity *activity, const struct modules *modules, pid_t tid);

// These two are for a thread that has stopped since, in a call with a timeout.

// Its deadline, or 0 if it has only just begun.
uint64_t activity_deadline_us(const struct activity *activity, pid_t tid, const struct syscall *syscall);
// For one that was seen running: how long it had not been on a processor, as after a sleep that has just
// ended.
uint64_t activity_time_off_cpu_us(const struct activity *activity, pid_t tid);

bool thread_is_gone(pid_t tid);

// "in the system call NAME", or "in system call NUMBER". The caller frees it.
char *activity_describe(const struct activity *activity);
