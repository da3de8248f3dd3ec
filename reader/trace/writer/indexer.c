#include "reader/trace/writer/indexer.h"

#include "reader/trace/writer/digest.h"
#include "share/util/hash.h"
#include "share/util/units.h"

#include <fcntl.h>

enum { MOST_WAITING_BYTES = 256 << 20, SKIPPABLE_HEADER_SIZE = 8 };

// The records of consecutive frames in memory.
struct unpacker {
    struct indexer *indexer;
    struct cursor frames, records;
    buffer content;
};

// After false it needs no freeing.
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

// Returns where in `frames` it starts. Frees `payload`.
static uint64_t put_record_frame(struct indexer *indexer, buffer *frames, enum record_type type,
                                 buffer *payload)
{
    buffer record = {0};
    uint64_t start = frames->count;
    put_record(&record, type, payload);
    vector_deinit(payload);
    if (!put_frame(frames, indexer->compressor, record.items, record.count))
        indexer->has_given_up = true;
    vector_deinit(&record);
    return start;
}

// `number` counts the stretches of the parts' level.
static void sum_up_parts(struct indexer *indexer, struct summary *summary, buffer *parts, uint64_t number)
{
    struct unpacker unpacker = {indexer, cursor_over(parts->items, parts->count)};
    struct chunk_part part = {0};
    struct cursor record;
    for (uint64_t type, source; unpack_next(&unpacker, &type, &record); number++) {
        while (chunk_part_read_next(&part, &record, &source)) {
            summary_add_births(summary, source, &part);
            for (struct death_entry death; chunk_part_next_death(&part, &death);) {
                death.birth = part.births.items[death.birth].origin;
                death.age = number / STRETCH_PARTS - (number - death.age) / STRETCH_PARTS;
                summary_add_death(summary, source, &death);
            }
        }
    }
    vector_deinit(&part.births);
    vector_deinit(parts);
}

static void put_summaries(struct indexer *indexer, buffer *frames, struct leaf *leaf, struct summary *summary)
{
    for (unsigned level = 0; leaf_ends_stretch(leaf->number, level); level++) {
        buffer payload = {0};
        if (level)
            sum_up_parts(indexer, summary, &indexer->orphans[level - 1],
                         (leaf->number + 1) / leaves_at_level(level - 1) - STRETCH_PARTS);
        summary_put(summary, &payload);
        leaf->summaries[level].size = payload.count;
        uint64_t start = put_record_frame(indexer, frames, RECORD_SUMMARY, &payload);
        leaf->summaries[level].place = start;
        if (level + 1 < INDEX_LEVELS)
            put_bytes(&indexer->orphans[level], frames->items + start, frames->count - start);
    }
}

// The elders, and then the course, from which their places count back.
static uint64_t put_course(struct indexer *indexer, buffer *frames, struct digest *digest)
{
    VECTOR(struct { uint64_t row[BAND_COLUMNS]; }) bands = {0};
    struct table_writer table = {0};
    buffer payload = {0};
    for (unsigned source = 0; source < MAX_SOURCES; source++) {
        for (unsigned i = 0; digest->bands[source] && i < ELDER_BANDS; i++) {
            struct elder_band *band = &digest->bands[source][i];
            if (!band->table.row_count)
                continue;
            put_table(&payload, &band->table);
            vector_push(&bands,
                        {{source, band->oldest, put_record_frame(indexer, frames, RECORD_ELDERS, &payload)}});
        }
    }
    vector_for_each(band, &bands) {
        band->row[BAND_PLACE] = frames->count - band->row[BAND_PLACE];
        table_add_row(&table, band->row, BAND_COLUMNS);
    }
    put_table(&payload, &table);
    put_bytes(&payload, digest->course.items, digest->course.count);
    table_writer_deinit(&table);
    vector_deinit(&bands);
    return put_record_frame(indexer, frames, RECORD_COURSE, &payload);
}

// Returns the size of its frame. The leaf's places have counted from the start of `frames` so far.
static uint64_t put_leaf(struct indexer *indexer, buffer *frames, struct leaf *leaf)
{
    buffer payload = {0};
    uint64_t start = frames->count;
    leaf->definitions_place = start - leaf->definitions_place;
    leaf->course_place = start - leaf->course_place;
    for (unsigned level = 0; level < INDEX_LEVELS; level++)
        leaf->summaries[level].place = start - leaf->summaries[level].place;
    leaf_put(&payload, leaf);
    put_record_frame(indexer, frames, RECORD_LEAF, &payload);
    return frames->count - start;
}

static void index_leaf(void *context, const struct job *job)
{
    struct indexer *indexer = context;
    if (indexer->has_given_up)
        return;
    struct digest digest = {indexer->leaf_count * LEAF_CHUNKS, indexer->end_us};
    struct unpacker unpacker = {indexer, cursor_over(job->bytes.items, job->bytes.count)};
    struct cursor record;
    for (uint64_t type; unpack_next(&unpacker, &type, &record);)
        digest_add_record(&digest, type, record);

    struct leaf leaf = {indexer->key,         indexer->leaf_count++, indexer->end_us = digest.end_us,
                        indexer->last_offset, job->number,           digest.chunks_size};
    buffer frames = {0};
    put_bytes(&frames, (uint8_t[SKIPPABLE_HEADER_SIZE]){0}, SKIPPABLE_HEADER_SIZE);
    leaf.definitions_place = put_record_frame(indexer, &frames, RECORD_DEFINITIONS, &digest.definitions);
    leaf.course_place = put_course(indexer, &frames, &digest);
    put_summaries(indexer, &frames, &leaf, &digest.summary);
    digest_deinit(&digest);
    uint64_t leaf_size = put_leaf(indexer, &frames, &leaf);
    uint64_t header = (uint64_t)(frames.count - SKIPPABLE_HEADER_SIZE) << 32 | INDEX_FRAME_MAGIC;
    for (unsigned i = 0; i < SKIPPABLE_HEADER_SIZE; i++)
        frames.items[i] = (uint8_t)(header >> 8 * i);
    if (frames.count > TRACE_MAX_FRAME_SIZE)
        indexer->has_given_up = true;
    if (!indexer->has_given_up)
        indexer->last_offset = appender_write(indexer->appender, &frames) - leaf_size;
    vector_deinit(&frames);
}

void indexer_init(struct indexer *indexer, struct appender *appender)
{
    *indexer =
        (struct indexer){appender, .queue = {index_leaf, indexer}, compressor_new(), ZSTD_createDCtx()};
    AUTO_CLOSE int noise = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
    if (noise < 0 || read(noise, &indexer->key, sizeof indexer->key) != sizeof indexer->key)
        indexer->key = hash_pair(monotonic_us(), (uintptr_t)indexer);
    indexer->key |= 1; // 0 stands for a trace without an index
    indexer->has_given_up = !indexer->compressor || !indexer->decompressor;
}

void indexer_add_frame(struct indexer *indexer, const buffer *frame, uint64_t leaf_end_offset)
{
    struct work_queue *queue = &indexer->queue;
    if (!indexer->has_given_up && (queue->bytes + indexer->open_leaf.count > MOST_WAITING_BYTES ||
                                   (leaf_end_offset && !queue->is_running && work_queue_start(queue) != 0)))
        indexer->has_given_up = true;
    if (indexer->has_given_up) {
        vector_deinit(&indexer->open_leaf);
        return;
    }
    put_bytes(&indexer->open_leaf, frame->items, frame->count);
    if (leaf_end_offset)
        work_queue_add(queue, &indexer->open_leaf, leaf_end_offset);
}

void indexer_deinit(struct indexer *indexer)
{
    work_queue_finish(&indexer->queue);
    for (unsigned level = 0; level < INDEX_LEVELS; level++)
        vector_deinit(&indexer->orphans[level]);
    vector_deinit(&indexer->open_leaf);
    ZSTD_freeCCtx(indexer->compressor);
    ZSTD_freeDCtx(indexer->decompressor);
}
