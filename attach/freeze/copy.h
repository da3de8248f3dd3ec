// Makes and removes a copy-on-write copy of the program. The copy is a child that never runs, and the program
// gets no signal about it. All these functions run in the tracer.
#pragma once

#include "attach/freeze/map.h"
#include "attach/inject/safe_point.h"

// A copy starts zeroed. It points into itself, so it must not be moved.
struct copy {
    pid_t pid, pid_inside; // as memattach and as the program see it; 0 while there is no copy
    struct remote remote;
    struct tracee thread;
};

// Checks that making a copy is safe for the program. It stops no thread for long. There must be room for the
// program to write all its pages, unless the caller can do with a copy that `may_end_early`.
bool copy_is_possible(struct tracing *tracing, const struct freeze_map *map, bool force, bool may_end_early,
                      struct error *error);

// Borrows one thread for system calls. After a success, call return_thread.
bool copy_borrow_thread(struct borrowing *borrowing, struct tracing *tracing, struct error *error);

// Call copy_make with all threads stopped, and copy_settle once they run again.
bool copy_make(struct copy *copy, struct remote *borrowed, struct error *error);
void copy_settle(struct copy *copy);

// Kills the copy, and has the program reap it.
bool copy_remove(struct copy *copy, pid_t program, struct error *error);
