#include "reader/trace/chunk_reader.h"

void chunk_part_read(struct chunk_part *part, struct cursor *chunk, uint64_t source)
{
    part->peak = part->births.count = 0;
    part->deaths = (struct table_reader){.whole = chunk};
    while (cursor_left(chunk) && !chunk->failed) {
        uint64_t id = cursor_varint(chunk), peak = cursor_varint(chunk);
        struct table_reader births = table_read(chunk), deaths = table_read(chunk);
        if (id != source)
            continue;
        part->peak = peak;
        part->deaths = deaths;
        for (uint64_t row[BIRTH_COLUMNS]; table_next_row(&births, row, BIRTH_COLUMNS);)
            vector_push(&part->births,
                        (struct birth_entry){table_undelta(&births, BIRTH_ORIGIN, row), row[BIRTH_COUNT],
                                             row[BIRTH_BYTES], unzigzag(row[BIRTH_SINCE_PEAK])});
        return;
    }
}

bool chunk_part_read_next(struct chunk_part *part, struct cursor *chunk, uint64_t *source)
{
    struct cursor ahead = *chunk;
    *source = cursor_varint(&ahead);
    if (ahead.failed || *source >= MAX_SOURCES)
        return false;
    chunk_part_read(part, chunk, *source);
    return !chunk->failed;
}
