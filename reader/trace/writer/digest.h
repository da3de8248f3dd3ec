// Works out what the index keeps of one leaf, from its records.
#pragma once

#include "reader/trace/index.h"
#include "reader/trace/writer/summary.h"

struct elder_band {
    struct table_writer table;
    uint64_t oldest; // the first chunk in which any of them was born
};

// Starts zeroed but for the first two.
struct digest {
    uint64_t chunk, end_us; // the next one's number, and the end of the one before
    uint64_t chunks_size;
    buffer definitions, course;
    struct summary summary;
    struct elder_band *bands[MAX_SOURCES]; // ELDER_BANDS for each source that has any
    struct chunk_part part;
};

// The summary must have been put.
void digest_deinit(struct digest *digest);

// The record is one that this process wrote.
void digest_add_record(struct digest *digest, uint64_t type, struct cursor record);
