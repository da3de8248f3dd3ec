// Borrows a thread that is at a safe point, and whose seccomp filters allow what it is borrowed for.
#pragma once

#include "attach/inject/safe_point.h"
#include "attach/inject/seccomp.h"
#include "attach/ptrace/remote.h"

struct borrowing {
    struct tracing *tracing;
    enum safety safety;
    struct safe_point_wait wait;
    // A filter may have come since all threads were checked. NULL if that was just now.
    const struct seccomp_request *seccomp;
    struct remote remote;
};

// remote_deinit gives it back.
bool borrow_thread(struct borrowing *borrowing, struct error *error);
