// The graph of pointers between blocks, and the search that decides each block's reachability.
#pragma once

#include "reader/heap/scan/edges.h"
#include "reader/trace/snapshot_format.h"
#include "share/util/id_map.h"

enum root_kind { ROOT_NONE, ROOT_MEMORY, ROOT_KERNEL, ROOT_STACK, ROOT_REGISTER };

// The root or block that points to a block, on a shortest chain from a root.
struct holder {
    uint64_t kind : 8; // ROOT_NONE for another block
    uint64_t where : 56; // an address, a thread's id, or that block + 1
};

struct root_pointer {
    uint64_t where; // as in struct holder
    uint32_t target, target_offset;
    enum root_kind kind;
};

struct graph {
    uint32_t count;
    struct edge_lists pointers; // by block
    VECTOR(struct root_pointer) roots; // only for holders
    uint64_t pointer_count; // with the roots
    uint32_t run_target, run; // the block to which the last pointers have all led, and their number
    // For prefetching, `ahead` gives the block that is several links after each block. It is built only once
    // enough steps have been slow.
    uint32_t *ahead, slow_steps;
    uint8_t *reachabilities; // REACH_UNDECIDED at first, except for the blocks that a root holds
    struct holder *holders; // may be NULL
};

void graph_init(struct graph *graph, uint32_t count, uint8_t *reachabilities, struct holder *holders);
void graph_deinit(struct graph *graph);

// Blocks must come in order. Of a long run of pointers to one block, only the first few are kept.
static inline void graph_add_pointer(struct graph *graph, uint32_t from, struct edge pointer)
{
    enum { LONGEST_RUN = 8 };
    if (from == pointer.target)
        return;
    if (graph->pointers.begun <= from || graph->run_target != pointer.target)
        graph->run = 0;
    if (graph->run == LONGEST_RUN)
        return;
    graph->run_target = pointer.target;
    graph->run++;
    graph->pointer_count++;
    edge_lists_add(&graph->pointers, from, pointer);
}

static inline struct edge_cursor graph_pointers(const struct graph *graph, uint32_t block)
{
    return edges_of(&graph->pointers, block);
}

void graph_add_root(struct graph *graph, uint32_t block, enum root_kind kind, uint64_t where);

// Spreads reachability from the roots. With `finds_lost`, it also classifies the blocks that were not
// reached.
void graph_decide(struct graph *graph, bool finds_lost);

// Frees the pointers of the blocks that are not lost, unless `is_needed` is given and wants them. A graph
// with `holders` keeps all, to explain a chain.
void graph_drop_pointers(struct graph *graph, node_filter *is_needed, const void *context);

// In a scattered list each step of a search would wait for memory. A zeroed structure is ready for use.
struct lookahead {
    uint32_t recent[4], count;
};

// Fetches the pointers of a block that is due soon, and returns a later block for the caller to fetch its own
// data of.
static inline uint32_t look_ahead(struct lookahead *lookahead, const struct graph *graph, uint32_t block)
{
    if (!graph->ahead)
        return block;
    uint32_t later = graph->ahead[block],
             *oldest = &lookahead->recent[lookahead->count++ % LENGTH(lookahead->recent)];
    machine_prefetch(&graph->ahead[later]);
    edge_lists_prefetch_start(&graph->pointers, later);
    edge_lists_prefetch(&graph->pointers, *oldest);
    return *oldest = later;
}
