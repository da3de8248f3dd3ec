// Compresses batches of records and appends each to the trace as one zstd frame, on a thread of its
// own, so that a slow disk never holds up the pipe. Any thread may submit.
#pragma once

#include "reader/trace/buffer.h"

#include <pthread.h>
#include <stdatomic.h>
#include <zstd.h>

struct file_writer {
    int fd;
    ZSTD_CCtx *compressor;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    VECTOR(buffer) queue;
    size_t queued_bytes;
    bool has_thread, closing;
    _Atomic int failure; // an errno; nothing more is written after one
};

// Has written the header when it returns. 0 or an errno; deinit must follow either way.
int file_writer_init(struct file_writer *writer, int fd);
// Writes what is queued. Returns the first failure, or 0.
int file_writer_deinit(struct file_writer *writer);

// Takes the records, and leaves the buffer empty.
void file_writer_submit(struct file_writer *writer, buffer *records);
