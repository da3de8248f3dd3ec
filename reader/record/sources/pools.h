// Which live blocks belong to which pool, so that a reset takes time in proportion to their number.
#pragma once

#include "reader/record/sources/blocks.h"

struct pool {
    uint64_t address;
    VECTOR(uint64_t) members;
};

// Both tables hold a pool's index as their origin; `members` holds the block's place in it as its size.
struct pools {
    struct blocks by_address, members;
    VECTOR(struct pool) list;
    VECTOR(uint32_t) unused;
};

void pools_init(struct pools *pools);
void pools_deinit(struct pools *pools);

// Neither address is 0, and the block is in no pool.
void pools_enter(struct pools *pools, uint64_t pool, uint64_t block);

// Returns the pool that the block was in, or 0.
uint64_t pools_leave(struct pools *pools, uint64_t block);

// Takes any one block out of the pool; 0 once it is empty.
uint64_t pools_take_member(struct pools *pools, uint64_t pool);
