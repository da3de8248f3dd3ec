// Records that are due, on their way to the decoder. While they wait, the parts of the tables that they
// will need are fetched, so that many cache misses overlap.
#pragma once

#include "reader/record/events.h"

enum { BATCH_RECORDS = 96 };

struct batch {
    struct events *events;
    size_t count;
    bool has_large_layer;
    struct due_record records[BATCH_RECORDS];
};

// Hands the records over.
void batch_flush(struct batch *batch);

// For any record but the heap's allocations and frees. Its length, or 0 once it has broken the recording off.
size_t batch_look_at(struct batch *batch, uint32_t thread, const uint64_t *at, const uint64_t *end);

// Adds the first record, and those after it whose stamps are before `limit`. Returns where it stopped.
// They must stay in place until the next flush.
ALWAYS_INLINE const uint64_t *batch_add(struct batch *batch, uint32_t stream, const uint64_t *at,
                                        const uint64_t *end, uint64_t limit)
{
    struct events *events = batch->events;
    uint32_t thread = events->streams.items[stream].thread;
    size_t count = batch->count;
    do {
        uint64_t kind = at[0] & WIRE_KIND_MASK;
        // The two kinds come in no order that a branch could foresee.
        size_t length = WIRE_WORDS(struct wire_free) << (kind == WIRE_ALLOCATE);
        if (likely(kind - WIRE_ALLOCATE <= WIRE_FREE - WIRE_ALLOCATE && length <= (size_t)(end - at))) {
            blocks_prefetch_group(&events->ledger.blocks, at[1]);
            id_map_prefetch(&events->origins.ids,
                            origin_key(at[length - 1], thread, at[length - 2], WIRE_ALLOCATE) & -(kind & 1));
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
