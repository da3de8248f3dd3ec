// Appends the index to a trace as it grows. It works from the frames that were written, on a thread of its
// own that starts with the first full leaf, so that it delays no chunk. If it cannot keep up, the index ends.
#pragma once

#include "reader/trace/index.h"
#include "reader/trace/writer/appender.h"
#include "reader/trace/writer/work_queue.h"

// Refers to itself: do not move it.
struct indexer {
    struct appender *appender;
    uint64_t key;
    _Atomic bool has_given_up;
    buffer open_leaf; // its frames; the submitting thread's
    struct work_queue queue;
    // The queue's thread's.
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    buffer
        orphans[INDEX_LEVELS]; // the frames of the summaries whose stretch of the next level is not complete
    uint64_t leaf_count, last_offset, end_us;
};

void indexer_init(struct indexer *indexer, struct appender *appender);
// Finishes what is queued.
void indexer_deinit(struct indexer *indexer);

// Takes note of each frame but its own, in order. `leaf_end_offset` is 0 unless a leaf ends with it.
void indexer_add_frame(struct indexer *indexer, const buffer *frame, uint64_t leaf_end_offset);
