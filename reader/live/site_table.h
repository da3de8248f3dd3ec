// The rows of the live view: a source's allocating stacks grouped by site, and those of one site by stack.
#pragma once

#include "reader/analysis/load/tail.h"
#include "reader/analysis/stacks/aggregates.h"
#include "reader/analysis/stacks/call_tree.h"

enum order { BY_GROWTH, BY_LIVE_BYTES, BY_ALLOCATIONS, BY_ALLOCATION_RATE };

// Starts zeroed. It serves one source of one trace; call site_table_deinit before showing another. A row's
// `base` has its live bytes and allocations as they were about RECENT_US ago.
struct site_table {
    struct aggregate totals; // of all stacks, whatever the filter
    // Both are sorted as requested. The ids are the sites' locations, and the stacks' nodes in `tree`.
    struct aggregates rows, stacks;
    struct call_tree tree;

    struct sites sites;
    uint64_t symbol_records; // the tail's count when `sites` was made
    VECTOR(uint32_t) site_of_owner;
};

// `filter` is a pattern as for --focus, or empty. `opened` is an allocating stack of the site whose stacks
// are wanted, or ID_NONE.
void site_table_update(struct site_table *table, const struct tail *tail, uint32_t source, enum order order,
                       const char *filter, uint32_t opened);
void site_table_deinit(struct site_table *table);

// Returns the row of an allocating stack's site, or NULL.
const struct aggregate *site_table_find(const struct site_table *table, uint32_t owner);

// Returns the recent change in a row's live bytes or allocations. It may be negative.
static inline uint64_t row_recent(const struct aggregate *row, enum cost_kind kind)
{
    return row->costs.of[kind] - row->base.of[kind];
}
