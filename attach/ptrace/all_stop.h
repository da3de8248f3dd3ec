// Stops a program's threads for a moment: all but those asleep in a call that a stop might harm. Those run
// none of the program's code either until they wake, and are stopped then.
#pragma once

#include "attach/ptrace/tracing.h"

struct all_stop {
    struct tracing *tracing;
    // One in uninterruptible sleep is as good as stopped: it stops before it runs any code again.
    tracee_list stopped;
    tracee_list sleepers;
};

// Stops the threads whose activity is at most `most_harmful`, or more where a SIGCHLD could cut their calls,
// apart from a borrowed one. It goes by the last survey, which should be fresh. all_stop_deinit must follow,
// also on failure.
bool all_stop_init(struct all_stop *all, struct tracing *tracing, enum activity_kind most_harmful,
                   struct error *error);
void all_stop_deinit(struct all_stop *all);

// Stops the sleepers that have woken, until it finds none that has. They move to the end of `stopped`.
bool all_stop_catch_sleepers(struct all_stop *all, struct error *error);

// Where a thread's stack and code are, also for one that was left asleep.
uint64_t all_stop_sp(const struct tracee *tracee);
uint64_t all_stop_pc(const struct tracee *tracee);
