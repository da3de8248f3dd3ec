// Finds the chunks that look used but are free: those in an arena's fastbins or a thread's cache.
#pragma once

#include "reader/heap/malloc/heap.h"

enum listing { NOT_LISTED, IN_FASTBIN, IN_THREAD_CACHE };

// Sets an enum listing for each of heap->blocks.
void free_lists_find(struct heap *heap, struct space *space, uint8_t *listings);
