// Groups allocating stacks by an id, such as a call tree's node or a location, sums their costs and ranks
// them.
#pragma once

#include "reader/analysis/stacks/samples.h"

struct aggregate {
    uint32_t id;
    uint32_t member; // one of its allocating stacks
    struct costs costs, base;
    struct changes *changes;
    struct trend trend;
    uint64_t rank_cost; // set by aggregates_rank; with a base, it is the size of the change in the cost
};

// Starts zeroed.
struct aggregates {
    VECTOR(struct aggregate) list;
    struct id_map indexes;
};

void aggregates_deinit(struct aggregates *aggregates);

// Adds the stack to the aggregate with that key, and returns the aggregate. The key's lower half is its id.
struct aggregate *aggregates_add(struct aggregates *aggregates, uint64_t key, const struct profile *profile,
                                 const struct allocating_stack *stack);

enum trend_kind aggregate_trend_kind(const struct aggregate *aggregate, const struct profile *profile);

// Sorts the costliest first, and drops those whose cost is 0. With `keep_growing`, those that are growing
// stay and come first, those of the fastest site first. Nothing may be added afterwards.
void aggregates_rank(struct aggregates *aggregates, enum cost_kind kind, bool keep_growing);

// Sums the stacks by group, such as the name of a pool. The ids are the groups' locations, and stacks without
// a group are left out. The result is ranked by `kind`.
struct aggregates aggregates_by_group(const struct profile *profile, enum cost_kind kind);
