// Borrows a thread that is at a safe point, which means that it holds none of the locks that our call will
// take. The other threads keep running meanwhile.
#pragma once

#include "attach/inject/seccomp.h"
#include "attach/ptrace/remote.h"

#include <poll.h>

enum safety {
    SAFE_FOR_LIBC, // the call may use malloc and the loader
    SAFE_FOR_LIBC_UNSEEN_ALLOCATOR, // the same, in a program whose malloc is part of the application's code
    SAFE_FOR_SYSCALLS, // the call takes no lock, and needs only room on an ordinary stack
};

struct borrowing {
    struct tracing *tracing;
    enum safety safety;
    uint64_t timeout_us; // for all the searches that use this structure together
    // The chosen thread's filters are checked against this request, because a filter may have been added
    // since all threads were checked. It is NULL if they were checked just now.
    struct seccomp_request *seccomp;
    // While one of these descriptors is ready, somebody else waits for us, and a search gives up early.
    struct pollfd *others;
    size_t other_count;
    uint64_t waiting_since_us, search_since_us;
    bool was_announced;
    struct remote remote;
};

// On success the thread is stopped and `borrowing->remote` can call into it. This may refresh the modules.
bool borrow_thread(struct borrowing *borrowing, struct error *error);
// Restores the thread and lets it run.
void return_thread(struct borrowing *borrowing);

// Tells a caller that has met an obstacle whether it may go on waiting. `obstacle` completes "a thread is
// ...", and is shown to the user after a second. Returns false once the time is up, the program has ended, or
// the user has pressed Ctrl-C.
bool safe_point_may_wait(struct borrowing *borrowing, const char *obstacle, struct error *error);
