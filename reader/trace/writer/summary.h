// Merges the rows of consecutive chunks, or of summaries, into a summary. That is laid out like a chunk's
// parts, but its ages count stretches of its own length.
#pragma once

#include "reader/trace/chunk_reader.h"
#include "share/util/id_map.h"

struct summed_origin {
    uint64_t count, bytes;
    uint32_t own_death; // the row that its blocks from this stretch last went to, + 1
    uint32_t death_count;
};

struct summed_source {
    VECTOR(struct summed_origin) origins; // by id
    VECTOR(struct death_entry) deaths; // `birth` is the origin
    struct id_map death_ids;
};

// Starts zeroed.
struct summary {
    struct summed_source sources[MAX_SOURCES];
};

void summary_add_births(struct summary *summary, uint64_t source, const struct chunk_part *part);
// `death.birth` is the origin, whose birth has been added.
void summary_add_death(struct summary *summary, uint64_t source, const struct death_entry *death);

// Appends it, frees it, and leaves it zeroed.
void summary_put(struct summary *summary, buffer *out);
