// Merges stacks that read the same: by function alone, or by source line too. Inlined calls become
// nodes like any other. Only the stacks that are asked for are entered.
#pragma once

#include "reader/analysis/profile.h"

enum merge_by { MERGE_BY_FUNCTION, MERGE_BY_LINE };

struct call_node {
    uint32_t parent; // CALL_ROOT for an outermost frame
    uint32_t location;
};

enum { CALL_ROOT };

struct call_tree {
    const struct profile *profile;
    enum merge_by merge_by;
    VECTOR(struct call_node) nodes;
    struct id_map node_ids;
    uint32_t *node_of_stack;
    VECTOR(uint32_t) unentered;
};

void call_tree_init(struct call_tree *tree, const struct profile *profile, enum merge_by merge_by);
void call_tree_deinit(struct call_tree *tree);

// The stack's innermost node.
uint32_t call_tree_enter(struct call_tree *tree, uint32_t stack);

// From a stack's innermost node, the node of its site. `wrapper` gets the one that the site calls, or
// CALL_ROOT.
uint32_t call_tree_leave_site(const struct call_tree *tree, uint32_t node, uint32_t site, uint32_t *wrapper);

// Equal for locations that the tree merges.
static inline uint32_t call_tree_label(const struct call_tree *tree, uint32_t location)
{
    return tree->merge_by == MERGE_BY_LINE ? location : tree->profile->locations.items[location].function;
}

static inline const struct location *call_tree_location(const struct call_tree *tree, uint32_t node)
{
    return &tree->profile->locations.items[tree->nodes.items[node].location];
}
