// Sorts a heap's blocks into groups of one reachability, type and size. That is all that the search for
// holders needs of a block, in a fraction of the memory.
#pragma once

#include "reader/heap/holders/types.h"
#include "reader/trace/snapshot_format.h"

struct group {
    enum reachability reachability;
    uint32_t type;
    uint64_t size, count;
};

// This is also a VECTOR. A zeroed structure may be deinitialised.
struct groups {
    struct group *items;
    size_t count, capacity;
    uint32_t *of_block;
};

// Takes over the types' `of_block`.
void groups_init(struct groups *groups, struct types *types, const uint8_t *reachabilities);
void groups_deinit(struct groups *groups);

static inline const struct group *group_of(const struct groups *groups, uint32_t block)
{
    return &groups->items[groups->of_block[block]];
}
