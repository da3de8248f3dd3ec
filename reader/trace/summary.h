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

// Fills in a row of deaths, from its age on.
static inline void death_to_row(const struct death_entry *death, uint64_t *row)
{
    row[DEATH_AGE] = death->age;
    row[DEATH_MANNER] = death->manner;
    row[DEATH_RELEASER] = death->releaser;
    row[DEATH_COUNT] = death->count;
    row[DEATH_BYTES] = death->bytes;
    row[DEATH_TEMPORARY] = death->temporary;
    row[DEATH_LONGEST] = death->longest_us;
    row[DEATH_OTHER_LIFETIMES] = death->lifetimes_us - death->longest_us;
    row[DEATH_COLLECTIONS] = death->collections;
    row[DEATH_MOST_COLLECTIONS] = death->most_collections;
}
