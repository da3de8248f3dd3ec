// The HTML report's two call trees. Each keeps its heaviest nodes, in order of weight, so that any first
// part of it is a smaller tree of the same kind. A stack's weight is the sum of its shares of every cost.
#pragma once

#include "reader/analysis/call_tree.h"
#include "reader/analysis/trend.h"

// Where an allocating stack ends in a tree.
struct tree_place {
    uint32_t node; // ID_NONE if it counted no allocation
    bool is_cut; // its further frames were left out
};

struct ranked_tree {
    VECTOR(struct call_node) nodes; // a parent comes before its children
    struct tree_place *places; // for each allocating stack
};

struct ranked_site {
    struct trend trend;
    uint32_t heaviest_stack;
};

struct ranked_trees {
    struct ranked_tree down; // from the outermost callers, by function
    struct ranked_tree up; // from the sites to their callers, by line
    VECTOR(struct ranked_site) sites; // those of `up`'s nodes from 1 on
};

void ranked_trees_init(struct ranked_trees *trees, const struct profile *profile, size_t most_nodes);
void ranked_trees_deinit(struct ranked_trees *trees);
