// Finds the live part of each thread's stack, as opposed to its thread-local data and its dead frames.
#pragma once

#include "reader/heap/space.h"

// Adds to `stale` what lies below a stack pointer, and the stacks that glibc keeps of ended threads.
// Where a stack's bounds are not certain, or it cannot be unwound, nothing of it is stale.
void stacks_find(struct space *space, range_list *live, range_list *stale);
