// This is Lengauer and Tarjan's algorithm with path compression. Semi-NCA is shorter, but takes quadratic
// time on a long list whose items are also in an index.
#include "reader/heap/holders/dominators.h"

// Nodes go by their numbers in a depth-first search, in which the root is 0.
struct search {
    uint32_t count;
    uint32_t *node, *ancestor, *semi;
    uint32_t *best; // the node with the lowest semidominator on the way up to `ancestor`
    uint32_t *dominator; // takes each item of `sources.heads` once that has been used
    struct node_lists sources; // of the edges that are not in the search's tree
    VECTOR(uint32_t) path;
};

uint64_t *dominators_needed(const struct holder_graph *graph)
{
    AUTO_FREE uint64_t *held = node_set(graph);
    AUTO_FREE uint64_t *shared = node_set(graph);
    AUTO_FREE uint32_t *holder = node_array(graph);
    uint64_t *needed = node_set(graph);
    for (uint32_t node = 0; node < graph->count; node++) {
        for_each_held(edge, graph, node) {
            node_set_add(node_set_has(held, edge->target) ? shared : held, edge->target);
            holder[edge->target] = node;
        }
    }
    for (uint32_t node = 0; node < graph->count; node++) {
        for_each_held(edge, graph, node) {
            if (!node_set_has(shared, edge->target))
                continue;
            for (uint32_t at = node; node_set_has(held, at) && !node_set_has(needed, at); at = holder[at])
                node_set_add(needed, at);
            node_set_add(needed, edge->target);
        }
    }
    return needed;
}

static void number_nodes(struct search *search, const struct holder_graph *graph, const uint64_t *needed)
{
    AUTO_FREE uint32_t *number = node_array(graph);
    AUTO_FREE VECTOR(const uint8_t *) left = {0}; // of the edges of each node above the current one
    struct edge_cursor edges = edges_of(&graph->edges, ROOT_NODE);
    search->count = 1;
    for (uint32_t at = 0;;) {
        struct edge edge;
        if (!edges_next(&edges, &edge)) {
            if (!left.count)
                return;
            at = search->ancestor[at];
            edges = edges_of(&graph->edges, search->node[at]);
            edges.at = left.items[--left.count];
            continue;
        }
        if (!node_set_has(needed, edge.target))
            continue;
        uint32_t known = number[edge.target];
        if (known) {
            if (search->ancestor[known] != at)
                node_lists_add(&search->sources, known, at);
            continue;
        }
        uint32_t fresh = number[edge.target] = search->count++;
        search->node[fresh] = edge.target;
        search->ancestor[fresh] = at;
        vector_push(&left, edges.at);
        edges = edges_of(&graph->edges, edge.target);
        at = fresh;
    }
}

// Only the nodes after `current` have been linked to their parents.
static uint32_t best_above(struct search *search, uint32_t start, uint32_t current)
{
    uint32_t *ancestor = search->ancestor, *best = search->best;
    for (uint32_t at = start; ancestor[at] > current; at = ancestor[at])
        vector_push(&search->path, at);
    while (search->path.count) {
        uint32_t at = search->path.items[--search->path.count], above = ancestor[at];
        if (search->semi[best[above]] < search->semi[best[at]])
            best[at] = best[above];
        ancestor[at] = ancestor[above];
    }
    return best[start];
}

static void find_dominators(struct search *search)
{
    // The nodes that wait for their semidominator's turn are chained through `dominator`. Until that turn,
    // its item of `best` is free to start the chain.
    uint32_t *waiting = search->best, *semi = search->semi, *dominator = search->dominator;
    for (uint32_t at = search->count; at-- > 0;) {
        for (uint32_t below = waiting[at], next; below; below = next) {
            uint32_t best = best_above(search, below, at);
            next = dominator[below];
            dominator[below] = semi[best] < semi[below] ? best : at;
        }
        uint32_t parent = search->ancestor[at], lowest = parent;
        for (struct node_cell cell = {.next = search->sources.heads[at]}; cell.next;) {
            cell = node_lists_cell(&search->sources, cell.next);
            uint32_t source = cell.value;
            uint32_t found = source <= at ? source : semi[best_above(search, source, at)];
            lowest = MINIMUM(lowest, found);
        }
        semi[at] = lowest;
        search->best[at] = at;
        dominator[at] = lowest == parent ? parent : waiting[lowest];
        if (lowest != parent)
            waiting[lowest] = at;
    }
    for (uint32_t at = 1; at < search->count; at++) {
        if (dominator[at] != semi[at])
            dominator[at] = dominator[dominator[at]];
    }
}

// The results take over two of the search's arrays.
static void list_in_order(struct dominators *dominators, struct search *search, const uint64_t *needed)
{
    uint32_t *room = search->semi, *dominator = search->dominator;
    *dominators = (struct dominators){search->ancestor, search->best, search->count, needed};
    for (uint32_t at = 0; at < search->count; at++)
        room[at] = 1;
    for (uint32_t at = search->count; --at > 0;)
        room[dominator[at]] += room[at];
    // Once a node is placed, its room gives way to the place of its next child.
    dominators->order[0] = search->node[0];
    room[0] = 1;
    for (uint32_t at = 1; at < search->count; at++) {
        uint32_t place = room[dominator[at]];
        room[dominator[at]] += room[at];
        room[at] = place + 1;
        dominators->order[place] = search->node[at];
        dominators->of_node[search->node[at]] = search->node[dominator[at]];
    }
}

void dominators_init(struct dominators *dominators, const struct holder_graph *graph, const uint64_t *needed)
{
    struct search search = {.node = node_array(graph),
                            .ancestor = node_array(graph),
                            .semi = node_array(graph),
                            .best = node_array(graph),
                            .sources = node_lists_for(graph)};
    search.dominator = search.sources.heads;
    number_nodes(&search, graph, needed);
    find_dominators(&search);
    list_in_order(dominators, &search, needed);
    free(search.node);
    free(search.semi);
    node_lists_deinit(&search.sources);
    vector_deinit(&search.path);
}

void dominators_deinit(struct dominators *dominators)
{
    free(dominators->of_node);
    free(dominators->order);
}
