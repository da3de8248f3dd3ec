#include "reader/trace/course_reader.h"

void course_reader_deinit(struct course_reader *course)
{
    vector_deinit(&course->bytes);
    for (size_t i = 0; i < ELDER_BANDS; i++)
        vector_deinit(&course->bands[i].bytes);
}

static struct cursor copy_part(struct file_reader *file, uint64_t offset, enum record_type type, buffer *copy)
{
    struct cursor payload;
    if (!index_read_part(file, offset, type, &payload))
        return (struct cursor){.failed = true};
    copy->count = 0;
    put_bytes(copy, payload.at, cursor_left(&payload));
    return cursor_over(copy->items, copy->count);
}

static void read_row(struct course_reader *course, struct open_band *band)
{
    band->has_row = table_next_row(&band->table, band->row, ELDER_COLUMNS);
    if (band->has_row)
        band->row[ELDER_CHUNK] = table_undelta(&band->table, ELDER_CHUNK, band->row);
    course->is_damaged |= band->whole.failed;
}

void course_reader_open(struct course_reader *course, struct file_reader *file, const struct leaf *leaf,
                        uint64_t source, uint64_t born_before)
{
    course->chunks_read = course->band_count = 0;
    course->outlines = copy_part(file, leaf->course_place, RECORD_COURSE, &course->bytes);
    struct table_reader bands = table_read(&course->outlines);
    for (uint64_t row[BAND_COLUMNS]; table_next_row(&bands, row, BAND_COLUMNS);) {
        if (row[BAND_SOURCE] != source || row[BAND_OLDEST] >= born_before)
            continue;
        if (course->band_count == ELDER_BANDS) {
            course->is_damaged = true;
            return;
        }
        struct open_band *band = &course->bands[course->band_count++];
        band->whole = copy_part(file, leaf->course_place - row[BAND_PLACE], RECORD_ELDERS, &band->bytes);
        band->table = table_read(&band->whole);
        read_row(course, band);
    }
}

struct cursor course_reader_next(struct course_reader *course)
{
    course->chunks_read++;
    course->band = 0;
    return cursor_counted(&course->outlines);
}

struct chunk_totals chunk_totals_read(struct cursor *outline, uint64_t source)
{
    while (cursor_left(outline)) {
        uint64_t id = cursor_varint(outline), peak = cursor_varint(outline);
        uint64_t change = unzigzag(cursor_varint(outline)), since_peak = unzigzag(cursor_varint(outline));
        if (id == source)
            return (struct chunk_totals){peak, change, since_peak};
    }
    return (struct chunk_totals){0};
}

bool course_reader_next_elder(struct course_reader *course, struct death_entry *death)
{
    for (; course->band < course->band_count; course->band++) {
        struct open_band *band = &course->bands[course->band];
        if (band->has_row && band->row[ELDER_CHUNK] < course->chunks_read) {
            *death = death_of_row(band->row[DEATH_ROW], band->row);
            read_row(course, band);
            return true;
        }
    }
    return false;
}
