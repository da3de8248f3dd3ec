// The costs of a stack, a site or a whole trace: bytes, counts, lifetimes and sizes.
#pragma once

#include "share/util/compiler.h"

#include <stdbool.h>
#include <stdint.h>

enum cost_kind {
    COST_LEAKED,
    COST_PEAK,
    COST_ALLOCATIONS,
    COST_ALLOCATED,
    COST_TEMPORARY,
    COST_UNREACHABLE,
    COST_KINDS
};

struct costs {
    uint64_t of[COST_KINDS];
    uint64_t frees, leaked_blocks;
    uint64_t lifetimes_us, longest_us; // of the blocks that were freed
    uint64_t collections, most_collections; // the same lifetimes, in garbage collections
    uint64_t unreachable_blocks, indirectly_unreachable; // the second is in bytes
    uint64_t size_classes; // has a bit for each size class that was allocated
    uint64_t last_allocation_us;
};

ALWAYS_INLINE void costs_add(struct costs *sum, const struct costs *part)
{
#pragma GCC unroll 6
    for (int kind = 0; kind < COST_KINDS; kind++)
        sum->of[kind] += part->of[kind];
    sum->frees += part->frees;
    sum->leaked_blocks += part->leaked_blocks;
    sum->lifetimes_us += part->lifetimes_us;
    sum->longest_us = MAXIMUM(sum->longest_us, part->longest_us);
    sum->collections += part->collections;
    sum->most_collections = MAXIMUM(sum->most_collections, part->most_collections);
    sum->unreachable_blocks += part->unreachable_blocks;
    sum->indirectly_unreachable += part->indirectly_unreachable;
    sum->size_classes |= part->size_classes;
    sum->last_allocation_us = MAXIMUM(sum->last_allocation_us, part->last_allocation_us);
}

static inline bool cost_is_count(enum cost_kind kind)
{
    return kind == COST_ALLOCATIONS || kind == COST_TEMPORARY;
}

static inline bool costs_have_allocations(const struct costs *costs)
{
    return costs->of[COST_ALLOCATIONS] || costs->of[COST_ALLOCATED];
}

// These two return bounds on the sizes of the blocks.
static inline uint64_t costs_smallest_size(const struct costs *costs)
{
    return (costs->size_classes & -costs->size_classes) / 2;
}

static inline uint64_t costs_largest_size(const struct costs *costs)
{
    return costs->size_classes ? ((uint64_t)1 << (63 - __builtin_clzll(costs->size_classes))) - 1 : 0;
}
