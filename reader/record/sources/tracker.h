// Tracks the live blocks of one source. It matches frees to allocations, and adds both to the chunk's sums.
#pragma once

#include "reader/record/sources/combined.h"
#include "reader/trace/writer/sums.h"

struct tracker {
    struct blocks blocks;
    // Unless this is 0, each block is a sample, and is weighted by the allocations that it represents.
    uint64_t sample_interval;
    uint64_t older_frees;
    struct combined *combined; // gets the same events, if there is a source "all" and this is part of it
    enum source source;
    struct sums sums;
};

void tracker_init(struct tracker *tracker);
void tracker_deinit(struct tracker *tracker);

// A realloc first takes its block out of `blocks`. It then either counts the block as freed, or puts it back.
void tracker_count_free(struct tracker *tracker, const struct block *block, struct free_info info);
void tracker_put_back(struct tracker *tracker, const struct block *block, uint64_t now_us);

// See sums_add_lost and sums_note_collections.
void tracker_count_lost(struct tracker *tracker, const struct block *block, enum free_reason reason);
void tracker_note_collections(struct tracker *tracker, uint64_t runs, uint64_t now_us);

void tracker_free_all(struct tracker *tracker, struct free_info info);

// Makes the tracker's source a part of the source "all".
void tracker_join(struct tracker *tracker, struct combined *combined, enum source source);

void tracker_count_allocation(struct tracker *tracker, struct block block);
void tracker_count_older_free(struct tracker *tracker, uint64_t address);

// Returns true if an event needs nothing but a plain addition to the sums.
ALWAYS_INLINE bool tracker_is_plain(const struct tracker *tracker)
{
    return likely(!(tracker->sample_interval | (uintptr_t)tracker->combined));
}

// `now_us` must never decrease, nor lie before the chunk's start.
ALWAYS_INLINE void tracker_allocate(struct tracker *tracker, uint32_t bucket, uint64_t address, uint64_t size,
                                    uint64_t now_us)
{
    struct block block = {address, size, (uint16_t)bucket, now_us, bucket >> 16}, replaced;
    if (unlikely(blocks_put(&tracker->blocks, block, &replaced)))
        tracker_count_free(tracker, &replaced, (struct free_info){now_us, .reason = REASON_UNSEEN});
    if (!tracker_is_plain(tracker))
        tracker_count_allocation(tracker, block);
    else
        sums_add_alloc(&tracker->sums, bucket, 1, size, now_us);
}

ALWAYS_INLINE void tracker_free(struct tracker *tracker, uint64_t address, struct free_info info)
{
    struct block block;
    if (unlikely(!blocks_take(&tracker->blocks, address, &block)))
        tracker_count_older_free(tracker, address);
    else if (!tracker_is_plain(tracker))
        tracker_count_free(tracker, &block, info);
    else
        sums_add_free(&tracker->sums, block_bucket(&block), 1, block.size, block.allocated_us, info);
}
