// An index that finds the heap block into which an address points.
#pragma once

#include "share/util/id_map.h"

enum { MOST_SLACK = (1 << 15) - 1, MOST_BLOCKS = ID_NONE - 1 };

struct heap_block {
    uint64_t start;
    uint64_t size : 48; // all of these bytes are searched for pointers
    uint64_t slack : 15; // unrequested bytes at the end; a pointer beyond their start holds nothing
    uint64_t is_root : 1;
};

typedef VECTOR(struct heap_block) block_list;

// A run of blocks that lie close together. Its addresses are divided into equal intervals, one for each slot.
struct block_cluster {
    uint64_t start, end;
    size_t first_slot;
    unsigned shift;
};

struct block_index {
    const struct heap_block *blocks; // by address, none overlapping
    uint32_t count;
    uint64_t start, end;
    VECTOR(struct block_cluster) clusters;
    uint32_t *slots; // for each interval, the last block that starts no later than the interval
    size_t slot_count;
};

void block_index_init(struct block_index *index, const struct heap_block *blocks, uint32_t count);
void block_index_deinit(struct block_index *index);

// Returns the block that contains the address, or ID_NONE.
uint32_t block_index_find(const struct block_index *index, uint64_t address);

// Returns the number of blocks that start before the address.
uint32_t block_index_count_before(const struct block_index *index, uint64_t address);

// Gives the last block that starts no later than each address. It may give ID_NONE instead where the address
// is 16 bytes or more beyond that block. The addresses are looked up together, so that the cache misses
// overlap.
void block_index_find_nearest(const struct block_index *index, const uint64_t *addresses, size_t count,
                              uint32_t *found);
