#include "reader/trace/writer/indexer.h"

#include "reader/trace/writer/segment_builder.h"
#include "share/util/hash.h"
#include "share/util/units.h"

#include <endian.h>
#include <string.h>
#include <sys/random.h>

enum { MOST_WAITING_BYTES = 256 << 20, SKIPPABLE_HEADER_SIZE = 8 };

// Iterates over the records of consecutive frames in memory.
struct unpacker {
    struct indexer *indexer;
    struct cursor frames, records;
    buffer content;
};

// Returns false after the last record, and then frees the unpacker.
static bool unpack_next(struct unpacker *unpacker, uint64_t *type, struct cursor *payload)
{
    while (!cursor_left(&unpacker->records) && cursor_left(&unpacker->frames)) {
        const uint8_t *at = unpacker->frames.at;
        size_t size = ZSTD_findFrameCompressedSize(at, cursor_left(&unpacker->frames));
        vector_reserve(&unpacker->content, ZSTD_getFrameContentSize(at, size));
        size_t count = ZSTD_decompressDCtx(unpacker->indexer->decompressor, unpacker->content.items,
                                           unpacker->content.capacity, at, size);
        cursor_take(&unpacker->frames, size);
        if (ZSTD_isError(count))
            unpacker->indexer->has_given_up = true;
        else
            unpacker->records = cursor_over(unpacker->content.items, count);
    }
    if (!cursor_left(&unpacker->records)) {
        vector_deinit(&unpacker->content);
        return false;
    }
    *type = cursor_varint(&unpacker->records);
    *payload = cursor_counted(&unpacker->records);
    return true;
}

// Appends a frame with one record, and frees `payload`. Returns the frame's offset in `frames`.
static uint64_t put_record_frame(struct indexer *indexer, buffer *frames, enum record_type type,
                                 buffer *payload)
{
    AUTO_FREE buffer record = {0};
    uint64_t start = frames->count;
    put_record(&record, type, payload);

    if (!put_frame(frames, indexer->compressor, record.items, record.count))
        indexer->has_given_up = true;
    return start;
}

// Merges the summaries in `parts`. `number` is the first one's number among the spans of their level.
static void merge_summaries(struct indexer *indexer, struct summary *summary, buffer *parts, uint64_t number)
{
    struct unpacker unpacker = {indexer, cursor_over(parts->items, parts->count)};
    struct chunk_part part = {0};
    struct cursor record;
    for (uint64_t type, source; unpack_next(&unpacker, &type, &record); number++) {
        struct chunk_parts sources = {record, record, indexer->has_all};
        while (chunk_parts_next(&sources, &part, &source)) {
            summary_add_allocs(summary, source, &part);
            for (struct free_entry freed; chunk_part_next_free(&part, &freed);) {
                freed.alloc = part.allocs.items[freed.alloc].bucket;
                freed.age = number / SPAN_PARTS - (number - freed.age) / SPAN_PARTS;
                summary_add_free(summary, source, &freed);
            }
        }
    }
    vector_deinit(&part.allocs);
    vector_deinit(parts);
}

static void put_summaries(struct indexer *indexer, buffer *frames, struct index_segment *segment,
                          struct summary *summary)
{
    for (unsigned level = 0; segment_ends_span(segment->number, level); level++) {
        buffer payload = {0};
        if (level)
            merge_summaries(indexer, summary, &indexer->pending_summaries[level - 1],
                            (segment->number + 1) / segments_at_level(level - 1) - SPAN_PARTS);
        summary_put(summary, &payload);
        segment->summaries[level].size = payload.count;
        uint64_t start = put_record_frame(indexer, frames, RECORD_SUMMARY, &payload);
        segment->summaries[level].place = start;
        if (level + 1 < INDEX_LEVELS)
            put_bytes(&indexer->pending_summaries[level], frames->items + start, frames->count - start);
    }
}

// Appends the bands of late frees, and then the time series, from which their places count back. Returns the
// offset of the time series in `frames`.
static uint64_t put_series(struct indexer *indexer, buffer *frames, struct segment_builder *builder)
{
    AUTO_FREE VECTOR(struct { uint64_t row[BAND_COLUMNS]; }) bands = {0};
    struct table_writer table = {0};
    buffer payload = {0};
    for (unsigned source = 0; source < MAX_SOURCES; source++) {
        for (unsigned i = 0; builder->bands[source] && i < LATE_FREE_BANDS; i++) {
            struct late_free_band *band = &builder->bands[source][i];
            if (!band->table.row_count)
                continue;
            put_table(&payload, &band->table);
            vector_push(&bands, {{source, band->oldest,
                                  put_record_frame(indexer, frames, RECORD_LATE_FREES, &payload)}});
        }
    }
    vector_for_each(band, &bands) {
        band->row[BAND_PLACE] = frames->count - band->row[BAND_PLACE];
        table_add_row(&table, band->row, BAND_COLUMNS);
    }
    put_table(&payload, &table);
    put_bytes(&payload, builder->series.items, builder->series.count);
    return put_record_frame(indexer, frames, RECORD_SERIES, &payload);
}

// Turns the segment's offsets in `frames` into places, and appends its record. Returns the size of that
// frame.
static uint64_t put_segment(struct indexer *indexer, buffer *frames, struct index_segment *segment)
{
    buffer payload = {0};
    uint64_t start = frames->count;
    segment->definitions_place = start - segment->definitions_place;
    segment->series_place = start - segment->series_place;
    for (unsigned level = 0; level < INDEX_LEVELS; level++)
        segment->summaries[level].place = start - segment->summaries[level].place;
    segment_put(&payload, segment);
    put_record_frame(indexer, frames, RECORD_SEGMENT, &payload);
    return frames->count - start;
}

// A span in which the source "all" begins needs the heap's earlier rows under that name, so this looks ahead.
static void look_for_all(struct indexer *indexer, const struct job *job)
{
    struct unpacker unpacker = {indexer, cursor_over(job->bytes.items, job->bytes.count)};
    struct cursor record;
    for (uint64_t type; unpack_next(&unpacker, &type, &record);)
        indexer->has_all |= type == RECORD_SOURCE && cursor_varint(&record) == SOURCE_ALL;
}

static void index_segment(void *context, const struct job *job)
{
    struct indexer *indexer = context;
    if (indexer->has_given_up)
        return;
    if (!indexer->has_all)
        look_for_all(indexer, job);
    struct segment_builder builder = {indexer->segment_count * SEGMENT_CHUNKS, indexer->end_us,
                                      indexer->has_all};
    struct unpacker unpacker = {indexer, cursor_over(job->bytes.items, job->bytes.count)};
    struct cursor record;
    for (uint64_t type; unpack_next(&unpacker, &type, &record);)
        segment_builder_add_record(&builder, type, record);

    struct index_segment segment = {
        indexer->key, indexer->segment_count++, indexer->end_us = builder.end_us, indexer->last_offset,
        job->number,  builder.chunks_size};
    AUTO_FREE buffer frames = {0};
    put_bytes(&frames, (uint8_t[SKIPPABLE_HEADER_SIZE]){0}, SKIPPABLE_HEADER_SIZE);
    segment.definitions_place = put_record_frame(indexer, &frames, RECORD_DEFINITIONS, &builder.definitions);
    segment.series_place = put_series(indexer, &frames, &builder);
    put_summaries(indexer, &frames, &segment, &builder.summary);
    segment_builder_deinit(&builder);
    uint64_t segment_size = put_segment(indexer, &frames, &segment);
    uint32_t header[] = {htole32(INDEX_FRAME_MAGIC),
                         htole32((uint32_t)(frames.count - SKIPPABLE_HEADER_SIZE))};
    memcpy(frames.items, header, sizeof header);
    if (frames.count > TRACE_MAX_FRAME_SIZE)
        indexer->has_given_up = true;
    if (!indexer->has_given_up)
        indexer->last_offset = appender_write(indexer->appender, &frames) - segment_size;
}

void indexer_init(struct indexer *indexer, struct appender *appender)
{
    *indexer =
        (struct indexer){appender, .queue = {index_segment, indexer}, compressor_new(), ZSTD_createDCtx()};

    if (getrandom(&indexer->key, sizeof indexer->key, GRND_NONBLOCK) != sizeof indexer->key)
        indexer->key = hash_pair(monotonic_us(), (uintptr_t)indexer);
    indexer->key |= 1; // 0 stands for a trace without an index
    indexer->has_given_up = !indexer->compressor || !indexer->decompressor;
}

void indexer_add_frame(struct indexer *indexer, const buffer *frame, uint64_t segment_end_offset)
{
    struct work_queue *queue = &indexer->queue;
    if (!indexer->has_given_up &&
        (queue->bytes + indexer->open_segment.count > MOST_WAITING_BYTES ||
         (segment_end_offset && !queue->is_running && work_queue_start(queue) != 0)))
        indexer->has_given_up = true;
    if (indexer->has_given_up) {
        vector_deinit(&indexer->open_segment);
        return;
    }
    put_bytes(&indexer->open_segment, frame->items, frame->count);
    if (segment_end_offset)
        work_queue_add(queue, &indexer->open_segment, segment_end_offset, false);
}

void indexer_deinit(struct indexer *indexer)
{
    work_queue_finish(&indexer->queue);
    for (unsigned level = 0; level < INDEX_LEVELS; level++)
        vector_deinit(&indexer->pending_summaries[level]);
    vector_deinit(&indexer->open_segment);
    ZSTD_freeCCtx(indexer->compressor);
    ZSTD_freeDCtx(indexer->decompressor);
    indexer->compressor = NULL;
    indexer->decompressor = NULL;
}
