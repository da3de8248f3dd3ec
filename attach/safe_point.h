// Finds a thread that can be borrowed: one that holds none of the locks that our call will take.
// The other threads run on meanwhile.
#pragma once

#include "attach/modules.h"
#include "attach/tracee.h"

enum safety {
    SAFE_FOR_LIBC, // the call may use malloc and the loader
    SAFE_FOR_LIBC_UNSEEN_ALLOCATOR, // the same, where malloc cannot be told from application code
    SAFE_FOR_SYSCALLS, // the call takes no lock, and needs only room on a real stack
};

// Leaves that thread seized and stopped. May refresh `modules`. Gives up on Ctrl-C.
bool safe_point_find(struct tracee *tracee, struct modules *modules, enum safety safety, uint64_t patience_us,
                     struct error *error);
