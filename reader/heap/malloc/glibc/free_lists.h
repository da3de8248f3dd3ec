// Follows the lists of chunks that look used but are free: an arena's fastbins, and the bins of a thread's
// cache.
#pragma once

#include "reader/heap/malloc/glibc/state.h"

enum listing { NOT_LISTED, IN_FASTBIN, IN_THREAD_CACHE };

// Each of these bins is for one size. Since glibc 2.42, further bins are each for sizes up to a power of two.
enum { SMALL_BINS = 64 };

struct free_lists {
    struct glibc_heap *heap;
    struct block_index index; // of heap->result->blocks
    uint8_t *listings; // an enum listing for each of them
    VECTOR(uint32_t) listed; // the blocks marked since the caller last emptied this
};

// Marks the blocks in the fastbins.
void free_lists_init(struct free_lists *lists, struct glibc_heap *heap);
void free_lists_deinit(struct free_lists *lists);

// Returns the block that starts at this address and is in no list yet, or ID_NONE.
uint32_t free_lists_block_at(const struct free_lists *lists, uint64_t address);

// Marks the blocks of one list. Returns false if the list is broken.
bool free_lists_follow(struct free_lists *lists, uint64_t link, unsigned bin, enum listing listing);
