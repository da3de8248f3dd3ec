// Costs by place in a tree, step of birth and step of change, from which the page sums any range of time
// exactly. Where they would be too many, steps get longer and light nodes are merged; nothing is dropped.
#pragma once

#include "reader/report/html/trees.h"
#include "reader/report/report.h"

// The location of a node that stands for those merged.
enum { LOCATION_OTHER = ID_NONE };

// Allocating stacks that end at one node, and that suppressions treat alike.
struct holder {
    uint32_t node, member;
    bool is_base;
    uint64_t fewest_unsuppressed; // with fewer leaked blocks than this, its leak is suppressed
    uint64_t peak, cell_count;
};

struct cell {
    uint32_t holder;
    uint16_t born, changed;
    struct costs costs;
};

struct cell_table {
    const struct ranked_tree *ranked;
    size_t ranked_count; // how many of its nodes are kept
    VECTOR(struct call_node) nodes; // those, and then the nodes for what was merged
    VECTOR(struct holder) holders;
    uint32_t *holder_of; // for each allocating stack
    VECTOR(struct cell) cells; // in the end, sorted by holder
    struct id_map cell_ids;
};

struct cell_tables {
    const struct profile *profile;
    struct suppression **rules; // for each allocating stack
    size_t most_cells; // in each table
    VECTOR(uint64_t) steps; // their bounds, on the clock of --from; at least two
    bool steps_are_chunks;
    struct cell_table down, up;
};

// Reads the profile's chunks once more.
void cell_tables_init(struct cell_tables *tables, const struct report *report,
                      const struct ranked_trees *trees, size_t most_cells);
void cell_tables_deinit(struct cell_tables *tables);
