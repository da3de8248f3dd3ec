// A call tree without its small branches, either top-down or bottom-up.
#pragma once

#include "reader/analysis/stacks/call_tree.h"

struct branch {
    uint32_t location, depth;
    uint32_t parent, child_count; // the first is an index in the tree
    struct weights weights;
    uint64_t children_cost;
};

// Each branch is followed by its children, largest first. The first branch is the root, which has no
// location.
typedef VECTOR(struct branch) pruned_tree;

struct pruned_tree_request {
    enum cost_kind cost;
    enum merge_by merge_by;
    bool reverse;
    bool from_sites; // with `reverse`: leave out the wrappers
    double smallest_share; // smaller branches are left out; their parents still count them
};

pruned_tree pruned_tree_of(const struct profile *profile, struct pruned_tree_request request);
