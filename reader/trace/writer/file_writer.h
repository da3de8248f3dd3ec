// Compresses batches of records and appends each to the trace as one zstd frame, on a thread of its
// own, so that a slow disk never holds up the pipe. Any thread may submit.
#pragma once

#include "reader/trace/writer/indexer.h"

// The structure points into itself, so it must not be moved.
struct file_writer {
    struct appender appender;
    struct work_queue queue;
    size_t most_queued_bytes;
    // If this is set, it gets what is submitted in place of the file. It returns 0 or an errno.
    int (*divert)(void *context, const struct job *job);
    void *divert_context;
    // Only the queue's thread uses the rest.
    ZSTD_CCtx *compressor;
    struct indexer indexer;
    uint64_t chunk_count;
};

// Writes the header before it returns. Returns 0 or an errno. Call file_writer_deinit() even after a failure.
int file_writer_init_version(struct file_writer *writer, int fd, unsigned version);

static inline int file_writer_init(struct file_writer *writer, int fd)
{
    return file_writer_init_version(writer, fd, RECORDING_VERSION);
}

// These are for writing on the caller's thread, without the queue.
void file_writer_init_direct(struct file_writer *writer, int fd, unsigned version);
void file_writer_write(struct file_writer *writer, const buffer *records);
// Frees the memory that large frames have needed. The threads must be idle.
void file_writer_shrink(struct file_writer *writer);
// Completes the index, and frees all but the queue.
void file_writer_end_file(struct file_writer *writer);

// Writes what is queued. Returns the first failure, or 0.
int file_writer_deinit(struct file_writer *writer);

// Takes the records, and leaves the buffer empty.
void file_writer_submit(struct file_writer *writer, buffer *records);

// Waits until all that was submitted is in the file, and the threads are idle.
void file_writer_drain(struct file_writer *writer);

// Whether so much waits for the disk that no more chunks should be made for now.
bool file_writer_is_behind(const struct file_writer *writer);

// Returns 0 or an errno. Nothing more is written after a failure.
static inline int file_writer_failure(const struct file_writer *writer)
{
    return writer->appender.failure;
}
