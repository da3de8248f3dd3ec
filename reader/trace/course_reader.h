// Reads a leaf from the index, chunk by chunk: each one's outline, and the elders that died in it.
#pragma once

#include "reader/trace/chunk_reader.h"
#include "reader/trace/index_reader.h"

// What one source's rows in a chunk add up to.
struct chunk_totals {
    uint64_t peak, change, since_peak; // the last two may be negative
};

struct open_band {
    buffer bytes;
    struct cursor whole;
    struct table_reader table;
    bool has_row;
    uint64_t row[ELDER_COLUMNS];
};

// Starts zeroed, and serves leaf after leaf. Refers to itself: do not move it.
struct course_reader {
    buffer bytes;
    struct cursor outlines;
    uint64_t chunks_read;
    struct open_band bands[ELDER_BANDS];
    size_t band_count, band;
    bool is_damaged;
};

void course_reader_deinit(struct course_reader *course);

// Of the elders, it gives at least those of `source` that were born before the chunk `born_before`.
void course_reader_open(struct course_reader *course, struct file_reader *file, const struct leaf *leaf,
                        uint64_t source, uint64_t born_before);

// The next chunk's length, readings and totals.
struct cursor course_reader_next(struct course_reader *course);

// `outline` stands after its readings.
struct chunk_totals chunk_totals_read(struct cursor *outline, uint64_t source);

// One of the latest chunk's. `death->birth` is the origin.
bool course_reader_next_elder(struct course_reader *course, struct death_entry *death);
