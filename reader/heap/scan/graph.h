// The pointers between blocks, and the fate that follows from them for each.
#pragma once

#include "reader/heap/scan/reach.h"

// Ids + 1, so that 0 is none. Most blocks point to one other at most, which then costs one cache miss.
struct links {
    uint32_t first;
    uint32_t rest; // where a list that ends with 0 starts in `lists`
};

struct graph {
    uint32_t count;
    struct links *links;
    VECTOR(uint32_t) lists;
    bool is_too_large;
    // For each block, the one that is several first links further on; once enough steps were slow.
    uint32_t *ahead, slow_steps;
    uint8_t *fates; // FATE_UNDECIDED, but for the blocks that a root holds
    struct holder *holders; // may be NULL
};

void graph_init(struct graph *graph, uint32_t count, uint8_t *fates, struct holder *holders);
void graph_deinit(struct graph *graph);

// All of one block's pointers must be added before the next one's.
static inline void graph_add_pointer(struct graph *graph, uint32_t from, uint32_t to)
{
    struct links *links = &graph->links[from];
    if (from == to || links->first == to + 1)
        return;
    if (!links->first) {
        links->first = to + 1;
    } else if (unlikely(graph->lists.count >= UINT32_MAX)) {
        graph->is_too_large = true;
    } else if (!links->rest) {
        links->rest = (uint32_t)graph->lists.count;
        vector_push(&graph->lists, to + 1);
        vector_push(&graph->lists, 0);
    } else if (vector_last(&graph->lists)[-1] != to + 1) {
        *vector_last(&graph->lists) = to + 1;
        vector_push(&graph->lists, 0);
    }
}

void graph_add_root(struct graph *graph, uint32_t block, enum root_kind kind, uint64_t where);

// Passes the roots' fates on. With `finds_lost`, the blocks that remain get theirs too.
void graph_decide(struct graph *graph, bool finds_lost);
