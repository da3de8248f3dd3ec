// Finds where the chunks of glibc's arenas lie, and the chunks that are mappings of their own.
#pragma once

#include "reader/heap/malloc/glibc/state.h"

// Fills in heap->segments, in no order, and heap->found.
void segments_walk(struct glibc_heap *heap);
