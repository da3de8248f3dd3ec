// The index of a long trace: what its writer and its reader agree on. man/memattach-trace.5 describes it.
//
// A leaf is a run of chunks. A stretch of level 0 is one leaf, and four stretches make one of the next level.
// Each stretch has a summary, which is like one long chunk. What a summary cannot tell is kept by leaf: the
// course of the totals, chunk by chunk, and the deaths of elders, which are blocks from earlier leaves.
#pragma once

#include "reader/trace/buffer.h"
#include "share/util/cursor.h"

enum {
    LEAF_CHUNKS = 256,
    STRETCH_PARTS = 4,
    INDEX_LEVELS = 8,
    MOST_LEAF_RECORD_BYTES = 512,
    // Elders are kept in bands, each twice as old as the one before, so that a reader can pass over the
    // young.
    ELDER_BANDS = 24,
    // The frames of the index lie inside a skippable one, which starts with this and its size.
    INDEX_FRAME_MAGIC = 0x184d2a5a,
};

// Places count back from the frame of the leaf's own record, and sizes are before compression.
struct leaf {
    uint64_t key; // of its trace; random, so that no text from the program can pass for a leaf
    uint64_t number, end_us;
    uint64_t previous_offset; // of the record of the leaf before
    uint64_t end_offset, chunks_size; // of its chunks
    uint64_t definitions_place, course_place;
    // Of the stretches that end with it.
    struct {
        uint64_t place, size;
    } summaries[INDEX_LEVELS];
};

// The columns of a course's table of bands, and the one that elders have beyond other deaths.
enum { BAND_SOURCE, BAND_OLDEST, BAND_PLACE, BAND_COLUMNS };
enum { ELDER_CHUNK = DEATH_COLUMNS, ELDER_COLUMNS };

static inline uint64_t leaves_at_level(unsigned level)
{
    return (uint64_t)1 << 2 * level;
}

static inline bool leaf_ends_stretch(uint64_t number, unsigned level)
{
    return level < INDEX_LEVELS && (number + 1) % leaves_at_level(level) == 0;
}

void leaf_put(buffer *payload, const struct leaf *leaf);
bool leaf_read(struct leaf *leaf, struct cursor *payload);
