// Reads a segment's time series from the index, chunk by chunk, together with the late frees in each chunk.
#pragma once

#include "reader/trace/chunk_reader.h"
#include "reader/trace/index_reader.h"

// The totals of one source's rows in a chunk.
struct chunk_totals {
    uint64_t peak, change, since_peak; // the last two may be negative
};

struct open_band {
    buffer bytes;
    struct cursor whole;
    struct table_reader table;
    bool has_row;
    uint64_t row[LATE_FREE_COLUMNS];
};

// A zeroed structure is ready for use, and can be reused for segment after segment.
struct series_reader {
    buffer bytes;
    struct cursor points;
    uint64_t chunks_read;
    struct open_band *bands; // LATE_FREE_BANDS of them, once a segment has been opened
    size_t band_count, band;
    bool is_damaged;
};

void series_reader_deinit(struct series_reader *series);

// The reader will give at least those late frees of `source` whose blocks were allocated before the chunk
// `allocated_before`.
void series_reader_open(struct series_reader *series, struct file_reader *file,
                        const struct index_segment *segment, uint64_t source, uint64_t allocated_before);

// Returns the next point of the series, which holds a chunk's duration, metrics and totals.
struct cursor series_reader_next(struct series_reader *series);

// `point` must be positioned after its metrics.
struct chunk_totals chunk_totals_read(struct cursor *point, uint64_t source);

// Gives the next late free of the current chunk, with its bucket in `freed->alloc`. Returns false after the
// last.
bool series_reader_next_late_free(struct series_reader *series, struct free_entry *freed);
