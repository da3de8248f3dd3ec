#include "reader/trace/writer/digest.h"

void digest_deinit(struct digest *digest)
{
    for (unsigned source = 0; source < MAX_SOURCES; source++) {
        for (unsigned band = 0; digest->bands[source] && band < ELDER_BANDS; band++)
            table_writer_deinit(&digest->bands[source][band].table);
        free(digest->bands[source]);
    }
    vector_deinit(&digest->definitions);
    vector_deinit(&digest->course);
    vector_deinit(&digest->part.births);
}

static void add_elder(struct digest *digest, uint64_t source, const struct death_entry *death,
                      uint64_t age_in_leaves)
{
    if (!digest->bands[source])
        digest->bands[source] = must_calloc(ELDER_BANDS, sizeof(struct elder_band));
    struct elder_band *band = &digest->bands[source][MINIMUM(size_class_of(age_in_leaves), ELDER_BANDS) - 1];
    uint64_t born = digest->chunk - death->age;
    band->oldest = band->table.row_count ? MINIMUM(band->oldest, born) : born;
    uint64_t row[ELDER_COLUMNS] = {
        [DEATH_ROW] = death->birth,
        [ELDER_CHUNK] = table_delta(&band->table, ELDER_CHUNK, digest->chunk % LEAF_CHUNKS),
    };
    death_to_row(death, 0, 0, row);
    table_add_row(&band->table, row, ELDER_COLUMNS);
}

static void add_part(struct digest *digest, uint64_t source, buffer *totals)
{
    struct chunk_part *part = &digest->part;
    uint64_t change = 0, since_peak = 0;
    summary_add_births(&digest->summary, source, part);
    vector_for_each(birth, &part->births) {
        change += birth->bytes;
        since_peak += birth->since_peak;
    }
    for (struct death_entry death; chunk_part_next_death(part, &death);) {
        uint64_t age_in_leaves = digest->chunk / LEAF_CHUNKS - (digest->chunk - death.age) / LEAF_CHUNKS;
        change -= manner_is_lost(death.manner) ? 0 : death.bytes;
        death.birth = part->births.items[death.birth].origin;
        if (age_in_leaves)
            add_elder(digest, source, &death, age_in_leaves);
        death.age = age_in_leaves;
        summary_add_death(&digest->summary, source, &death);
    }
    put_varint(totals, source);
    put_varint(totals, part->peak);
    put_varint(totals, zigzag(change));
    put_varint(totals, zigzag(since_peak));
}

static void add_chunk(struct digest *digest, struct cursor chunk)
{
    buffer outline = {0};
    digest->chunks_size += cursor_left(&chunk);
    uint64_t end_us = cursor_varint(&chunk);
    const uint8_t *readings = chunk.at;
    table_read(&chunk);
    put_varint(&outline, end_us - digest->end_us);
    put_bytes(&outline, readings, (size_t)(chunk.at - readings));
    for (uint64_t source; chunk_part_read_next(&digest->part, &chunk, &source);)
        add_part(digest, source, &outline);
    put_counted(&digest->course, outline.items, outline.count);
    vector_deinit(&outline);
    digest->end_us = end_us;
    digest->chunk++;
}

void digest_add_record(struct digest *digest, uint64_t type, struct cursor record)
{
    if (type == RECORD_CHUNK) {
        add_chunk(digest, record);
    } else if (type != RECORD_HEADER) {
        put_varint(&digest->definitions, type);
        put_counted(&digest->definitions, record.at, cursor_left(&record));
    }
}
