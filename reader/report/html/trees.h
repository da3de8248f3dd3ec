// The HTML page's two call trees. Each keeps its heaviest nodes in order of weight, so any prefix of it is a
// smaller tree of the same kind. A stack's weight is the sum of its shares of every cost.
#pragma once

#include "reader/analysis/stacks/call_tree.h"
#include "reader/analysis/stacks/samples.h"

// The node at which an allocating stack ends in a tree.
struct tree_place {
    uint32_t node; // ID_NONE if it counted no allocation
    bool is_cut; // its further frames were left out
};

struct ranked_tree {
    call_node_list nodes; // a parent comes before its children
    struct tree_place *places; // for each allocating stack
};

struct ranked_site {
    struct trend trend;
    enum trend_kind trend_kind;
    uint32_t heaviest_stacks[COST_KINDS]; // with a base, those that have changed most
    uint32_t inner_line; // the library's line that it allocates in, or else its own location
    VECTOR(uint32_t) wrappers; // the locations that its stacks have between it and the allocator
};

struct ranked_trees {
    struct ranked_tree down; // from the outermost callers, by function, file and module
    struct ranked_tree up; // from the sites to their callers, by line
    VECTOR(struct ranked_site) sites; // one for each of `up`'s nodes from 1 on that is a site
};

struct ranked_trees ranked_trees_of(const struct profile *profile, size_t most_nodes);
void ranked_trees_deinit(struct ranked_trees *trees);
