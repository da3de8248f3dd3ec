// Which traces to read, and which of their blocks to count.
#pragma once

#include "share/util/memory.h"

#include <stdbool.h>
#include <stdint.h>

typedef VECTOR(const char *) word_list;

struct trace_file {
    const char *name;
    int fd; // seekable
    bool is_base; // what the others are compared with
};

struct profile;

// Starts zeroed, which asks for everything.
struct query {
    VECTOR(struct trace_file) files;
    uint64_t from_us, to_us, older_than_us; // `to_us` is 0 for the end
    const char *from_mark, *to_mark; // loading sets the times from these
    const char *source; // NULL for the heap, or else the first that was recorded
    word_list threads, focus, ignore;
    bool wants_releases, keeps_interpreter_frames, wants_steps;

    // Summaries stand in for chunks that come to more than about so many bytes. 0 for the default.
    uint64_t budget;
    bool reads_every_chunk; // even so; this changes no sample's time
    bool is_about_peak; // so every chunk is read where summaries could miss the highest

    // Either may be NULL. `add_symbols` runs once all frames are known, and before any filter.
    void (*add_symbols)(void *context, struct profile *profile);
    void (*show_progress)(void *context, uint64_t done, uint64_t total);
    void *context;
};

#define DEFAULT_BUDGET ((uint64_t)48 << 20)
#define UNLIMITED_BUDGET UINT64_MAX

// For each of its traces.
static inline uint64_t query_budget(const struct query *query)
{
    return (query->budget ? query->budget : DEFAULT_BUDGET) / query->files.count;
}

static inline bool query_has_window(const struct query *query)
{
    return query->from_us || query->to_us || query->older_than_us;
}
