#include "reader/heap/holders/chain.h"

void chain_init(struct chain *chain, uint32_t subject)
{
    *chain = (struct chain){0};
    vector_push(&chain->links, (struct chain_link){subject});
}

void chain_deinit(struct chain *chain)
{
    vector_deinit(&chain->links);
}

static struct edge first_edge(const struct edge_lists *lists, uint32_t from, uint32_t to)
{
    for_each_edge(edge, edges_of(lists, from)) {
        if (edge->target == to)
            return *edge;
    }
    return (struct edge){to, OFFSET_UNKNOWN};
}

// Returns each node's holder + 1, or 0, as far as the search has come when it finds the subject.
static uint32_t *search(const struct holder_graph *graph, uint32_t subject)
{
    uint32_t *holder_of = node_array(graph);
    AUTO_FREE uint32_t *queue = node_array(graph);
    queue[0] = ROOT_NODE;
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

static void follow_holders(struct chain *chain, const struct holder_graph *graph, const struct graph *scanned,
                           const uint32_t *holder_of)
{
    AUTO_FREE uint32_t *blocks = node_blocks(graph);
    for (uint32_t to = graph->node_of[chain->links.items->block];; to = holder_of[to] - 1) {
        uint32_t from = holder_of[to] - 1;
        struct edge edge = first_edge(&graph->edges, from, to);
        if (from == ROOT_NODE) {
            const struct root_pointer *root = edge.offset ? &scanned->roots.items[edge.offset - 1] : NULL;
            chain->root = root ? (struct holder){root->kind, root->where} : (struct holder){ROOT_NONE};
            chain->root_label = edge.label;
            return;
        }
        if (script_is_claimed(graph->scripts, blocks[from]))
            edge.offset = first_edge(&scanned->pointers, blocks[from], blocks[to]).offset;
        vector_push(&chain->links, (struct chain_link){blocks[from], edge.offset, edge.label});
    }
}

static void follow_any_pointers(struct chain *chain, const struct reach *reach)
{
    uint32_t to = chain->links.items->block;
    while (reach->holders[to].kind == ROOT_NONE && reach->holders[to].where) {
        uint32_t from = (uint32_t)reach->holders[to].where - 1;
        vector_push(&chain->links,
                    (struct chain_link){from, first_edge(&reach->graph.pointers, from, to).offset});
        to = from;
    }
    chain->root = reach->holders[to];
}

void chain_find(struct chain *chain, const struct holders *holders, const struct reach *reach)
{
    uint32_t subject = holders->graph.node_of[chain->links.items->block];
    AUTO_FREE uint32_t *holder_of = search(&holders->graph, subject);
    if (holder_of[subject])
        follow_holders(chain, &holders->graph, &reach->graph, holder_of);
    else
        follow_any_pointers(chain, reach);
}
