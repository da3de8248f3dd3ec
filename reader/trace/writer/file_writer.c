#include "reader/trace/writer/file_writer.h"

#include <errno.h>

enum { MOST_QUEUED_BYTES = 512 << 20 };

static void note_failure(struct file_writer *writer, int failure)
{
    atomic_compare_exchange_strong(&writer->appender.failure, &(int){0}, failure);
}

static void write_frame(struct file_writer *writer, struct cursor records, bool ends_leaf)
{
    buffer frame = {0};
    if (!file_writer_failure(writer) &&
        !put_frame(&frame, writer->compressor, records.at, cursor_left(&records)))
        note_failure(writer, ENOMEM);
    uint64_t end_offset = appender_write(&writer->appender, &frame);
    if (end_offset)
        indexer_add_frame(&writer->indexer, &frame, ends_leaf ? end_offset : 0);
    vector_deinit(&frame);
}

// As one frame, unless a leaf of the index ends among them.
static void write_records(void *context, const struct job *job)
{
    struct file_writer *writer = context;
    struct cursor unwritten = cursor_over(job->bytes.items, job->bytes.count), ahead = unwritten;
    while (cursor_left(&ahead)) {
        uint64_t type = cursor_varint(&ahead);
        cursor_counted(&ahead);
        bool ends_leaf = type == RECORD_CHUNK && ++writer->chunk_count % LEAF_CHUNKS == 0;
        if (ends_leaf || !cursor_left(&ahead))
            write_frame(writer, cursor_take(&unwritten, (size_t)(ahead.at - unwritten.at)), ends_leaf);
    }
}

int file_writer_init(struct file_writer *writer, int fd)
{
    *writer =
        (struct file_writer){{fd, PTHREAD_MUTEX_INITIALIZER}, {write_records, writer}, compressor_new()};
    indexer_init(&writer->indexer, &writer->appender);
    if (!writer->compressor)
        note_failure(writer, ENOMEM);
    buffer payload = {0};
    struct job header = {0};
    put_text(&payload, TRACE_MAGIC);
    put_varint(&payload, TRACE_VERSION);
    put_varint(&payload, writer->indexer.key);
    put_record(&header.bytes, RECORD_HEADER, &payload);
    write_records(writer, &header);
    vector_deinit(&payload);
    vector_deinit(&header.bytes);
    if (!file_writer_failure(writer))
        note_failure(writer, work_queue_start(&writer->queue));
    return file_writer_failure(writer);
}

int file_writer_deinit(struct file_writer *writer)
{
    work_queue_finish(&writer->queue);
    indexer_deinit(&writer->indexer);
    ZSTD_freeCCtx(writer->compressor);
    return file_writer_failure(writer);
}

void file_writer_submit(struct file_writer *writer, buffer *records)
{
    if (writer->queue.bytes > MOST_QUEUED_BYTES)
        note_failure(writer, ENOBUFS);
    if (file_writer_failure(writer) || !records->count)
        vector_deinit(records);
    else
        work_queue_add(&writer->queue, records, 0);
}
