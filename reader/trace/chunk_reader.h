// Decodes one source's part of a chunk. Any damage sets `failed` in the chunk's cursor.
#pragma once

#include "reader/trace/frees.h"
#include "reader/trace/table_reader.h"

struct alloc_entry {
    uint64_t bucket, count, bytes;
    uint64_t since_peak; // may be negative
};

// A zeroed structure is ready for use, and can be reused for chunk after chunk.
struct chunk_part {
    uint64_t peak; // 0, or the time + 1 of a new highest total
    VECTOR(struct alloc_entry) allocs;
    struct table_reader frees;
};

// `chunk` must be positioned after its end time and its metrics. A source that did nothing gives an empty
// part.
void chunk_part_read(struct chunk_part *part, struct cursor *chunk, uint64_t source);

// Steps through the parts of a chunk or a summary. Set both cursors to the first part.
struct chunk_parts {
    struct cursor start, rest;
    bool owes_all; // if the source "all" has no part, the heap's is given once more in its name
};

// Reads the next part, whichever source it belongs to. Returns false after the last.
bool chunk_parts_next(struct chunk_parts *parts, struct chunk_part *part, uint64_t *source);

static inline struct free_entry free_of_row(uint64_t alloc, const uint64_t *row)
{
    return (struct free_entry){alloc,
                               row[FREE_AGE],
                               row[FREE_REASON],
                               row[FREE_STACK],
                               row[FREE_COUNT],
                               row[FREE_BYTES],
                               row[FREE_TEMPORARY],
                               row[FREE_LONGEST] + row[FREE_OTHER_LIFETIMES],
                               row[FREE_LONGEST],
                               row[FREE_COLLECTIONS],
                               row[FREE_MOST_COLLECTIONS]};
}

ALWAYS_INLINE bool chunk_part_next_free(struct chunk_part *part, struct free_entry *freed)
{
    uint64_t row[FREE_COLUMNS];
    if (!table_next_row(&part->frees, row, FREE_COLUMNS))
        return false;
    uint64_t index = table_undelta(&part->frees, FREE_ROW, row);
    if (index >= part->allocs.count) {
        cursor_fail(part->frees.whole);
        return false;
    }
    *freed = free_of_row(index, row);
    if (!freed->age) {
        freed->count = part->allocs.items[index].count - freed->count;
        freed->bytes = part->allocs.items[index].bytes - freed->bytes;
    }
    return true;
}
