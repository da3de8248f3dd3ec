// Allocating stacks summed up by an id, such as a call tree's node or a location, and ranked.
#pragma once

#include "reader/analysis/trend.h"

struct tally {
    uint32_t id;
    uint32_t member; // one of its allocating stacks
    struct costs costs, base;
    struct changes *changes;
    // Set by tallies_rank: the cost, or against a base the size of its change.
    uint64_t rank_cost;
    struct trend trend;
};

// Starts zeroed.
struct tallies {
    VECTOR(struct tally) list;
    struct id_map indexes;
};

void tallies_deinit(struct tallies *tallies);
void tallies_add(struct tallies *tallies, uint32_t id, const struct profile *profile,
                 const struct allocating_stack *stack);

// Puts the costliest first. Drops those without the cost, unless `keep_growing` and they are.
// Nothing may be added afterwards.
void tallies_rank(struct tallies *tallies, const struct profile *profile, enum cost_kind kind,
                  bool keep_growing);
