// The large branches of a call tree, from the outermost callers down or from the allocating end up.
#pragma once

#include "reader/analysis/call_tree.h"

struct weights {
    uint64_t cost, base;
    uint64_t size; // sums the larger of the two for each stack, so that what has gone still shows
};

struct branch {
    uint32_t location, depth;
    uint32_t child_count;
    struct weights weights;
};

// Each branch is followed by its children, largest first. The first is the root, and has no location.
typedef VECTOR(struct branch) outline;

struct outline_request {
    enum cost_kind cost;
    enum merge_by merge_by;
    bool reverse;
    bool from_sites; // with `reverse`: leave out the wrappers
    double smallest_share; // smaller branches are left out; their parents still count them
};

outline outline_of(const struct profile *profile, struct outline_request request);
