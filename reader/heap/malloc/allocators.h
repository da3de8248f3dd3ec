// The list of the allocators that the reader knows, and the questions that are put to all of them.
#pragma once

#include "reader/heap/heap.h"

// Ends with NULL.
extern const struct allocator *const allocators[];

// Walks the heaps of all allocators that have one in the space. heap_deinit() must follow.
void allocators_walk(struct heap *heap, struct space *space);

// Returns the allocator that a library with this file name provides, or NULL.
const struct allocator *allocator_of_library(const char *file_name);

// Names an allocator whose heap the walk has left out, mostly by its module's file name, or returns NULL.
const char *allocators_find_unsupported(const struct heap *heap, struct space *space);
