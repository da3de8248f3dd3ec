#include "reader/trace/chunk_reader.h"

// Returns false if the source has no part.
static bool find_part(struct chunk_part *part, struct cursor *chunk, uint64_t source)
{
    part->peak = part->allocs.count = 0;
    part->frees = (struct table_reader){.whole = chunk};
    while (cursor_left(chunk) && !chunk->failed) {
        uint64_t id = cursor_varint(chunk), peak = cursor_varint(chunk);
        struct table_reader allocs = table_read(chunk), frees = table_read(chunk);
        if (id != source)
            continue;
        part->peak = peak;
        part->frees = frees;
        for (uint64_t row[ALLOC_COLUMNS]; table_next_row(&allocs, row, ALLOC_COLUMNS);)
            vector_push(&part->allocs,
                        (struct alloc_entry){table_undelta(&allocs, ALLOC_BUCKET, row), row[ALLOC_COUNT],
                                             row[ALLOC_BYTES], unzigzag(row[ALLOC_SINCE_PEAK])});
        return true;
    }
    return false;
}

void chunk_part_read(struct chunk_part *part, struct cursor *chunk, uint64_t source)
{
    struct cursor start = *chunk;
    if (!find_part(part, chunk, source) && source == SOURCE_ALL && !chunk->failed) {
        *chunk = start;
        find_part(part, chunk, SOURCE_HEAP);
    }
}

bool chunk_parts_next(struct chunk_parts *parts, struct chunk_part *part, uint64_t *source)
{
    if (!cursor_left(&parts->rest) && parts->owes_all) {
        parts->owes_all = false;
        *source = SOURCE_ALL;
        return find_part(part, &parts->start, SOURCE_HEAP);
    }
    struct cursor ahead = parts->rest;
    *source = cursor_varint(&ahead);
    parts->owes_all &= *source != SOURCE_ALL;
    return !ahead.failed && *source < MAX_SOURCES && find_part(part, &parts->rest, *source) &&
           !parts->rest.failed;
}
