// Copies of the seccomp filters that the program has installed since the hooks went in, and the one place
// where the library makes a system call, if they allow it. A filter counts for all threads, also for those
// that the kernel spares. Safe anywhere, also inside malloc and signal handlers.
#pragma once

#include "share/protocol/library_calls.h"

#include <errno.h>
#include <linux/filter.h>

enum { SANDBOX_DENIED = -EPERM };

// The call's result, a negative errno, or SANDBOX_DENIED.
long sandbox_call(long number, long a, long b, long c, long d, long e, long f);

// For a call that others make on our behalf. Between the first two, no filter is forced on this thread.
unsigned sandbox_hold(void);
void sandbox_let_go(unsigned hold);
bool sandbox_allows(long number, long first_argument);

// The name of a call that these purposes require and a filter forbids, or NULL.
const char *sandbox_objection(unsigned purposes);
// The same, or of one that a filter answers with a signal, and that is made for the `unchecked` purposes
// without passing through here.
const char *sandbox_objection_unchecked(unsigned purposes, unsigned unchecked);

// Before the kernel gets it. A NULL `code` forbids every call. A filter that a vfork child installs spares
// its parent, whose id is then `spared_pid`. The result is for sandbox_remove, should the kernel refuse it.
struct sandbox_filter *sandbox_add(const struct sock_filter *code, size_t length, int32_t spared_pid);
void sandbox_remove(struct sandbox_filter *filter);

// Whether a hold of this number, 0 or 1, is left. Those that begin from now on get the other.
bool sandbox_has_hold(unsigned hold);
