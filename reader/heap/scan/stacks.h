// Tells the live part of each thread's stack from its thread-local data and from what is left over.
#pragma once

#include "reader/heap/space.h"

// Adds to `stale` what lies below a stack pointer, and the stacks that glibc keeps of ended threads.
// Where a stack's bounds are not certain, nothing of it is stale.
void stacks_find(struct space *space, span_list *live, span_list *stale);
