// Sums a trace while it grows, for every source. Each record is read once, and neither the memory nor the
// work for a new record depends on how long the trace already is.
#pragma once

#include "reader/analysis/load/window_sum.h"

// Rates are taken over about this long.
enum { RECENT_US = 5000000 };

// The part of a stack's costs that rates are given for.
struct activity {
    uint64_t live_bytes, allocations;
};

// A stack's activity up to the end of a chunk that changed it.
struct activity_entry {
    uint64_t time_us;
    uint32_t owner; // ID_NONE marks the end of the chunk
    struct activity activity;
};

// The running sums of one source, from the start of the trace or from the baseline.
struct running_sum {
    struct profile profile; // holds only costs and time series; its ids refer to the tail's definitions
    struct window_sum sum;
    VECTOR(struct activity_entry) recent; // the entries from `first_recent` on are younger than RECENT_US
    size_t first_recent;
    VECTOR(struct activity) earlier; // for each allocating stack, its activity up to `earlier_us`
    uint64_t earlier_us;
};

struct tail {
    int fd;
    struct file_reader file;
    struct profile definitions;
    struct input input;
    struct trace_facts *facts;
    uint64_t symbol_records; // how many records have added frames or symbols
    bool is_behind; // there is more to read

    struct id_map owner_ids;
    size_t buckets_with_owner;
    uint64_t baseline_us; // 0 without a baseline
    uint64_t wanted_baseline_us; // unless 0, the baseline is set at the first chunk that ends no earlier
    // By source, and NULL for those that have not appeared. The heap always has a sum, and so has "all",
    // which includes the time before it appears. A source's allocating stacks have the same indexes in both.
    struct running_sum *whole[MAX_SOURCES], *since_baseline[MAX_SOURCES];
};

// Takes over `fd`. Returns NULL on failure, with an error that does not name the file.
struct tail *tail_new(int fd, struct error *error);
void tail_free(struct tail *tail);

// Reads what has been appended, for about `timeout_us` at most. Afterwards every frame has a location.
void tail_advance(struct tail *tail, uint64_t timeout_us);

// The baseline works like --from, at the end of the last chunk that was read.
void tail_set_baseline(struct tail *tail);
void tail_clear_baseline(struct tail *tail);

// The source must be the heap, or have a name in the input.
static inline const struct running_sum *tail_sum(const struct tail *tail, uint32_t source)
{
    return tail->baseline_us ? tail->since_baseline[source] : tail->whole[source];
}

// Turns a recent change, or a sum of them, into a rate.
int64_t running_sum_per_second(const struct running_sum *running, uint64_t recent);
