// Finds each node's immediate dominator: the last node that every path from the root to it passes.
#pragma once

#include "reader/heap/holders/holder_graph.h"

struct dominators {
    uint32_t *of_node; // meaningless for the root, and for a node that it does not reach
    uint32_t *order, count; // the nodes that are reached; each is followed at once by all that it dominates
    const uint64_t *needed;
};

// Returns the set of the nodes that have several edges to them, and of all that lead to those. Any other node
// is simply dominated by its one holder, and in most heaps that spares the search most nodes.
uint64_t *dominators_needed(const struct holder_graph *graph);

// Covers the root and the nodes in `needed`, which must have all that lead to one of them.
void dominators_init(struct dominators *dominators, const struct holder_graph *graph, const uint64_t *needed);
void dominators_deinit(struct dominators *dominators);
