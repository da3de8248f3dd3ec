// Adds the blocks of an interpreter's own allocator to a heap, so that each byte counts once.
#pragma once

#include "reader/heap/heap.h"

// A runtime fills in the first two, in any order.
struct script_blocks {
    // Its allocator's memory, which may lie inside blocks of malloc. Pointers in the part of it that is in no
    // block hold nothing, so leave out any part whose blocks are not known for certain.
    range_list memory;
    block_list used; // any that is not inside `memory`, or overlaps another, is left out
    range_list backing; // the blocks of malloc that `memory` has been cut out of
};

static inline void script_add_block(struct script_blocks *blocks, uint64_t start, uint64_t size)
{
    if (size && size < (uint64_t)1 << 47)
        vector_push(&blocks->used, (struct heap_block){start, size});
}

// Returns the anonymous memory that is not malloc's, in which an allocator's own mappings may be.
range_list script_memory_outside(const struct heap *heap, const struct space *space);

// Moves the blocks into the heap, and merges `memory`. Returns false if any had to be left out.
bool script_blocks_join(struct script_blocks *blocks, struct heap *heap, struct space *space);
void script_blocks_deinit(struct script_blocks *blocks);
