// The layout of a long trace's index, which man/memattach-trace.5 describes.
//
// A segment is a run of chunks. A span of level 0 is one segment, and four spans make one of the next level.
// Each span has a summary, which is like one long chunk. Each segment also keeps what a summary cannot tell:
// the time series of the totals, and the late frees, which are frees of blocks from earlier segments.
#pragma once

#include "reader/trace/buffer.h"
#include "share/util/cursor.h"

enum {
    SEGMENT_CHUNKS = 256,
    SPAN_PARTS = 4,
    INDEX_LEVELS = 8,
    MOST_SEGMENT_RECORD_BYTES = 512,
    // Late frees are kept in bands, each twice as old as the one before, so that a reader can skip the young
    // ones.
    LATE_FREE_BANDS = 24,
    // The frames of the index lie inside a skippable zstd frame, which starts with this number and its size.
    INDEX_FRAME_MAGIC = 0x184d2a5a,
};

// A place is a distance back from the frame of the segment's own record. Sizes are taken before compression.
struct index_segment {
    uint64_t key; // the trace's random key, so that no text from the program can pass for a segment
    uint64_t number, end_us;
    uint64_t previous_offset; // the file offset of the previous segment's record
    uint64_t end_offset, chunks_size; // where its chunks end in the file, and their size
    uint64_t definitions_place, series_place;
    // These are the summaries of the spans that end with this segment.
    struct {
        uint64_t place, size;
    } summaries[INDEX_LEVELS];
};

// The columns of the table of bands in a time series, and the extra column of a table of late frees.
enum { BAND_SOURCE, BAND_OLDEST, BAND_PLACE, BAND_COLUMNS };
enum { LATE_FREE_CHUNK = FREE_COLUMNS, LATE_FREE_COLUMNS };

static inline uint64_t segments_at_level(unsigned level)
{
    return (uint64_t)1 << 2 * level;
}

static inline bool segment_ends_span(uint64_t number, unsigned level)
{
    return level < INDEX_LEVELS && (number + 1) % segments_at_level(level) == 0;
}

void segment_put(buffer *payload, const struct index_segment *segment);
bool segment_read(struct index_segment *segment, struct cursor *payload);
