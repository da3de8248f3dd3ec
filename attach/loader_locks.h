// Watches the dynamic loader's locks from outside. A thread that holds one, as in a constructor or a
// callback of dl_iterate_phdr, may be waiting for the very thread that we would make wait for it.
#pragma once

#include "attach/modules.h"

// Waits a moment for each of them to be seen free.
bool loader_locks_come_free(const struct modules *modules);

// The address of the one that dlopen holds throughout, also while constructors run. 0 if it is not found.
uint64_t loader_lock_of_dlopen(const struct modules *modules);
