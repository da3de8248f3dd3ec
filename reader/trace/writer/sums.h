// Sums one source's allocations and frees by bucket, for the current chunk. They wait in short queues first,
// so that the cache misses of their rows overlap.
#pragma once

#include "machine.h"
#include "reader/trace/buffer.h"
#include "reader/trace/frees.h"

// The sums of one bucket in the current chunk. A row fills one cache line.
struct alloc_row {
    uint32_t bucket;
    uint32_t last_free; // the row that its latest free went to, + 1
    uint64_t count, bytes;
    uint64_t since_peak; // the change in live bytes since the peak of `peak_number`
    uint32_t peak_number;
    // Most blocks are freed normally in the chunk of their allocation. They are summed here, and need no row
    // of frees.
    uint32_t young_count, young_temporary, young_longest;
    uint64_t young_bytes, young_lifetimes;
};

// By `time_us`, a garbage collector had run `runs` times.
struct collection {
    uint64_t time_us, runs;
};

struct free_info {
    uint64_t now_us;
    uint32_t stack; // STACK_EMPTY where it was not recorded
    uint8_t reason; // an enum free_reason
    bool temporary;
};

struct alloc {
    uint64_t count, size;
    uint32_t bucket, row;
};

struct freed {
    uint64_t count, size, allocated_us;
    struct free_info info;
    uint32_t bucket, row;
};

enum { SUMS_QUEUE = 128 };

struct sums {
    uint64_t allocations, live_bytes, peak_bytes, peak_us;

    size_t alloc_count, free_count;
    size_t allocs_to_peak,
        frees_to_peak; // how many were queued at the last new peak; 0 allocations if there was none
    struct alloc allocs[SUMS_QUEUE];
    struct freed frees[SUMS_QUEUE];

    uint32_t peak_number; // rises with each new peak in the current chunk; 0 before the first
    VECTOR(uint32_t) row_of_bucket; // the row + 1, or 0 for none
    struct alloc_row *rows;
    size_t row_count, row_capacity;
    VECTOR(struct free_entry) free_rows;
    struct id_map free_ids;
    VECTOR(uint64_t) chunk_starts; // the last is the current chunk's
    VECTOR(struct collection) collections;
};

void sums_init(struct sums *sums);
// Starts with the other's totals, history and current chunk.
void sums_init_copy(struct sums *sums, struct sums *other);
void sums_deinit(struct sums *sums);

// Empties the queues into the rows.
void sums_flush(struct sums *sums);

ALWAYS_INLINE void sums_prefetch_bucket(const struct sums *sums, uint32_t bucket)
{
    machine_prefetch((const void *)((uintptr_t)sums->row_of_bucket.items + bucket * sizeof(uint32_t)));
}

// `now_us` must never decrease, nor lie before the chunk's start. `count` may be 0 for a part of a block.
ALWAYS_INLINE void sums_add_alloc(struct sums *sums, uint32_t bucket, uint64_t count, uint64_t size,
                                  uint64_t now_us)
{
    struct alloc *alloc = &sums->allocs[sums->alloc_count++];
    alloc->count = count;
    alloc->size = size;
    alloc->bucket = bucket;
    sums_prefetch_bucket(sums, bucket);
    sums->allocations += count;
    sums->live_bytes += size;
    if (sums->live_bytes > sums->peak_bytes) {
        sums->peak_bytes = sums->live_bytes;
        sums->peak_us = now_us;
        sums->allocs_to_peak = sums->alloc_count;
        sums->frees_to_peak = sums->free_count;
    }
    if (unlikely(sums->alloc_count == SUMS_QUEUE))
        sums_flush(sums);
}

ALWAYS_INLINE void sums_add_free(struct sums *sums, uint32_t bucket, uint64_t count, uint64_t size,
                                 uint64_t allocated_us, struct free_info info)
{
    struct freed *freed = &sums->frees[sums->free_count++];
    freed->count = count;
    freed->size = size;
    freed->allocated_us = allocated_us;
    freed->info = info;
    freed->bucket = bucket;
    sums_prefetch_bucket(sums, bucket);
    sums->live_bytes -= size;
    if (unlikely(sums->free_count == SUMS_QUEUE))
        sums_flush(sums);
}

// Counts a block as lost, while it stays live. `reason` is REASON_LOST or REASON_LOST_INDIRECTLY.
void sums_add_lost(struct sums *sums, uint32_t bucket, uint64_t size, uint64_t allocated_us,
                   enum free_reason reason);

// The next four add the rows of chunks that are being merged, and do not mix with the functions above. The
// first returns the index of the bucket's row, which the others take, as `freed->alloc` too.
uint32_t sums_add_row(struct sums *sums, uint32_t bucket, uint64_t count, uint64_t bytes);
void sums_add_free_row(struct sums *sums, const struct free_entry *freed);
void sums_set_peak(struct sums *sums, uint64_t bytes, uint64_t time_us);
// Says that this part of the row's changes so far came after the peak that was just set.
void sums_add_since_peak(struct sums *sums, uint32_t row, uint64_t change);

// From now on, ages count each of the trace's first `count` chunks as part of the one before if it
// `is_joined`. The trace has `chunk_count` chunks, and the current one must be empty.
void sums_join_chunks(struct sums *sums, const bool *is_joined, size_t count, uint64_t chunk_count);

// `now_us` must be later than every event so far.
void sums_note_collections(struct sums *sums, uint64_t runs, uint64_t now_us);
void sums_forget_collections(struct sums *sums);

static inline bool sums_are_pending(const struct sums *sums)
{
    return sums->row_count || sums->alloc_count || sums->free_count;
}

// Appends the source's part of the chunk, unless it did nothing. The next chunk starts at `next_start_us`.
void sums_end_chunk(struct sums *sums, enum source source, buffer *out, uint64_t next_start_us);
