// Makes the library's memory mappings. They are kept out of a program's mlockall, which would populate them
// and count them against its limit. Safe anywhere, including inside malloc and signal handlers.
#pragma once

#include "preload/base/system.h"
#include "share/protocol/wire.h"

static inline void *mapping_or_null(long result)
{
    return result < 0 ? NULL : (void *)result;
}

// These return NULL on failure. A permanent mapping outlives sessions and is never unmapped.
void *map_private(size_t size);
void *map_permanent(size_t size);
// Returns the address or a negative errno.
long map_shared(int fd, size_t size);
void unmap(void *start, size_t size);

// An action is `unmap` or `pages_unlock`.
typedef void mapping_action(void *start, size_t size);

// Applies the action, unless it is NULL, to a mapping that may be NULL. Returns the mapping's size.
static inline size_t mapping_apply(mapping_action *action, void *start, size_t size)
{
    if (start && action)
        action(start, size);
    return start ? size : 0;
}

// Says why memory could not be mapped.
enum wire_failure pages_failure(void);

// Notes that the kernel may lock every new mapping from now on.
void pages_expect_locking(void);
// Finds out whether the kernel locks new mappings, and if so calls pages_unlock_permanent.
void pages_detect_locking(void);

void pages_unlock(void *start, size_t size);
// Unlocks the library itself, its thunks and its permanent mappings.
void pages_unlock_permanent(void);
