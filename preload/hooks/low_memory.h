// Ends the recording and frees its memory when that would let a failed call of the program's succeed.
#pragma once

#include "preload/base/call.h"
#include "preload/events/session.h"

// Leaves a hook whose call has failed to get `size` bytes. Returns true if the library's memory was in the
// way. The recording has then ended, and the call is to be repeated.
bool low_memory_leave_and_free(struct recorder *recorder, uint64_t size);

call_hook hook_mlockall;
