// Keeps the library from costing a program what its resource limits would give it. Safe inside malloc.
#pragma once

#include "preload/call.h"
#include "preload/session.h"

void limits_init(const struct session_settings *settings);
// Whether the system calls that serve this are safe.
bool limits_may_call(void);

// A copy of the descriptor at the soft limit or above, or a negative errno. Only with no other thread alive.
long limits_duplicate_above(int fd);

// For a hook whose call has failed to get this much memory. Leaves the hook. True if the library's memory
// stood in the way: the recording has then ended, and the call is to be made again.
bool limits_leave_and_make_room(struct recorder *recorder, uint64_t size);

call_hook hook_mlockall;
