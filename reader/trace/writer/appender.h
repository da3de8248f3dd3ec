// Compresses records into zstd frames, and appends whole frames to a trace. Threads may share an appender,
// each with a compressor of its own.
#pragma once

#include "reader/trace/buffer.h"

#include <pthread.h>
#include <stdatomic.h>
#include <zstd.h>

struct appender {
    int fd;
    pthread_mutex_t lock;
    uint64_t size; // of the file
    _Atomic int failure; // an errno; nothing more is written after one
    _Atomic uint64_t
        waits_for_room_until_us; // on the monotonic clock; before that, a full disk is no failure
};

// Returns NULL if memory has run out.
ZSTD_CCtx *compressor_new(void);

// Appends the records to `out` as one frame. Returns false if they are too large, or if memory has run out.
bool put_frame(buffer *out, ZSTD_CCtx *compressor, const void *records, size_t size);

// Returns the file's new size, or 0 after a failure.
uint64_t appender_write(struct appender *appender, const buffer *frames);
