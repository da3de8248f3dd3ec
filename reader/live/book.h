// Running sums of the blocks that were allocated from some chunk on, kept up chunk by chunk.
#pragma once

#include "reader/analysis/profile.h"

// Rates are taken over about this long.
enum { RECENT_US = 5000000 };

// `live_bytes` and `live_blocks` may be negative in a change, and so may `recent_change`.
struct live_sums {
    uint64_t live_bytes, live_blocks, allocations, frees, last_allocation_us;
    uint64_t recent_change, recent_allocations;
};

struct account {
    struct live_sums sums;
    struct changes *changes; // NULL if it never held a block at the end of a chunk
};

struct recent_entry {
    uint32_t owner; // ID_NONE ends a chunk
    uint64_t time_us, change, allocations;
};

// Starts zeroed but for the first two fields. Its other times count from `start_us`.
struct book {
    uint64_t first_chunk, start_us;
    uint64_t duration_us;
    VECTOR(struct account) accounts; // by owner

    uint64_t sample_times[MAX_SAMPLES], sample_grain_us;
    size_t sample_count;

    VECTOR(struct recent_entry) recent;
    size_t first_recent;
    uint64_t recent_since_us;

    uint64_t live_bytes[MAX_SOURCES], peak_bytes[MAX_SOURCES];
    struct timeline timelines[MAX_SOURCES];
};

void book_deinit(struct book *book);

// A chunk is entered by these three, in this order. Only sources with a name get a timeline.
void book_start_chunk(struct book *book, uint64_t end_us, size_t owner_count);
void book_enter(struct book *book, uint32_t source, uint32_t owner, struct live_sums change);
void book_end_chunk(struct book *book, const uint32_t *source_names, uint64_t rss);

// From one of the `recent_` sums.
int64_t book_per_second(const struct book *book, uint64_t recent);

void live_sums_add(struct live_sums *sum, const struct live_sums *part);
