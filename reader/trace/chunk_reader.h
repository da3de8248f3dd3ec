// Decodes one source's part of a chunk. Whatever is damaged fails the chunk's cursor.
#pragma once

#include "reader/trace/deaths.h"
#include "reader/trace/table_reader.h"

struct birth_entry {
    uint64_t origin, count, bytes;
    uint64_t since_peak; // may be negative
};

// Starts zeroed, and serves chunk after chunk.
struct chunk_part {
    uint64_t peak; // 0, or the time + 1 of a new highest total
    VECTOR(struct birth_entry) births;
    struct table_reader deaths;
};

// `chunk` stands after its end time and its readings. A source that did nothing gives an empty part.
void chunk_part_read(struct chunk_part *part, struct cursor *chunk, uint64_t source);

// The next part, whichever source's it is. False after the last.
bool chunk_part_read_next(struct chunk_part *part, struct cursor *chunk, uint64_t *source);

static inline struct death_entry death_of_row(uint64_t birth, const uint64_t *row)
{
    return (struct death_entry){birth,
                                row[DEATH_AGE],
                                row[DEATH_MANNER],
                                row[DEATH_RELEASER],
                                row[DEATH_COUNT],
                                row[DEATH_BYTES],
                                row[DEATH_TEMPORARY],
                                row[DEATH_LONGEST] + row[DEATH_OTHER_LIFETIMES],
                                row[DEATH_LONGEST],
                                row[DEATH_COLLECTIONS],
                                row[DEATH_MOST_COLLECTIONS]};
}

ALWAYS_INLINE bool chunk_part_next_death(struct chunk_part *part, struct death_entry *death)
{
    uint64_t row[DEATH_COLUMNS];
    if (!table_next_row(&part->deaths, row, DEATH_COLUMNS))
        return false;
    uint64_t index = table_undelta(&part->deaths, DEATH_ROW, row);
    if (index >= part->births.count) {
        cursor_fail(part->deaths.whole);
        return false;
    }
    *death = death_of_row(index, row);
    if (!death->age) {
        death->count = part->births.items[index].count - death->count;
        death->bytes = part->births.items[index].bytes - death->bytes;
    }
    return true;
}
