// Runs RSS scans on a thread of their own, so that they do not hold up the pipe, and limits their processor
// time.
#pragma once

#include "reader/record/events/events.h"
#include "reader/record/rss/mappers.h"

#include <pthread.h>

// A zeroed structure is ready for use.
struct rss_scanner {
    struct rss_scan scan;
    struct mappers mappers;
    struct id_map block_windows;
    struct id_map layer_callers; // the code that maps memory for a runtime's or a pool's blocks
    pthread_t thread;
    bool is_sparing; // it is one of a watch's many
    bool is_running, succeeded;
    _Atomic bool is_done;
    uint64_t started_us, due_us;
};

// Drops a running scan's result and all addresses, which mean something else after an exec.
void rss_scanner_forget_image(struct rss_scanner *scanner);

bool rss_scanner_is_due(const struct rss_scanner *scanner);

// No scan may be running. Takes ownership of `ours`.
void rss_scanner_start(struct rss_scanner *scanner, pid_t pid, const struct events *events, range_list ours);

// Returns the breakdown from a scan that has ended since the last call, or NULL.
const uint64_t *rss_scanner_collect(struct rss_scanner *scanner, bool wait);
