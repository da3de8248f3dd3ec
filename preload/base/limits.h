// Checks the program's resource limits, so that the library's memory and descriptors never make one of the
// program's calls fail. Safe inside malloc.
#pragma once

#include "share/protocol/wire.h"

// This is true if a seccomp filter may forbid the system calls that only serve resource limits. It is never
// cleared, because a filter cannot be removed.
extern bool omits_limit_calls;

// Duplicates the descriptor at or above the soft limit. Returns the copy or a negative errno. No other thread
// may be alive.
long limits_duplicate_above(int fd);

// These name the limit that the program would not have hit without `our_size` bytes of the library's, or
// return WIRE_NO_FAILURE. The first is for a failed request of `size` bytes, the second for a failed
// mlockall.
enum wire_failure limits_allocation_failure(uint64_t our_size, uint64_t size);
enum wire_failure limits_lock_failure(uint64_t our_size);
