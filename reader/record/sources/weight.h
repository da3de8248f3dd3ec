// Says how many allocations and bytes a recorded block stands for.
#pragma once

#include "reader/record/sources/blocks.h"

#include <math.h>

struct weight {
    uint64_t count, bytes;
};

// A block is sampled if any of its bytes is. Both results are rounded at random so that fractions add up, but
// always the same way for one block. An interval of 0 means that every block is recorded.
static inline struct weight weight_of(const struct block *block, uint64_t sample_interval)
{
    if (!sample_interval)
        return (struct weight){1, block->size};
    double size = (double)MAXIMUM(block->size, 1), count = -1 / expm1(-size / (double)sample_interval);
    double fraction = (double)(hash_pair(hash_pair(block->address, block->allocated_us), 0) >> 11) * 0x1p-53;
    return (struct weight){(uint64_t)(count + fraction),
                           (uint64_t)MINIMUM((double)block->size * count + fraction, 0x1p48 - 1)};
}
