#include "reader/trace/writer/records.h"

void put_header_record(buffer *out, unsigned version, uint64_t index_key)
{
    buffer payload = {0};
    put_text(&payload, TRACE_MAGIC);
    put_varint(&payload, version);
    put_varint(&payload, index_key);
    put_record(out, RECORD_HEADER, &payload);
}

void put_image_record(buffer *out, const struct image_record *image)
{
    buffer payload = {0};
    put_varint(&payload, image->time_us);
    put_varint(&payload, image->wall_us);
    put_varint(&payload, image->pid);
    put_varint(&payload, image->attached);
    put_counted(&payload, image->command, image->command_size);
    put_varint(&payload, image->sample_interval);
    put_varint(&payload, image->beginning);
    put_record(out, RECORD_IMAGE, &payload);
}

void put_source_record(buffer *out, enum source id, const char *name)
{
    buffer payload = {0};
    put_varint(&payload, id);
    put_text(&payload, name);
    put_record(out, RECORD_SOURCE, &payload);
}

void put_module_record(buffer *out, const char *path, const struct build_id *build_id)
{
    buffer payload = {0};
    put_text(&payload, path);
    put_counted(&payload, build_id->bytes, build_id->size);
    put_record(out, RECORD_MODULE, &payload);
}

void put_thread_record(buffer *out, uint32_t id, uint64_t tid, const char *name)
{
    buffer payload = {0};
    put_varint(&payload, id);
    put_varint(&payload, tid);
    put_text(&payload, name);
    put_record(out, RECORD_THREAD, &payload);
}

static void put_numbers_record(buffer *out, enum record_type type, const uint64_t *numbers, size_t count)
{
    buffer payload = {0};
    for (size_t i = 0; i < count; i++)
        put_varint(&payload, numbers[i]);
    put_record(out, type, &payload);
}

void put_end_record(buffer *out, uint32_t reason, uint32_t detail)
{
    const uint64_t numbers[] = {reason, detail};
    put_numbers_record(out, RECORD_END, numbers, LENGTH(numbers));
}

void put_gap_record(buffer *out, const struct trace_gap *gap)
{
    const uint64_t numbers[] = {gap->start_us, gap->end_us, gap->dropped_events, gap->untracked_blocks};
    put_numbers_record(out, RECORD_GAP, numbers, LENGTH(numbers));
}

void put_missed_record(buffer *out, uint32_t kind, uint32_t count)
{
    const uint64_t numbers[] = {kind, count};
    put_numbers_record(out, RECORD_MISSED, numbers, LENGTH(numbers));
}

void put_annotation_record(buffer *out, enum record_type type, uint64_t time_us, const char *text)
{
    buffer payload = {0};
    put_varint(&payload, time_us);
    put_text(&payload, text);
    put_record(out, type, &payload);
}

void put_texts_record(buffer *out, enum record_type type, const char *const *texts, size_t text_count,
                      struct table_writer *table)
{
    buffer payload = {0};
    put_varint(&payload, text_count);
    for (size_t i = 0; i < text_count; i++)
        put_text(&payload, texts[i]);
    put_table(&payload, table);
    put_record(out, type, &payload);
}

void put_chunk_record(buffer *out, uint64_t end_us, struct table_writer *metrics,
                      struct sums *const sums[MAX_SOURCES])
{
    buffer payload = {0};
    put_varint(&payload, end_us);
    put_table(&payload, metrics);
    for (enum source id = 0; id < MAX_SOURCES; id++) {
        if (sums[id])
            sums_end_chunk(sums[id], id, &payload, end_us);
    }
    put_record(out, RECORD_CHUNK, &payload);
}
