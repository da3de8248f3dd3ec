// The copy-on-write copy: a child of the program that never runs, and that it is not told of.
// All of this runs in the tracer.
#pragma once

#include "attach/freeze/freeze.h"
#include "attach/freeze/map.h"

// Whether making one is safe for the program. Stops nothing for long.
bool copy_is_possible(struct tracing *tracing, const struct freeze_map *map, bool force, struct error *error);

// Stops one thread, to make system calls with. remote_deinit must follow if it succeeds.
bool copy_borrow_thread(struct borrowing *borrowing, struct tracing *tracing, struct error *error);

// With all threads stopped. copy_settle is best left until they run again.
bool copy_make(struct freeze *freeze, struct error *error);
void copy_settle(struct remote *copy);

// Kills it, and has the program collect it.
bool copy_remove(struct freeze *freeze, struct error *error);
