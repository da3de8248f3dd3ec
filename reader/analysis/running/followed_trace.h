// Keeps up with the trace of a running process, and sums its source "all" by bucket. Unlike load/tail.h it
// keeps nothing over time and starts from the index, so that hundreds can be followed for weeks.
#pragma once

#include "reader/analysis/load/input.h"
#include "reader/trace/chunk_reader.h"

struct stack_sums {
    uint64_t allocations, allocated_bytes, live_blocks, live_bytes;
};

struct latest_metrics {
    uint64_t rss, lost_events, breakdown[BREAKDOWN_PARTS];
};

struct followed_trace {
    int fd;
    struct file_reader file;
    uint64_t read_size, start_ticks; // the file's size at the last reading; see overview.h
    struct profile definitions;
    struct input input;
    VECTOR(struct stack_sums) sums; // by bucket; the caller may take the allocations out
    struct latest_metrics metrics;
    uint64_t counted_until_us; // the allocations up to here were counted in a trace that this one replaced
    bool has_new_symbols; // for the caller to clear
};

// Takes over `fd`. Returns NULL unless the file begins as a recording does. If it is a coarser copy of
// `replaced`, which must have been read to its end, the allocations in that are not counted again.
struct followed_trace *followed_trace_new(int fd, const struct followed_trace *replaced);
void followed_trace_free(struct followed_trace *trace);

// Reads what has been appended. Returns false if there was nothing.
bool followed_trace_advance(struct followed_trace *trace);
