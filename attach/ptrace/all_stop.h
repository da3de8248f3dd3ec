// Stops a program's threads briefly. Threads that sleep in a call that a stop might harm are left alone, and
// are called sleepers. They run none of the program's code until they wake, and are stopped then.
#pragma once

#include "attach/ptrace/threads.h"

struct all_stop {
    struct tracing *tracing;
    // A thread in uninterruptible sleep counts as stopped, because it stops before it runs any more code.
    tracee_list stopped;
    tracee_list sleepers;
    VECTOR(int) sleeper_files; // /proc/TID/syscall of each sleeper, or -1; opening it takes most of a check
};

// Stops the threads whose activity is at most `most_harmful`, except a borrowed one. It stops more of them if
// a SIGCHLD could interrupt their calls. It uses the last listing of the threads, which should be fresh. Call
// all_stop_deinit even after a failure.
bool all_stop_init(struct all_stop *all, struct tracing *tracing, enum activity_kind most_harmful,
                   struct error *error);
void all_stop_deinit(struct all_stop *all);

// Stops the sleepers that have woken, and repeats that until none has. They move to the end of `stopped`.
bool all_stop_catch_sleepers(struct all_stop *all, struct error *error);

// These return a thread's stack pointer and pc, whether it is stopped or was left asleep.
uint64_t all_stop_sp(const struct tracee *tracee);
uint64_t all_stop_pc(const struct tracee *tracee);
