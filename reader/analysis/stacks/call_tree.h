// A tree that merges stacks with equal functions, or with equal source lines. Inlined calls are nodes like
// any other. A stack is added to the tree only when it is asked for.
#pragma once

#include "reader/analysis/stacks/sites.h"

enum merge_by { MERGE_BY_FUNCTION, MERGE_BY_LINE, MERGE_BY_UNMOVED_LINE };

// A rebuild moves lines, so against a base, a function whose lines have moved is matched as a whole.
static inline enum merge_by finest_merge(const struct profile *profile)
{
    return profile->has_base ? MERGE_BY_UNMOVED_LINE : MERGE_BY_LINE;
}

struct call_node {
    uint32_t parent; // CALL_ROOT for an outermost frame
    uint32_t location;
};

typedef VECTOR(struct call_node) call_node_list;

enum { CALL_ROOT };

struct call_tree {
    const struct profile *profile;
    enum merge_by merge_by;
    call_node_list nodes;
    struct id_map node_ids;
    uint32_t *node_of_stack;
    uint32_t *labels; // by location; only for MERGE_BY_UNMOVED_LINE
    VECTOR(uint32_t) unentered;
};

struct weights {
    uint64_t cost, base;
    uint64_t size; // sums the larger of the two for each stack, so a stack that has shrunk stays visible
};

struct call_tree call_tree_of(const struct profile *profile, enum merge_by merge_by);
void call_tree_deinit(struct call_tree *tree);

// Adds the stack if it is new, and returns its innermost node.
uint32_t call_tree_enter(struct call_tree *tree, uint32_t stack);

// Adds the stack likewise, and returns the node of its site. Unless it is NULL, `wrapper` gets the node that
// the site calls, or CALL_ROOT.
uint32_t call_tree_enter_site(struct call_tree *tree, const struct sites *sites, uint32_t stack,
                              uint32_t *wrapper);

// Adds every stack that has a cost, and returns by node the weights of the stacks that end there. If `sites`
// is not NULL, stacks end at their sites. The caller frees the array.
struct weights *call_tree_weigh(struct call_tree *tree, enum cost_kind kind, const struct sites *sites);

// Returns a number that is equal for locations that the tree merges.
static inline uint32_t call_tree_label(const struct call_tree *tree, uint32_t location)
{
    if (tree->labels)
        return tree->labels[location];
    return tree->merge_by == MERGE_BY_LINE ? location : tree->profile->locations.items[location].function;
}

static inline const struct location *call_tree_location(const struct call_tree *tree, uint32_t node)
{
    return &tree->profile->locations.items[tree->nodes.items[node].location];
}
