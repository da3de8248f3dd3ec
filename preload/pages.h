// The library's mappings. They stay out of a program's mlockall, which would fill them and count them
// against its limit. Safe anywhere, also inside malloc and signal handlers.
#pragma once

#include "preload/system.h"

static inline void *mapping_or_null(long result)
{
    return result < 0 ? NULL : (void *)result;
}

// NULL on failure.
void *map_private(size_t size);
void *map_private_for_good(size_t size);
// The address, or a negative errno.
long map_shared(int fd, size_t size);
void unmap(void *start, size_t size);

// From now on the kernel may lock every new mapping.
void pages_expect_locking(void);
// Finds out whether it does, and if so unlocks what outlives sessions.
void pages_detect_locking(void);

void pages_unlock(void *start, size_t size);
// The library itself, its thunks, and what was mapped for good.
void pages_unlock_lasting(void);
