// Builds the index's data for one segment from that segment's records.
#pragma once

#include "reader/trace/index.h"
#include "reader/trace/writer/summary.h"

struct late_free_band {
    struct table_writer table;
    uint64_t oldest; // the earliest chunk in which one of the band's blocks was allocated
};

// Set the first three members, and zero the rest.
struct segment_builder {
    uint64_t chunk, end_us; // the next chunk's number, and the previous chunk's end
    bool has_all; // the source "all" is defined in this segment or before
    uint64_t chunks_size;
    buffer definitions, series;
    struct summary summary;
    struct late_free_band *bands[MAX_SOURCES]; // LATE_FREE_BANDS for each source that has any
    struct chunk_part part;
};

// The definitions, the summary and the bands must have been written, which frees them.
void segment_builder_deinit(struct segment_builder *builder);

// The record is trusted, because this process wrote it.
void segment_builder_add_record(struct segment_builder *builder, uint64_t type, struct cursor record);
