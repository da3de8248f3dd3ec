// Works out which lost blocks lead to each lost block, for suppressions, which also cover all that a
// suppressed block leads to. Blocks count only by their buckets, so the result is small unless the heap is
// very irregular.
#pragma once

#include "reader/heap/scan/graph.h"
#include "reader/trace/buffer.h"

// What a trace knows of a block.
struct traced_block {
    uint32_t bucket;
    uint64_t size;
    uint64_t chunk_end_us; // of the chunk that allocated it
};

typedef struct traced_block block_describer(const void *context, uint32_t block);

// Appends the first two tables of RECORD_LOST_HOLDERS. The graph must have been decided.
void lost_holders_put(buffer *out, const struct graph *graph, block_describer *describe, const void *context);
