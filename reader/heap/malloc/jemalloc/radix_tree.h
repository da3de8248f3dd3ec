// jemalloc's radix tree, which leads from a page to the descriptor of its extent. It has an entry for the
// first and the last page of every extent, so it lists the whole heap in order of address.
#pragma once

#include "reader/heap/malloc/jemalloc/state.h"

// The root is a static array. The other nodes lie in the base, and a leaf has an entry for each page.
enum { SMALLEST_LEAF = 512 << 10, SHORTEST_LEAF_SPAN = 128 << 20, ENTRY_IS_SLAB = 1, ENTRY_CLASS_SHIFT = 48 };

// Adds the root of each jemalloc in the space. Its value is the index of a region of the module that has it.
void radix_trees_find(struct space *space, const struct jemalloc_base *base, range_list *roots);

// Lists the extents, with the words of their descriptors still undecoded.
void radix_tree_read(struct jemalloc_heap *heap, struct range root);
