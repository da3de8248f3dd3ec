// One source's sums for the current chunk, by origin: a stack, a thread and a size class.
// Births and deaths wait in short queues, so that the cache misses of their rows overlap.
#pragma once

#include "machine.h"
#include "reader/trace/buffer.h"
#include "reader/trace/deaths.h"

// What one origin did in the current chunk. It fills one cache line.
struct birth_row {
    uint32_t origin;
    uint32_t last_death; // the row that its latest death went to, + 1
    uint64_t count, bytes;
    uint64_t since_peak; // the change in live bytes since the peak of `peak_number`
    uint32_t peak_number;
    // Most blocks are simply freed in the chunk of their birth, and need no row of deaths.
    uint32_t young_count, young_temporary, young_longest;
    uint64_t young_bytes, young_lifetimes;
};

// From this time on, a collector had run so often.
struct collection {
    uint64_t time_us, runs;
};

struct release {
    uint64_t now_us;
    uint32_t stack; // STACK_EMPTY where it was not recorded
    uint8_t manner; // an enum death_manner
    bool temporary;
};

struct birth {
    uint64_t count, size;
    uint32_t origin, row;
};

struct death {
    uint64_t count, size, born_us;
    struct release release;
    uint32_t origin, row;
};

enum { SUMS_QUEUE = 128 };

struct sums {
    uint64_t allocations, live_bytes, peak_bytes, peak_us;

    size_t birth_count, death_count;
    size_t births_to_peak, deaths_to_peak; // how many of them came before a new high; 0 births if none did
    struct birth births[SUMS_QUEUE];
    struct death deaths[SUMS_QUEUE];

    uint32_t peak_number; // changes with each new high in the current chunk; 0 before the first
    VECTOR(uint32_t) row_of_origin; // + 1; 0 for none
    struct birth_row *rows;
    size_t row_count, row_capacity;
    VECTOR(struct death_entry) death_rows;
    struct id_map death_ids;
    VECTOR(uint64_t) chunk_starts; // the last is the current chunk's
    VECTOR(struct collection) collections;
};

void sums_init(struct sums *sums);
void sums_deinit(struct sums *sums);

// Empties the queues into the rows.
void sums_settle(struct sums *sums);

ALWAYS_INLINE void sums_prefetch_origin(const struct sums *sums, uint32_t origin)
{
    machine_prefetch((const void *)((uintptr_t)sums->row_of_origin.items + origin * sizeof(uint32_t)));
}

// Times never go back, nor before the chunk's start. `count` may be 0 for a part of a block.
ALWAYS_INLINE void sums_add_birth(struct sums *sums, uint32_t origin, uint64_t count, uint64_t size,
                                  uint64_t now_us)
{
    struct birth *birth = &sums->births[sums->birth_count++];
    birth->count = count;
    birth->size = size;
    birth->origin = origin;
    sums_prefetch_origin(sums, origin);
    sums->allocations += count;
    sums->live_bytes += size;
    if (sums->live_bytes > sums->peak_bytes) {
        sums->peak_bytes = sums->live_bytes;
        sums->peak_us = now_us;
        sums->births_to_peak = sums->birth_count;
        sums->deaths_to_peak = sums->death_count;
    }
    if (unlikely(sums->birth_count == SUMS_QUEUE))
        sums_settle(sums);
}

ALWAYS_INLINE void sums_add_death(struct sums *sums, uint32_t origin, uint64_t count, uint64_t size,
                                  uint64_t born_us, struct release release)
{
    struct death *death = &sums->deaths[sums->death_count++];
    death->count = count;
    death->size = size;
    death->born_us = born_us;
    death->release = release;
    death->origin = origin;
    sums_prefetch_origin(sums, origin);
    sums->live_bytes -= size;
    if (unlikely(sums->death_count == SUMS_QUEUE))
        sums_settle(sums);
}

// The block stays live. `manner` is one of the two that say so.
void sums_add_lost(struct sums *sums, uint32_t origin, uint64_t size, uint64_t born_us,
                   enum death_manner manner);

// `now_us` is later than every event so far.
void sums_note_collections(struct sums *sums, uint64_t runs, uint64_t now_us);
void sums_forget_collections(struct sums *sums);

static inline bool sums_are_pending(const struct sums *sums)
{
    return sums->row_count || sums->birth_count || sums->death_count;
}

// Appends the source's part of the chunk, unless it did nothing. The next starts at `next_start_us`.
void sums_end_chunk(struct sums *sums, enum source source, buffer *out, uint64_t next_start_us);
