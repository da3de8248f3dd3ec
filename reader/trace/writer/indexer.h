// Appends the index to a trace as it grows. It works from the frames that were written, on a thread of its
// own that starts with the first full segment, so that it delays no chunk. If it cannot keep up, the index
// ends.
#pragma once

#include "reader/trace/index.h"
#include "reader/trace/writer/appender.h"
#include "reader/trace/writer/work_queue.h"

// The structure points into itself, so it must not be moved.
struct indexer {
    struct appender *appender;
    uint64_t key;
    _Atomic bool has_given_up;
    buffer open_segment; // the current segment's frames, which only the submitting thread uses
    struct work_queue queue;
    // Only the queue's thread uses the rest.
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    buffer pending_summaries[INDEX_LEVELS]; // frames that await the next level's summary
    uint64_t segment_count, last_offset, end_us;
    bool has_all; // the source "all" has been defined
};

void indexer_init(struct indexer *indexer, struct appender *appender);
// Waits until the queued segments have been indexed.
void indexer_deinit(struct indexer *indexer);

// Must be given every frame of the trace but the index's own, in order. `segment_end_offset` is 0 unless a
// segment ends with this frame.
void indexer_add_frame(struct indexer *indexer, const buffer *frame, uint64_t segment_end_offset);
