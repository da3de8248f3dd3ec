// The dynamic loader's locks, which glibc does not export.
#pragma once

#include "attach/inject/borrowing.h"

// Whether no thread is in dlopen, dlclose or dl_iterate_phdr just now.
bool loader_locks_are_free(const struct modules *modules);

// Calls a function with the lock of dlopen and dlclose, which is recursive. A constructor in another
// thread may be waiting for the borrowed one, so the lock is taken only if it is free or soon will be;
// otherwise `result` is STUB_NOT_LOCKED.
bool loader_call_locked(struct remote *remote, uint64_t function, uint64_t first, uint64_t second,
                        long *result, struct error *error);

// With no thread borrowed: waits until that lock is free.
bool loader_await_dlopen(struct borrowing *borrowing, struct error *error);
