#include "reader/heap/holders/chain.h"

void chain_init(struct chain *chain, const struct holders *holders, uint32_t subject)
{
    const struct edges *edges = &holders->edges;
    *chain = (struct chain){0};
    vector_push(&chain->links, (struct chain_link){subject});
    vector_for_each(first, &edges->first)
        vector_push(&chain->pointers.first, *first);
    vector_for_each(edge, &edges->list)
        vector_push(&chain->pointers.list, *edge);
    vector_for_each(root, &edges->roots)
        vector_push(&chain->pointers.roots, *root);
}

void chain_deinit(struct chain *chain)
{
    edges_deinit(&chain->pointers);
    vector_deinit(&chain->links);
}

// Returns the index of the first edge that holds `to`. There must be one.
static uint32_t holding_edge(const struct holder_graph *graph, uint32_t from, uint32_t to)
{
    uint32_t at = graph->first[from];
    while (graph->edges[at].target != to || graph->edges[at].weakness == EDGE_DROPPED)
        at++;
    return at;
}

static uint32_t first_offset(const struct edges *pointers, uint32_t from, uint32_t to)
{
    for (uint32_t at = pointers->first.items[from]; at < pointers->first.items[from + 1]; at++) {
        if (pointers->list.items[at].target == to)
            return pointers->list.items[at].offset;
    }
    return OFFSET_UNKNOWN;
}

// Returns each node's holder + 1, or 0, as far as the search has come when it finds the subject.
static uint32_t *search(const struct holder_graph *graph, uint32_t subject)
{
    uint32_t *holder_of = node_array(graph);
    AUTO_FREE uint32_t *queue = node_array(graph);
    queue[0] = graph->root;
    for (uint32_t done = 0, count = 1; done < count && !holder_of[subject]; done++) {
        for_each_held(edge, graph, queue[done]) {
            if (!holder_of[edge->target]) {
                holder_of[edge->target] = queue[done] + 1;
                queue[count++] = edge->target;
            }
        }
    }
    return holder_of;
}

// The edges of the root and of a native block are the scan's pointers, in their order. A script's roots
// follow.
static void follow_holders(struct chain *chain, const struct holder_graph *graph, const uint32_t *holder_of)
{
    const struct edges *pointers = &chain->pointers;
    for (uint32_t to = chain->links.items->block;; to = holder_of[to] - 1) {
        uint32_t from = holder_of[to] - 1, edge = holding_edge(graph, from, to);
        uint32_t number = edge - graph->first[from], label = graph->edges[edge].label;
        if (from == graph->root) {
            const struct root_pointer *root =
                number < pointers->roots.count ? &pointers->roots.items[number] : NULL;
            chain->root = root ? (struct holder){root->kind, root->where} : (struct holder){ROOT_NONE};
            chain->root_label = label;
            return;
        }
        uint32_t offset = script_is_claimed(graph->scripts, from)
                              ? first_offset(pointers, from, to)
                              : pointers->list.items[pointers->first.items[from] + number].offset;
        vector_push(&chain->links, (struct chain_link){from, offset, label});
    }
}

static void follow_any_pointers(struct chain *chain, const struct reach *reach)
{
    uint32_t to = chain->links.items->block;
    while (reach->holders[to].kind == ROOT_NONE && reach->holders[to].where) {
        uint32_t from = (uint32_t)reach->holders[to].where - 1;
        vector_push(&chain->links, (struct chain_link){from, first_offset(&chain->pointers, from, to)});
        to = from;
    }
    chain->root = reach->holders[to];
}

void chain_find(struct chain *chain, const struct holders *holders, const struct reach *reach)
{
    uint32_t subject = chain->links.items->block;
    AUTO_FREE uint32_t *holder_of = search(&holders->graph, subject);
    edges_start(&chain->pointers, holders->graph.root);
    if (holder_of[subject])
        follow_holders(chain, &holders->graph, holder_of);
    else
        follow_any_pointers(chain, reach);
}
