// Keeps memattach within reach of a process that enters another network or user namespace. Its socket does
// not exist in the first, and has another owner in the second. So the process connects before it moves, and
// says afterwards where it is.
#pragma once

#include "preload/base/call.h"
#include "preload/hooks/process_counts.h"

// Returns a socket for request_move if these flags of clone need one, or else -1.
long namespaces_connect(const struct session_view *view, uint64_t flags);

// `flags` are those of unshare, and `type` is that of setns. Both may make the call.
void namespaces_unshare(struct call *call, uint64_t flags);
void namespaces_enter(struct call *call, int type);

call_hook hook_unshare, hook_setns;
