// Inspects and takes the dynamic loader's locks, which glibc does not export.
#pragma once

#include "attach/inject/safe_point.h"

// Returns true if no thread is in dlopen, dlclose or dl_iterate_phdr at this moment.
bool loader_locks_are_free(const struct modules *modules);

// Calls a function while holding the recursive lock of dlopen and dlclose. A constructor in another thread
// may hold it while waiting for the borrowed thread, so the lock is taken only if it is free or soon becomes
// free. Otherwise `result` is STUB_NOT_LOCKED.
bool loader_call_locked(struct remote *remote, uint64_t function, uint64_t first, uint64_t second,
                        long *result, struct error *error);

// Waits until the lock of dlopen is free. No thread may be borrowed meanwhile.
bool loader_await_dlopen(struct borrowing *borrowing, struct error *error);
