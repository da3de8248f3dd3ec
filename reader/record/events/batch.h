// Collects records in batches on their way to the decoder. While they wait, the table entries that they will
// need are prefetched, so that many cache misses overlap.
#pragma once

#include "reader/record/events/events.h"

enum { BATCH_RECORDS = 96 };

struct batch {
    struct events *events;
    size_t count;
    bool has_large_layer;
    struct due_record records[BATCH_RECORDS];
};

// Passes the batch's records to the decoder.
void batch_flush(struct batch *batch);

// Prefetches for any record but a heap allocation or free. Returns its length in words. For an invalid
// record, it stops the recording and returns 0.
size_t batch_look_at(struct batch *batch, uint32_t thread, const uint64_t *at, const uint64_t *end);

// Adds the first record, and those after it whose stamps are before `limit`. Returns where it stopped. The
// records must stay in place until the next flush.
ALWAYS_INLINE const uint64_t *batch_add(struct batch *batch, uint32_t stream, const uint64_t *at,
                                        const uint64_t *end, uint64_t limit)
{
    struct events *events = batch->events;
    uint32_t thread = events->streams.items[stream].thread;
    size_t count = batch->count;
    do {
        uint64_t kind = at[0] & WIRE_KIND_MASK;
        // Allocations and frees alternate unpredictably, so they are told apart without a branch.
        size_t length = WIRE_WORDS(struct wire_free) << (kind == WIRE_ALLOCATE);
        if (likely(kind - WIRE_ALLOCATE <= WIRE_FREE - WIRE_ALLOCATE && length <= (size_t)(end - at))) {
            blocks_prefetch_group(&events->tracker.blocks, at[1]);
            id_map_prefetch(&events->buckets.ids,
                            bucket_key(at[length - 1], thread, at[length - 2], WIRE_ALLOCATE) & -(kind & 1));
        } else {
            batch->count = count;
            if (!(length = batch_look_at(batch, thread, at, end)))
                return end;
        }
        batch->records[count].words = at;
        batch->records[count].stream = stream;
        if (unlikely(++count == BATCH_RECORDS)) {
            batch->count = count;
            batch_flush(batch);
            count = 0;
        }
        at += length;
    } while (at < end && wire_before(at[0], limit));
    batch->count = count;
    return at;
}
