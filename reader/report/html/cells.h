// Cells hold costs by stack set, step of allocation and step of change, so that the page gets any range of
// time by adding cells up. If there would be too many, steps get longer and light nodes are merged; no cost
// is dropped.
#pragma once

#include "reader/report/html/trees.h"
#include "reader/report/report.h"

// The location of an "[other]" node, which stands for merged nodes.
enum { LOCATION_OTHER = ID_NONE };

// A set of allocating stacks that end at one node, and that suppressions treat alike.
struct stack_set {
    uint32_t node, member;
    bool is_base;
    struct block_counts suppressed; // the numbers of leaked blocks at which it is suppressed
    uint64_t peak, cell_count;
};

struct cell {
    uint32_t stack_set;
    uint16_t allocated, changed;
    struct costs costs;
    uint64_t ended_bytes; // they stay leaked, but went with a merged process that had ended
};

struct cell_table {
    const struct ranked_tree *ranked;
    size_t ranked_count; // how many of its nodes are kept
    call_node_list nodes; // the kept nodes, followed by the "[other]" nodes
    VECTOR(struct stack_set) stack_sets;
    uint32_t *stack_set_of; // for each allocating stack
    VECTOR(struct cell) cells; // sorted by stack set once complete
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

// This reads the profile's chunks once more.
struct cell_tables cell_tables_of(const struct report *report, const struct ranked_trees *trees,
                                  size_t most_cells);
void cell_tables_deinit(struct cell_tables *tables);

// Returns the last step that starts at or before the time, or else the first step.
uint16_t cell_tables_step_at(const struct cell_tables *tables, uint64_t time_us);
