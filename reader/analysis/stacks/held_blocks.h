// Finds the lost blocks that a lost block of a suppressed bucket leads to, from what the scan has recorded.
#pragma once

#include "reader/analysis/load/input.h"

// Blocks of one allocating stack, all allocated in one chunk.
struct held_blocks {
    uint32_t owner, suppressed_by; // the second is as in the bucket that leads to them
    uint64_t allocated_us; // the chunk's end, on the clock of --from
    struct costs costs; // only those of leaked and unreachable blocks are set
    const struct trace_facts *trace;
};

typedef VECTOR(struct held_blocks) held_list;

// Adds those that the profile counts. A filter that leaves out the suppressed block makes no difference.
void held_blocks_list(held_list *held, const struct input *input);
