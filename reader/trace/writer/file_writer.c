#include "reader/trace/writer/file_writer.h"

#include "reader/trace/writer/records.h"

#include <errno.h>

enum { MOST_QUEUED_BYTES = 512 << 20 };

static void note_failure(struct file_writer *writer, int failure)
{
    atomic_compare_exchange_strong(&writer->appender.failure, &(int){0}, failure);
}

static void write_frame(struct file_writer *writer, struct cursor records, bool ends_segment)
{
    AUTO_FREE buffer frame = {0};
    if (!file_writer_failure(writer) &&
        !put_frame(&frame, writer->compressor, records.at, cursor_left(&records)))
        note_failure(writer, ENOMEM);
    uint64_t end_offset = appender_write(&writer->appender, &frame);
    if (end_offset)
        indexer_add_frame(&writer->indexer, &frame, ends_segment ? end_offset : 0);
}

// The records become one frame, unless an index segment ends among them.
void file_writer_write(struct file_writer *writer, const buffer *records)
{
    struct cursor unwritten = cursor_over(records->items, records->count), ahead = unwritten;
    while (cursor_left(&ahead)) {
        uint64_t type = cursor_varint(&ahead);
        cursor_counted(&ahead);
        bool ends_segment = type == RECORD_CHUNK && ++writer->chunk_count % SEGMENT_CHUNKS == 0;
        if (ends_segment || !cursor_left(&ahead))
            write_frame(writer, cursor_take(&unwritten, (size_t)(ahead.at - unwritten.at)), ends_segment);
    }
}

static void write_job(void *context, const struct job *job)
{
    struct file_writer *writer = context;
    if (writer->divert)
        note_failure(writer, writer->divert(writer->divert_context, job));
    else
        file_writer_write(writer, &job->bytes);
}

void file_writer_init_direct(struct file_writer *writer, int fd, unsigned version)
{
    *writer = (struct file_writer){{fd, PTHREAD_MUTEX_INITIALIZER},
                                   {write_job, writer},
                                   MOST_QUEUED_BYTES,
                                   .compressor = compressor_new()};
    indexer_init(&writer->indexer, &writer->appender);
    if (!writer->compressor)
        note_failure(writer, ENOMEM);

    AUTO_FREE buffer header = {0};
    put_header_record(&header, version, writer->indexer.key);
    file_writer_write(writer, &header);
}

int file_writer_init_version(struct file_writer *writer, int fd, unsigned version)
{
    file_writer_init_direct(writer, fd, version);
    if (!file_writer_failure(writer))
        note_failure(writer, work_queue_start(&writer->queue));
    return file_writer_failure(writer);
}

static void renew_compressor(ZSTD_CCtx **compressor)
{
    ZSTD_CCtx *fresh = compressor_new();
    ZSTD_freeCCtx(fresh ? *compressor : NULL);
    *compressor = fresh ?: *compressor;
}

void file_writer_shrink(struct file_writer *writer)
{
    renew_compressor(&writer->compressor);
    renew_compressor(&writer->indexer.compressor);
}

void file_writer_end_file(struct file_writer *writer)
{
    indexer_deinit(&writer->indexer);
    ZSTD_freeCCtx(writer->compressor);
    writer->compressor = NULL;
}

int file_writer_deinit(struct file_writer *writer)
{
    work_queue_finish(&writer->queue);
    file_writer_end_file(writer);
    return file_writer_failure(writer);
}

void file_writer_drain(struct file_writer *writer)
{
    work_queue_drain(&writer->queue);
    work_queue_drain(&writer->indexer.queue);
}

bool file_writer_is_behind(const struct file_writer *writer)
{
    return writer->queue.bytes > writer->most_queued_bytes;
}

void file_writer_submit(struct file_writer *writer, buffer *records)
{
    if (file_writer_failure(writer) || !records->count)
        vector_deinit(records);
    else
        work_queue_add(&writer->queue, records, 0, false);
}
