#include "reader/heap/holders/native/references.h"

#include "reader/heap/holders/scripts/script_graph.h"
#include "share/util/hash.h"

enum { SEVERAL = ID_NONE };

// A use is a central node, together with a member that points to it.
struct search {
    const struct holder_graph *graph;
    const struct groups *groups;
    const uint64_t *central;
    const uint32_t *blocks; // by node
    struct id_map uses;
    VECTOR(uint32_t) sources; // by use: its one node, or SEVERAL
};

// Without a type, the size is all that tells one kind of object from another.
static uint64_t kind_of(const struct search *search, uint32_t node)
{
    uint32_t shape = search->graph->shape_of[node];
    return search->graph->shapes.items[shape].has_members
               ? ~(uint64_t)shape
               : group_of(search->groups, search->blocks[node])->size;
}

// Returns the source of the edge's use, or NULL if the edge always holds.
static uint32_t *source_of(struct search *search, uint32_t node, const struct edge *edge)
{
    if (!node_set_has(search->central, edge->target) || node == ROOT_NODE ||
        script_is_claimed(search->graph->scripts, search->blocks[node]))
        return NULL;
    uint64_t kind = kind_of(search, node);
    if (kind == kind_of(search, edge->target))
        return NULL;
    uint64_t key = hash_pair(hash_pair((uint64_t)edge->target << 32 | edge->label, 0), kind);
    uint32_t use = id_map_intern(&search->uses, key, (uint32_t)search->sources.count);
    if (use == search->sources.count)
        vector_push(&search->sources, node);
    return &search->sources.items[use];
}

static bool find_references(struct search *search)
{
    bool has_any = false;
    for (uint32_t node = 0; node < search->graph->count; node++) {
        for_each_held(edge, search->graph, node) {
            uint32_t *source = source_of(search, node, edge);
            if (source && *source != node) {
                *source = SEVERAL;
                has_any = true;
            }
        }
    }
    return has_any;
}

void references_drop(struct holder_graph *graph, const struct groups *groups, const uint64_t *central)
{
    AUTO_FREE uint32_t *blocks = node_blocks(graph);
    struct search search = {graph, groups, central, blocks};
    vector_reserve(&search.sources, 1);
    if (find_references(&search)) {
        AUTO(edge_lists) all = graph->edges;
        edge_lists_init(&graph->edges, graph->count);
        for (uint32_t node = 0; node < graph->count; node++) {
            for_each_edge(edge, edges_of(&all, node)) {
                const uint32_t *source = source_of(&search, node, edge);
                if (!source || *source != SEVERAL)
                    edge_lists_add(&graph->edges, node, *edge);
            }
        }
        edge_lists_end(&graph->edges, graph->count);
    }
    id_map_deinit(&search.uses);
    vector_deinit(&search.sources);
}
