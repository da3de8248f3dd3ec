// Decodes the descriptors of extents, and lists the blocks in them.
#pragma once

#include "reader/heap/malloc/jemalloc/state.h"

// Returns the usable size of a size class, or 0 if there is no such class.
uint64_t jemalloc_class_size(const struct jemalloc_layout *layout, uint64_t number);

// Sets the heap's layout, and each extent's use. Returns false if the extents fit no known layout.
bool extents_decode(struct jemalloc_heap *heap);

// Fills in the result's blocks, including those that are in threads' caches.
void extents_list_blocks(struct jemalloc_heap *heap);
