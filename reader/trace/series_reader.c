#include "reader/trace/series_reader.h"

void series_reader_deinit(struct series_reader *series)
{
    vector_deinit(&series->bytes);
    for (size_t i = 0; series->bands && i < LATE_FREE_BANDS; i++)
        vector_deinit(&series->bands[i].bytes);
    free(series->bands);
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

static void read_row(struct series_reader *series, struct open_band *band)
{
    band->has_row = table_next_row(&band->table, band->row, LATE_FREE_COLUMNS);
    if (band->has_row)
        band->row[LATE_FREE_CHUNK] = table_undelta(&band->table, LATE_FREE_CHUNK, band->row);
    series->is_damaged |= band->whole.failed;
}

static bool has_band(struct cursor series, uint64_t source)
{
    struct table_reader bands = table_read(&series);
    for (uint64_t row[BAND_COLUMNS]; table_next_row(&bands, row, BAND_COLUMNS);) {
        if (row[BAND_SOURCE] == source)
            return true;
    }
    return false;
}

void series_reader_open(struct series_reader *series, struct file_reader *file,
                        const struct index_segment *segment, uint64_t source, uint64_t allocated_before)
{
    if (!series->bands)
        series->bands = must_calloc(LATE_FREE_BANDS, sizeof *series->bands);
    series->chunks_read = series->band_count = 0;
    series->points = copy_part(file, segment->series_place, RECORD_SERIES, &series->bytes);
    if (source == SOURCE_ALL && !has_band(series->points, SOURCE_ALL))
        source = SOURCE_HEAP;
    struct table_reader bands = table_read(&series->points);
    for (uint64_t row[BAND_COLUMNS]; table_next_row(&bands, row, BAND_COLUMNS);) {
        if (row[BAND_SOURCE] != source || row[BAND_OLDEST] >= allocated_before)
            continue;
        if (series->band_count == LATE_FREE_BANDS) {
            series->is_damaged = true;
            return;
        }
        struct open_band *band = &series->bands[series->band_count++];
        band->whole =
            copy_part(file, segment->series_place - row[BAND_PLACE], RECORD_LATE_FREES, &band->bytes);
        band->table = table_read(&band->whole);
        read_row(series, band);
    }
}

struct cursor series_reader_next(struct series_reader *series)
{
    series->chunks_read++;
    series->band = 0;
    return cursor_counted(&series->points);
}

struct chunk_totals chunk_totals_read(struct cursor *point, uint64_t source)
{
    struct chunk_totals heap = {0};
    while (cursor_left(point)) {
        uint64_t id = cursor_varint(point), peak = cursor_varint(point);
        uint64_t change = unzigzag(cursor_varint(point)), since_peak = unzigzag(cursor_varint(point));
        if (id == source)
            return (struct chunk_totals){peak, change, since_peak};
        if (id == SOURCE_HEAP && source == SOURCE_ALL)
            heap = (struct chunk_totals){peak, change, since_peak};
    }
    return heap;
}

bool series_reader_next_late_free(struct series_reader *series, struct free_entry *freed)
{
    for (; series->band < series->band_count; series->band++) {
        struct open_band *band = &series->bands[series->band];
        if (band->has_row && band->row[LATE_FREE_CHUNK] < series->chunks_read) {
            *freed = free_of_row(band->row[FREE_ROW], band->row);
            read_row(series, band);
            return true;
        }
    }
    return false;
}
