// The conservative pointer scan, which decides which blocks are reachable. Whatever pointers.h takes for a
// pointer counts. Memory is read once, in order, and the pointers are followed afterwards.
#pragma once

#include "reader/heap/block_index.h"
#include "reader/heap/scan/graph.h"
#include "reader/heap/space.h"

struct reach_query {
    const struct heap_block *blocks; // by address, none overlapping
    uint32_t count;
    const range_list *no_roots; // the allocator's own memory, in any order
    bool is_partial; // blocks may be missing, so none can be called lost
    bool wants_holders;
    // Is called with all memory that is read, in order of address. May be NULL.
    void (*on_piece)(void *context, const struct piece *piece);
    void *context;
    // Holders are worked out from these alone, so that the program's memory can be released first.
    bool wants_places; // the graph gets the roots, and each pointer's offsets
};

struct reach {
    struct block_index index;
    struct graph graph;
    uint8_t *reachabilities;
    struct holder *holders; // NULL unless the query wanted them
};

// Runs the scan. Call reach_deinit() even after a failure.
bool reach_init(struct reach *reach, struct space *space, const struct reach_query *query,
                struct error *error);
void reach_deinit(struct reach *reach);
