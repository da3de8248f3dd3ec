// The graph from which holders are found. It knows nothing of languages: whatever walks a heap gives each
// edge a label and each node a shape, and drops the edges that hold nothing.
#pragma once

#include "reader/heap/holders/steps.h"
#include "reader/heap/scan/edges.h"

// An edge with this weakness holds nothing.
enum { EDGE_DROPPED = -1U };

// What a node is: a native type, or a script's class. Shape 0 is for nodes of which nothing is known.
struct shape {
    uint32_t name; // among the steps' names
    bool has_members; // the labels of its edges name them
    bool can_recur; // a path that comes to this shape again is a list or a tree, and goes back to that step
    bool needs_same_label; // for that, since a script uses one class for many things
};

struct holder_graph {
    uint32_t root; // the last node, whose edges come from all variables; their labels start with the variable
    const uint32_t *first; // where each node's edges start, and then their end
    const struct edge *edges;
    uint32_t *shape_of; // by node
    VECTOR(struct shape) shapes;
    const uint32_t *ahead; // as in scan/graph.h; may be NULL
    const struct script_graph *scripts; // may be NULL
};

// In a scattered list each step of a search would wait for memory. A zeroed structure is ready for use.
struct lookahead {
    uint32_t recent[4], count;
};

// Fetches the edges of a node that is due soon, and returns a later node for the caller to fetch its own data
// of.
static inline uint32_t look_ahead(struct lookahead *lookahead, const struct holder_graph *graph,
                                  uint32_t node)
{
    if (!graph->ahead || node == graph->root)
        return node;
    uint32_t later = graph->ahead[node],
             *oldest = &lookahead->recent[lookahead->count++ % LENGTH(lookahead->recent)];
    machine_prefetch(&graph->ahead[later]);
    machine_prefetch(&graph->first[later]);
    machine_prefetch(&graph->edges[graph->first[*oldest]]);
    return *oldest = later;
}

// NOLINTBEGIN(bugprone-macro-parentheses): `item` is being declared
#define for_each_held(item, graph, node) \
    for (const struct edge *item = (graph)->edges + (graph)->first[node], \
                           *end_ = (graph)->edges + (graph)->first[(node) + 1]; \
         item < end_; item++) \
        if (item->weakness != EDGE_DROPPED)
// NOLINTEND(bugprone-macro-parentheses)

// Returns a zeroed array with an item for each node.
static inline uint32_t *node_array(const struct holder_graph *graph)
{
    return with_huge_pages(must_calloc((size_t)graph->root + 1, sizeof(uint32_t)));
}

// Returns an empty set, with a bit for each node.
static inline uint64_t *node_set(const struct holder_graph *graph)
{
    return must_calloc(graph->root / 64 + 1, sizeof(uint64_t));
}

static inline bool node_set_has(const uint64_t *set, uint32_t node)
{
    return set[node / 64] >> node % 64 & 1;
}

static inline void node_set_add(uint64_t *set, uint32_t node)
{
    set[node / 64] |= (uint64_t)1 << node % 64;
}

struct node_cell {
    uint32_t value, next;
};

// A list of numbers for each node, in no order. It takes little memory where few nodes have any.
struct node_lists {
    uint32_t *heads; // 1 + an index into `cells`, or 0
    VECTOR(struct node_cell) cells;
};

static inline struct node_lists node_lists_for(const struct holder_graph *graph)
{
    struct node_lists lists = {node_array(graph)};
    vector_reserve(&lists.cells, 1);
    return lists;
}

static inline void node_lists_add(struct node_lists *lists, uint32_t node, uint32_t value)
{
    uint32_t head = lists->heads[node];
    if (head && lists->cells.items[head - 1].value == value)
        return;
    vector_push(&lists->cells, (struct node_cell){value, head});
    lists->heads[node] = (uint32_t)lists->cells.count;
}

static inline void node_lists_deinit(struct node_lists *lists)
{
    free(lists->heads);
    vector_deinit(&lists->cells);
}
