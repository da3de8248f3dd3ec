// A thread that processes buffers in the order in which other threads submit them.
#pragma once

#include "reader/trace/buffer.h"

#include <pthread.h>
#include <stdatomic.h>

struct job {
    buffer bytes;
    uint64_t number; // for the caller's use
};

// Set the first two members, and zero the rest.
struct work_queue {
    void (*work)(void *context, const struct job *job);
    void *context;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake, done;
    VECTOR(struct job) jobs;
    _Atomic size_t bytes; // the total size of the unfinished jobs
    bool is_running;
    _Atomic bool is_closing;
};

// Returns 0 or an errno.
int work_queue_start(struct work_queue *queue);
// Waits until the jobs so far that have any bytes are done.
void work_queue_drain(struct work_queue *queue);
// Waits until all jobs are done. Does nothing unless the queue was started.
void work_queue_finish(struct work_queue *queue);

// Takes the bytes, and leaves the buffer empty. An urgent job goes before all that are waiting.
void work_queue_add(struct work_queue *queue, buffer *bytes, uint64_t number, bool is_urgent);
