// Sums a snapshot's blocks by reachability, type and size, after the filters. It also decodes the snapshot's
// figures on free memory.
#pragma once

#include "reader/report/report.h"
#include "reader/trace/snapshot_format.h"

// The first four add up to SHARE_USED. The last is a part of SHARE_UNREACHABLE.
enum share {
    SHARE_ANCHORED,
    SHARE_STACK_ONLY,
    SHARE_UNREACHABLE,
    SHARE_UNDECIDED,
    SHARE_USED,
    SHARE_UNREFERENCED,
    SHARE_COUNT,
};

struct amount {
    uint64_t blocks, bytes;
};

struct summary_row {
    const char *name; // a type, or a size as "48 bytes"
    uint64_t key; // the size, or the type's string id, which is 0 for blocks without a type
    struct amount of[SHARE_COUNT], base[SHARE_COUNT];
    uint64_t rank;
};

struct summary_table {
    VECTOR(struct summary_row) rows; // the costliest first; none without the report's cost
    struct id_map by_key;
};

struct summary_arena {
    uint64_t pid, number, of[ARENA_COLUMNS];
    enum arena_kind kind;
    bool knows_resident;
};

struct snapshot_summary {
    struct summary_row totals;
    struct summary_table types, sizes;
    // These three leave out the base, and ignore the filters.
    VECTOR(struct summary_arena) arenas;
    struct amount free, free_by_class[64];
    uint64_t other_bytes;
};

void snapshot_summary_init(struct snapshot_summary *summary, const struct report *report);
void snapshot_summary_deinit(struct snapshot_summary *summary);

// Returns the share that corresponds to the report's cost.
static inline enum share share_of_cost(const struct report *report)
{
    return report->cost == COST_UNREACHABLE ? SHARE_UNREACHABLE : SHARE_USED;
}
