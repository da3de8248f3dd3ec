#include "reader/trace/file_writer.h"

#include "share/util/files.h"

#include <errno.h>
#include <string.h>

enum { COMPRESSION_LEVEL = 1, MAX_QUEUED_BYTES = 512 << 20 };

static void write_frame(struct file_writer *writer, const buffer *records)
{
    if (writer->failure)
        return;
    size_t capacity = ZSTD_compressBound(records->count);
    AUTO_FREE void *frame = must_reallocarray(NULL, capacity, 1);
    size_t size = ZSTD_compress2(writer->compressor, frame, capacity, records->items, records->count);
    off_t before = lseek(writer->fd, 0, SEEK_CUR);
    if (ZSTD_isError(size) || records->count > TRACE_MAX_FRAME_SIZE) {
        writer->failure = ENOMEM;
    } else if (!write_fully(writer->fd, frame, size)) {
        writer->failure = errno;
        // Half a frame would make zstd reject the whole file. Where this fails, memreport still copes.
        if (before > 0 && ftruncate(writer->fd, before) != 0)
            return;
    }
}

static void *write_queue(void *argument)
{
    struct file_writer *writer = argument;
    pthread_mutex_lock(&writer->lock);
    while (writer->queue.count || !writer->closing) {
        if (!writer->queue.count) {
            pthread_cond_wait(&writer->wake, &writer->lock);
            continue;
        }
        buffer records = writer->queue.items[0];
        vector_remove(&writer->queue, 0);
        pthread_mutex_unlock(&writer->lock);
        write_frame(writer, &records);
        pthread_mutex_lock(&writer->lock);
        writer->queued_bytes -= records.count;
        vector_deinit(&records);
    }
    pthread_mutex_unlock(&writer->lock);
    return NULL;
}

int file_writer_init(struct file_writer *writer, int fd)
{
    *writer = (struct file_writer){fd, ZSTD_createCCtx(), .lock = PTHREAD_MUTEX_INITIALIZER,
                                   .wake = PTHREAD_COND_INITIALIZER};
    if (!writer->compressor)
        return ENOMEM;
    ZSTD_CCtx_setParameter(writer->compressor, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
    ZSTD_CCtx_setParameter(writer->compressor, ZSTD_c_checksumFlag, 1);
    buffer payload = {0}, records = {0};
    put_text(&payload, TRACE_MAGIC);
    put_varint(&payload, TRACE_VERSION);
    put_record(&records, RECORD_HEADER, &payload);
    write_frame(writer, &records);
    vector_deinit(&payload);
    vector_deinit(&records);
    if (!writer->failure)
        writer->failure = pthread_create(&writer->thread, NULL, write_queue, writer);
    writer->has_thread = !writer->failure;
    return writer->failure;
}

int file_writer_deinit(struct file_writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    writer->closing = true;
    pthread_cond_signal(&writer->wake);
    pthread_mutex_unlock(&writer->lock);
    if (writer->has_thread)
        pthread_join(writer->thread, NULL);
    vector_deinit(&writer->queue);
    ZSTD_freeCCtx(writer->compressor);
    return writer->failure;
}

void file_writer_submit(struct file_writer *writer, buffer *records)
{
    pthread_mutex_lock(&writer->lock);
    if (writer->queued_bytes > MAX_QUEUED_BYTES && !writer->failure)
        writer->failure = ENOBUFS;
    if (writer->failure || !records->count) {
        vector_deinit(records);
    } else {
        writer->queued_bytes += records->count;
        vector_push(&writer->queue, *records);
        *records = (buffer){0};
        pthread_cond_signal(&writer->wake);
    }
    pthread_mutex_unlock(&writer->lock);
}
