#include "reader/heap/holders/native/references.h"

#include "reader/heap/holders/scripts/script_graph.h"
#include "share/util/hash.h"

// Without a type, the size is all that tells one kind of object from another.
static uint64_t kind_of(const struct holder_graph *graph, const struct types *types, uint32_t block)
{
    uint32_t shape = graph->shape_of[block];
    return graph->shapes.items[shape].has_members ? ~(uint64_t)shape : types->blocks[block].size;
}

// An edge to a central block, and the member that it comes from together with that block.
struct candidate {
    uint32_t edge, use;
};

void references_drop(const struct holder_graph *graph, struct edge *edges, const struct types *types,
                     const uint64_t *central)
{
    enum { SEVERAL = ID_NONE };
    struct id_map uses = {0};
    AUTO_FREE VECTOR(uint32_t) sources = {0}; // by use: its one block, or SEVERAL
    AUTO_FREE VECTOR(struct candidate) candidates = {0};
    vector_reserve(&sources, 1);
    for (uint32_t block = 0; block < graph->root; block++) {
        for_each_held(edge, graph, block) {
            if (!node_set_has(central, edge->target) || script_is_claimed(graph->scripts, block))
                continue;
            uint64_t kind = kind_of(graph, types, block);
            if (kind == kind_of(graph, types, edge->target))
                continue;
            uint64_t key = hash_pair(hash_pair((uint64_t)edge->target << 32 | edge->label, 0), kind);
            uint32_t use = id_map_intern(&uses, key, (uint32_t)sources.count);
            if (use == sources.count)
                vector_push(&sources, block);
            else if (sources.items[use] != block)
                sources.items[use] = SEVERAL;
            vector_push(&candidates, (struct candidate){(uint32_t)(edge - edges), use});
        }
    }
    vector_for_each(candidate, &candidates) {
        if (sources.items[candidate->use] == SEVERAL)
            edges[candidate->edge].weakness = EDGE_DROPPED;
    }
    id_map_deinit(&uses);
}
