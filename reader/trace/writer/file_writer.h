// Compresses batches of records and appends each to the trace as one zstd frame, on a thread of its
// own, so that a slow disk never holds up the pipe. Any thread may submit.
#pragma once

#include "reader/trace/writer/indexer.h"

// Refers to itself: do not move it.
struct file_writer {
    struct appender appender;
    struct work_queue queue;
    // The queue's thread's.
    ZSTD_CCtx *compressor;
    struct indexer indexer;
    uint64_t chunk_count;
};

// Has written the header when it returns. 0 or an errno; deinit must follow either way.
int file_writer_init(struct file_writer *writer, int fd);
// Writes what is queued. Returns the first failure, or 0.
int file_writer_deinit(struct file_writer *writer);

// Takes the records, and leaves the buffer empty.
void file_writer_submit(struct file_writer *writer, buffer *records);

// An errno, or 0. Nothing more is written after one.
static inline int file_writer_failure(const struct file_writer *writer)
{
    return writer->appender.failure;
}
