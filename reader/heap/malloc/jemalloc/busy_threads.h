// Tells which of jemalloc's structures a stopped thread may be changing: those that it has pointers to.
#pragma once

#include "reader/heap/malloc/jemalloc/state.h"

// How far above the stack pointer jemalloc's frames reach: in a function that calls little, on the way to a
// system call, and while it flushes the largest possible bin of a cache.
enum { LEAF_FRAMES = 256, CALL_FRAMES = 4 << 10, FLUSH_FRAMES = 24 << 10 };

void busy_threads_find(struct jemalloc_heap *heap);

// Whether such a thread has a pointer into the range, in a register or within `depth` bytes of its stack.
bool busy_threads_point_to(const struct jemalloc_heap *heap, uint64_t start, uint64_t size, uint64_t depth);
