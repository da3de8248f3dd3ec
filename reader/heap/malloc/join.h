// Joins the heaps of a program that uses several allocators side by side.
#pragma once

#include "reader/heap/heap.h"

// Adds all of `part` to `whole`. Both still need heap_deinit().
void heaps_join(struct heap *whole, struct heap *part);

// The blocks must be in order of address.
void heaps_add_blocks(struct heap *whole, const struct heap_block *added, size_t added_count);
