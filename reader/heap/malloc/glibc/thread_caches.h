// Finds each thread's cache of freed blocks (tcache), by the pointer to it in glibc's thread-local data. A
// cache is itself a block, whose size varies with the chunk that it was cut from.
#pragma once

#include "reader/heap/malloc/glibc/free_lists.h"

// Marks the cached blocks, and makes each cache a root.
void thread_caches_find(struct free_lists *lists);
