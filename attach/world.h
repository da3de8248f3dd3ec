// Stops all of a program's threads, for the moment in which jumps are written or removed.
#pragma once

#include "attach/target.h"
#include "attach/tracee.h"

struct world {
    VECTOR(struct tracee) threads;
    // Threads in the middle of a blocking write. Leaving them asleep is safer than cutting it short.
    thread_list sleepers;
};

// Waits a bounded time for a moment when no thread is in the middle of a write. Stops nothing.
void world_await_quiet(pid_t pid);

// `borrowed` is a thread that is stopped already, or 0. world_resume must follow, also on failure.
bool world_stop(struct world *world, pid_t pid, pid_t borrowed, struct error *error);

// Stops the sleepers that have woken since world_stop, and adds them to `threads`.
void world_catch_sleepers(struct world *world);

void world_resume(struct world *world);
