// A trace that is read as it grows. Each record is read once.
#pragma once

#include "reader/analysis/input.h"
#include "reader/live/book.h"
#include "reader/trace/chunk_reader.h"

// What the blocks of an account have in common.
struct owner {
    uint32_t source, group, stack;
};

struct feed {
    int fd;
    struct file_reader file;
    struct profile profile; // definitions alone
    struct input input;
    struct trace_facts *facts;
    uint64_t definitions; // how many records of them there have been
    bool is_behind; // there is more to read

    VECTOR(struct owner) owners;
    struct id_map owner_ids;
    size_t origins_with_owner;
    struct chunk_part part;
    VECTOR(struct live_sums) row_changes; // for each of the part's births
    uint64_t rss;

    struct book whole;
    struct book *since_baseline; // NULL without one
};

// Takes over `fd`. The error does not name the file. NULL on failure.
struct feed *feed_new(int fd, struct error *error);
void feed_free(struct feed *feed);

// Reads what has been appended, for about `patience_us` at most. Afterwards every frame has a location.
void feed_advance(struct feed *feed, uint64_t patience_us);

// From the end of the last chunk that was read.
void feed_set_baseline(struct feed *feed);
void feed_clear_baseline(struct feed *feed);

static inline const struct book *feed_book(const struct feed *feed)
{
    return feed->since_baseline ? feed->since_baseline : &feed->whole;
}
