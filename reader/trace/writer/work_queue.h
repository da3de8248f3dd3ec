// A thread that works through buffers in the order in which any other threads hand them over.
#pragma once

#include "reader/trace/buffer.h"

#include <pthread.h>
#include <stdatomic.h>

struct job {
    buffer bytes;
    uint64_t number; // the caller's
};

// Starts zeroed but for the first two.
struct work_queue {
    void (*work)(void *context, const struct job *job);
    void *context;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    VECTOR(struct job) jobs;
    _Atomic size_t bytes; // of the jobs that are not done
    bool is_running, is_closing;
};

// 0 or an errno.
int work_queue_start(struct work_queue *queue);
// Waits until all is done. Does nothing unless the queue was started.
void work_queue_finish(struct work_queue *queue);

// Takes the bytes, and leaves the buffer empty.
void work_queue_add(struct work_queue *queue, buffer *bytes, uint64_t number);
