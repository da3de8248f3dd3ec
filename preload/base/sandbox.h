// Keeps copies of the seccomp filters that the program has installed since it was hooked, and makes a system
// call only if they allow it. Each filter is applied to all threads, even those to which the kernel does not
// apply it. Safe anywhere, including inside malloc and signal handlers.
#pragma once

#include "share/protocol/library_calls.h"

#include <errno.h>
#include <linux/filter.h>

enum { SANDBOX_DENIED = -EPERM };

// Returns the call's result, a negative errno, or SANDBOX_DENIED.
long sandbox_call(long number, long a, long b, long c, long d, long e, long f);

// These three serve calls that libc or a runtime makes on our behalf. While the lock is held, no other thread
// imposes a filter on this one. The lock never blocks, and returns the epoch to unlock with.
unsigned sandbox_read_lock(void);
void sandbox_read_unlock(unsigned epoch);
bool sandbox_allows(long number, long first_argument);

// Returns the name of a system call that these purposes require and a filter forbids, or NULL.
const char *sandbox_forbidden_call(unsigned purposes);
// Does the same, but also names a call that a filter answers with a signal, if other code makes that call for
// the `unchecked` purposes without passing through sandbox_call.
const char *sandbox_forbidden_call_unchecked(unsigned purposes, unsigned unchecked);

// Call this before the kernel gets the filter. A NULL `code` forbids every call. A filter that a vfork child
// installs does not apply to its parent, whose id is then `exempt_pid`. Pass the result to sandbox_remove if
// the kernel refuses the filter.
struct sandbox_filter *sandbox_add(const struct sock_filter *code, size_t length, int32_t exempt_pid);
void sandbox_remove(struct sandbox_filter *filter);

// Whether any thread holds the read lock in this epoch, which is 0 or 1. New readers get the other epoch.
bool sandbox_has_readers(unsigned epoch);
