#include "reader/trace/writer/segment_builder.h"

void segment_builder_deinit(struct segment_builder *builder)
{
    for (unsigned source = 0; source < MAX_SOURCES; source++)
        free(builder->bands[source]);
    vector_deinit(&builder->series);
    vector_deinit(&builder->part.allocs);
}

static void add_late_free(struct segment_builder *builder, uint64_t source, const struct free_entry *freed,
                          uint64_t age_in_segments)
{
    if (!builder->bands[source])
        builder->bands[source] = must_calloc(LATE_FREE_BANDS, sizeof(struct late_free_band));
    struct late_free_band *band =
        &builder->bands[source][MINIMUM(size_class_of(age_in_segments), LATE_FREE_BANDS) - 1];
    uint64_t allocated = builder->chunk - freed->age;
    band->oldest = band->table.row_count ? MINIMUM(band->oldest, allocated) : allocated;
    uint64_t row[LATE_FREE_COLUMNS] = {
        [FREE_ROW] = freed->alloc,
        [LATE_FREE_CHUNK] = table_delta(&band->table, LATE_FREE_CHUNK, builder->chunk % SEGMENT_CHUNKS),
    };
    free_to_row(freed, 0, 0, row);
    table_add_row(&band->table, row, LATE_FREE_COLUMNS);
}

static void add_part(struct segment_builder *builder, uint64_t source, buffer *totals)
{
    struct chunk_part *part = &builder->part;
    uint64_t change = 0, since_peak = 0;
    summary_add_allocs(&builder->summary, source, part);
    vector_for_each(alloc, &part->allocs) {
        change += alloc->bytes;
        since_peak += alloc->since_peak;
    }
    for (struct free_entry freed; chunk_part_next_free(part, &freed);) {
        uint64_t age_in_segments =
            builder->chunk / SEGMENT_CHUNKS - (builder->chunk - freed.age) / SEGMENT_CHUNKS;
        change -= free_reason_is_lost(freed.reason) ? 0 : freed.bytes;
        freed.alloc = part->allocs.items[freed.alloc].bucket;
        if (age_in_segments)
            add_late_free(builder, source, &freed, age_in_segments);
        freed.age = age_in_segments;
        summary_add_free(&builder->summary, source, &freed);
    }
    put_varint(totals, source);
    put_varint(totals, part->peak);
    put_varint(totals, zigzag(change));
    put_varint(totals, zigzag(since_peak));
}

static void add_chunk(struct segment_builder *builder, struct cursor chunk)
{
    AUTO_FREE buffer point = {0};
    builder->chunks_size += cursor_left(&chunk);
    uint64_t end_us = cursor_varint(&chunk);
    const uint8_t *metrics = chunk.at;
    table_read(&chunk);
    put_varint(&point, end_us - builder->end_us);
    put_bytes(&point, metrics, (size_t)(chunk.at - metrics));
    struct chunk_parts parts = {chunk, chunk, builder->has_all};
    for (uint64_t source; chunk_parts_next(&parts, &builder->part, &source);)
        add_part(builder, source, &point);
    put_counted(&builder->series, point.items, point.count);
    builder->end_us = end_us;
    builder->chunk++;
}

void segment_builder_add_record(struct segment_builder *builder, uint64_t type, struct cursor record)
{
    if (type == RECORD_CHUNK) {
        add_chunk(builder, record);
    } else if (type != RECORD_HEADER) {
        put_varint(&builder->definitions, type);
        put_counted(&builder->definitions, record.at, cursor_left(&record));
    }
}
