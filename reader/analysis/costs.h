// What a stack, a site or a whole trace has cost.
#pragma once

#include <stdint.h>

enum cost_kind { COST_LEAKED, COST_PEAK, COST_ALLOCATIONS, COST_ALLOCATED, COST_TEMPORARY, COST_KINDS };

struct costs {
    uint64_t of[COST_KINDS];
    uint64_t frees, leaked_blocks;
};

static inline void costs_add(struct costs *sum, const struct costs *part)
{
    for (int kind = 0; kind < COST_KINDS; kind++)
        sum->of[kind] += part->of[kind];
    sum->frees += part->frees;
    sum->leaked_blocks += part->leaked_blocks;
}
