// The graph of pointers between blocks, and the search that decides each block's reachability.
#pragma once

#include "reader/trace/snapshot_format.h"
#include "share/util/id_map.h"

enum root_kind { ROOT_NONE, ROOT_MEMORY, ROOT_KERNEL, ROOT_STACK, ROOT_REGISTER };

// The root or block that points to a block, on a shortest chain from a root.
struct holder {
    uint64_t kind : 8; // ROOT_NONE for another block
    uint64_t where : 56; // an address, a thread's id, or that block + 1
};

// A block's outgoing pointers, as ids + 1. Most blocks have at most one, which then costs a single cache
// miss.
struct links {
    uint32_t first;
    uint32_t rest; // where a list that ends with 0 starts in `lists`
};

struct graph {
    uint32_t count;
    struct links *links;
    VECTOR(uint32_t) lists;
    bool is_too_large;
    // For prefetching, `ahead` gives the block that is several first links after each block. It is built only
    // once enough steps have been slow.
    uint32_t *ahead, slow_steps;
    uint8_t *reachabilities; // REACH_UNDECIDED at first, except for the blocks that a root holds
    struct holder *holders; // may be NULL
};

// NOLINTBEGIN(bugprone-macro-parentheses): `target` is being declared
#define for_each_target(target, graph, block) \
    for (uint32_t target = (graph)->links[block].first, next_ = (graph)->links[block].rest; target--; \
         target = (graph)->lists.items[next_++])
// NOLINTEND(bugprone-macro-parentheses)

void graph_init(struct graph *graph, uint32_t count, uint8_t *reachabilities, struct holder *holders);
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

// Spreads reachability from the roots. With `finds_lost`, it also classifies the blocks that were not
// reached.
void graph_decide(struct graph *graph, bool finds_lost);
