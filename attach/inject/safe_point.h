// Finds a thread that can be borrowed: one that holds none of the locks that our call will take.
// The other threads run on meanwhile.
#pragma once

#include "attach/ptrace/tracing.h"

enum safety {
    SAFE_FOR_LIBC, // the call may use malloc and the loader
    SAFE_FOR_LIBC_UNSEEN_ALLOCATOR, // the same, where malloc cannot be told from application code
    SAFE_FOR_SYSCALLS, // the call takes no lock, and needs only room on a real stack
};

// Spans all the searches for one purpose.
struct safe_point_wait {
    uint64_t timeout_us, since_us;
    bool was_announced;
};

// Leaves that thread stopped; NULL on failure. May refresh the modules.
struct tracee *safe_point_find(struct tracing *tracing, enum safety safety, struct safe_point_wait *wait,
                               struct error *error);

// For a caller that has met an obstacle of its own, to be read as "a thread is ...". Tells the user after a
// second. False once the time is up, the program has ended, or the user has pressed Ctrl-C.
bool safe_point_may_wait(struct safe_point_wait *wait, const struct target *target, const char *obstacle,
                         struct error *error);
