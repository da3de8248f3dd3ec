// The blocks that a scan is about, and which of them an address points into.
#pragma once

#include "share/util/id_map.h"

enum { MOST_SLACK = (1 << 15) - 1, MOST_BLOCKS = ID_NONE - 1 };

struct heap_block {
    uint64_t start;
    uint64_t size : 48; // all of this is searched for pointers
    uint64_t slack : 15; // the end that was not asked for; a pointer to there does not count
    uint64_t is_root : 1;
};

// Blocks that lie close together, with a table from address to block.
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
    uint32_t *slots; // for each stretch of a cluster, the last block that starts no later than it does
    size_t slot_count;
};

void block_index_init(struct block_index *index, const struct heap_block *blocks, uint32_t count);
void block_index_deinit(struct block_index *index);

// ID_NONE where an address points into no block. Many at once, so that the cache misses overlap.
void block_index_find_all(const struct block_index *index, const uint64_t *addresses, size_t count,
                          uint32_t *found);

static inline uint32_t block_index_find(const struct block_index *index, uint64_t address)
{
    uint32_t found;
    block_index_find_all(index, &address, 1, &found);
    return found;
}
