// The copy-on-write copy: a child of the program that never runs, and that it is not told of.
#pragma once

#include "attach/freeze.h"
#include "attach/freeze_map.h"
#include "attach/remote.h"

// Whether making one is safe for the program. Stops nothing for long.
bool copy_is_possible(const struct target *target, const struct freeze_map *map, bool force,
                      struct error *error);

// Stops one thread, to make system calls with. remote_deinit must follow if it succeeds.
bool copy_borrow_thread(struct remote *remote, struct modules *modules, struct error *error);

// With all threads stopped. `copy` is for copy_settle, which is best left until they run again.
bool copy_make(struct freeze *freeze, struct remote *remote, struct remote *copy, struct error *error);
void copy_settle(struct remote *copy);

// Kills it, and has the program collect it.
bool copy_remove(struct freeze *freeze, struct error *error);
