// Tells the reader which of jemalloc's arenas a thread's blocks come from when no flag names one. As in
// MALLOCX_ARENA and on the wire, an arena's number is its index + 1. Only the arenas that the program has
// created can be reset, so the others count as 0.
//
// The thread's state has the number. A thread that may have chosen its arena before the attach has
// ARENA_UNKNOWN, and asks once jemalloc has given it a block: only then is it surely not inside jemalloc.
#pragma once

#include "preload/events/session.h"
#include "share/protocol/allocators.h"

// A MIB is a control's name as an array of numbers. That of "arena.N.reset" has N in the middle.
enum { LONGEST_MIB = 3, MOST_ARENAS = 4095 };

// Returns the MIB's length, or 0.
size_t arenas_find_mib(union mallctl_hook hook, const char *name, size_t mib[LONGEST_MIB]);

// Asks jemalloc for the calling thread's arena. `hook` says whether `control` is mallctl or mallctlbymib.
uint32_t arenas_ask(uintptr_t control, union mallctl_hook hook);

void arenas_tell(struct recorder *recorder, uintptr_t frame, uintptr_t original);

// Call this in a hook, between the allocator's call and the record of its block.
ALWAYS_INLINE void arenas_before_block(struct recorder *recorder, uintptr_t frame, uintptr_t original)
{
    if (unlikely(recorder->watches_arena))
        arenas_tell(recorder, frame, original);
}
