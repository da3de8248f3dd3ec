// Merges the rows of consecutive chunks or summaries into a summary. A summary is laid out like a chunk's
// parts, but its ages count spans of its own length.
#pragma once

#include "reader/trace/chunk_reader.h"
#include "share/util/id_map.h"

struct summed_bucket {
    uint64_t count, bytes;
    uint32_t young_free; // the row + 1 that its last free of age 0 went to
    uint32_t free_count;
};

struct summed_source {
    VECTOR(struct summed_bucket) buckets; // by id
    VECTOR(struct free_entry) frees; // `alloc` is the bucket
    struct id_map free_ids;
};

// A zeroed structure is ready for use.
struct summary {
    struct summed_source sources[MAX_SOURCES];
};

void summary_add_allocs(struct summary *summary, uint64_t source, const struct chunk_part *part);
// `freed->alloc` is the bucket, whose allocations must have been added already.
void summary_add_free(struct summary *summary, uint64_t source, const struct free_entry *freed);

// Appends the summary to `out`, frees it, and leaves it zeroed.
void summary_put(struct summary *summary, buffer *out);
