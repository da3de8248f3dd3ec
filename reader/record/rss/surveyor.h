// Runs surveys on a thread of their own, so that they hold up neither the pipe nor, much, a processor.
#pragma once

#include "reader/record/events.h"
#include "reader/record/rss/survey.h"

#include <pthread.h>

// Starts zeroed.
struct surveyor {
    struct survey survey;
    struct id_map block_windows;
    pthread_t thread;
    bool is_running, succeeded;
    _Atomic bool is_done;
    uint64_t started_us, due_us;
};

// Leaves it as if zeroed.
void surveyor_deinit(struct surveyor *surveyor);

bool surveyor_is_due(const struct surveyor *surveyor);

// Only while none is running. Takes over `ours`.
void surveyor_start(struct surveyor *surveyor, pid_t pid, const struct events *events, range_list ours);

// The account of a survey that has ended since the last call, or NULL.
const uint64_t *surveyor_collect(struct surveyor *surveyor, bool wait);
