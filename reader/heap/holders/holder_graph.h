// The graph from which holders are found. It knows nothing of languages: whatever walks a heap gives each
// edge a label and each node a shape, and drops the edges that hold nothing.
#pragma once

#include "reader/heap/holders/steps.h"
#include "reader/heap/scan/edges.h"

// What a node is: a native type, or a script's class. Shape 0 is for nodes of which nothing is known.
struct shape {
    uint32_t name; // among the steps' names
    bool has_members; // the labels of its edges name them
    bool can_recur; // a path that comes to this shape again is a list or a tree, and goes back to that step
    bool needs_same_label; // for that, since a script uses one class for many things
};

// The edges of the root come from all variables, and their labels start with the variable.
enum { ROOT_NODE = 0 };

// The other nodes are the blocks that the root reaches, in the order in which the walk has come to them. So
// an edge is mostly short, and a search finds its next node nearby, however scattered the blocks are.
struct holder_graph {
    uint32_t count; // with the root
    // Only if the scan has kept chains do they have offsets. That of the root's is 1 + an index among the
    // scan's roots, or 0 for a script's.
    struct edge_lists edges;
    uint32_t *shape_of; // by node
    VECTOR(struct shape) shapes;
    uint32_t block_count;
    uint32_t *node_of; // by block; ROOT_NODE for one that nothing holds
    const struct script_graph *scripts; // may be NULL
};

#define for_each_held(item, graph, node) for_each_edge(item, edges_of(&(graph)->edges, node))

// Frees all but the shapes. It may be called again.
static inline void holder_graph_drop_nodes(struct holder_graph *graph)
{
    edge_lists_deinit(&graph->edges);
    free(graph->shape_of);
    free(graph->node_of);
    graph->shape_of = graph->node_of = NULL;
}

// Returns a zeroed array with an item for each node.
static inline uint32_t *node_array(const struct holder_graph *graph)
{
    return with_huge_pages(must_calloc(graph->count, sizeof(uint32_t)));
}

// Returns an array with each node's block.
static inline uint32_t *node_blocks(const struct holder_graph *graph)
{
    uint32_t *blocks = node_array(graph);
    for (uint32_t block = 0; block < graph->block_count; block++)
        blocks[graph->node_of[block]] = block;
    return blocks;
}

// Returns an empty set, with a bit for each node.
static inline uint64_t *node_set(const struct holder_graph *graph)
{
    return must_calloc(graph->count / 64 + 1, sizeof(uint64_t));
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

// A list of nodes for each node, the latest first. A link is 0 for an empty list, 1 + the last value, or
// 1 + `count` + an index into `cells`, so a list of one takes no cell.
struct node_lists {
    uint32_t *heads, count;
    VECTOR(struct node_cell) cells;
};

static inline struct node_lists node_lists_for(const struct holder_graph *graph)
{
    struct node_lists lists = {node_array(graph), graph->count};
    vector_reserve(&lists.cells, 1);
    return lists;
}

// The link must not be 0.
static inline struct node_cell node_lists_cell(const struct node_lists *lists, uint32_t link)
{
    return link <= lists->count ? (struct node_cell){link - 1} : lists->cells.items[link - lists->count - 1];
}

static inline void node_lists_add(struct node_lists *lists, uint32_t node, uint32_t value)
{
    uint32_t *head = &lists->heads[node];
    if (!*head) {
        *head = value + 1;
    } else if (node_lists_cell(lists, *head).value != value) {
        vector_push(&lists->cells, (struct node_cell){value, *head});
        *head = lists->count + (uint32_t)lists->cells.count;
    }
}

static inline void node_lists_deinit(struct node_lists *lists)
{
    free(lists->heads);
    vector_deinit(&lists->cells);
}
