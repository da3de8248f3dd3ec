// Finds where the chunks of glibc's arenas lie, and the chunks that are mappings of their own.
#pragma once

#include "reader/heap/malloc/heap.h"

// Fills heap->segments, in no order, and `blocks`, which still has those in fastbins and thread caches.
void segments_walk(struct heap *heap, struct space *space, block_list *blocks);
