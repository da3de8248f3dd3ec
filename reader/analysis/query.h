// A query says which traces to read, and which of their blocks to count.
#pragma once

#include "reader/analysis/clock_time.h"
#include "share/util/cursor.h"
#include "share/util/memory.h"

#include <stdbool.h>
#include <stdint.h>

typedef VECTOR(const char *) word_list;

struct trace_file {
    const char *name;
    int fd; // seekable
    bool is_base; // what the others are compared with
    bool skips_index; // loading sets this if it finds the index damaged
    const char *folder; // the name of the folder that it is from, or NULL
    bool is_being_written; // known only for a folder's
    struct cursor mapping; // the whole file, which stands for `fd` once descriptors run short
};

// What the folders among the inputs have recorded.
struct service {
    struct clock_span span; // of all inputs, also those that lie outside the window
    char *name; // as the watch was told to find the service, or else the folder's; NULL without a folder
    struct trace_file snapshot; // the newest in the window; its name is NULL if there is none
};

struct profile;

// A zeroed query counts everything.
struct query {
    VECTOR(struct trace_file) files;
    uint64_t from_us, to_us, older_than_us; // `to_us` is 0 for the end
    const char *from_mark, *to_mark; // a mark's name or a clock time; loading sets the times from these
    bool from_is_outside, to_is_outside; // that clock time gave way to the recording's start or end
    struct service services[2]; // the second is the base's
    const char *source; // NULL for "all", or else the first that was recorded
    word_list threads, focus, ignore;
    word_list suppressed; // the patterns of the user's suppressions, for loading to match
    bool by_holder; // each stack gives way to the path that holds its blocks
    bool filters_paths; // `focus` and `ignore` then match that path as well as the stack
    bool wants_releases, keeps_interpreter_frames, wants_steps;

    // If the window's chunks take more than about this many bytes, summaries are read instead. 0 is the
    // default.
    uint64_t budget;
    bool reads_every_chunk; // whatever the budget; the sample times stay the same
    bool is_about_peak; // read every chunk wherever summaries could miss the peak

    // Either may be NULL. `add_symbols` runs once all frames are known, and before any filter.
    void (*add_symbols)(void *context, struct profile *profile);
    void (*show_progress)(void *context, uint64_t done, uint64_t total);
    void *context;
};

#define DEFAULT_BUDGET ((uint64_t)48 << 20)
#define UNLIMITED_BUDGET UINT64_MAX

static inline bool query_has_folder(const struct query *query, bool is_base)
{
    return query->services[is_base].name != NULL;
}

static inline bool query_has_window(const struct query *query)
{
    return query->from_us || query->to_us || query->older_than_us;
}
