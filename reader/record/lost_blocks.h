// Implements --find-leaks, by marking the tracked blocks that nothing in the program points to.
#pragma once

#include "reader/heap/holders/scripts/script_graph.h"
#include "reader/heap/space.h"
#include "reader/record/trace_writer.h"

// The trace's chunk must just have ended. Caveats become notes of the space. If the scripts have been walked,
// what they hold is not lost.
bool lost_blocks_find(struct trace_writer *trace, struct space *space, const struct script_graph *scripts,
                      struct error *error);

// Returns the end of the chunk that allocated a block of any source. `tracker` is the heap's.
uint64_t lost_blocks_chunk_end(const struct tracker *tracker, const struct block *block);
