// Tracks which live blocks belong to which pool, so that a reset takes time in proportion to the pool's size.
#pragma once

#include "reader/record/sources/blocks.h"

struct pool {
    uint64_t address;
    VECTOR(uint64_t) members;
};

// Both tables store a pool's index in a block's bucket field. `members` also stores the block's position
// among the pool's members in the size field.
struct pools {
    struct blocks by_address, members;
    VECTOR(struct pool) list;
    VECTOR(uint32_t) unused;
};

void pools_init(struct pools *pools);
void pools_deinit(struct pools *pools);

// Neither address may be 0, and the block must not be in a pool yet.
void pools_enter(struct pools *pools, uint64_t pool, uint64_t block);

// Returns the pool that the block was in, or 0.
uint64_t pools_leave(struct pools *pools, uint64_t block);

// Removes any one block from the pool and returns it. Returns 0 if the pool is empty.
uint64_t pools_take_member(struct pools *pools, uint64_t pool);
