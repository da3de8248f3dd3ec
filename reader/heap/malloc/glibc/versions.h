// Tells glibc's version, and checks the walk of a version that is newer than those whose source was read.
// Such a heap is believed only where glibc's own bookkeeping confirms the walk.
#pragma once

#include "reader/heap/malloc/glibc/free_lists.h"

enum { NEWEST_KNOWN_MINOR = 43 };

// Returns N for glibc 2.N, more for a later major version, and 0 if no module tells. Sets `name` unless it is
// 0.
unsigned glibc_version(struct space *space, char name[ALLOCATOR_VERSION_SIZE]);

// Notes damage in the heap if something contradicts the walk, or if a count that confirms it is missing.
void versions_check_walk(const struct free_lists *lists);
